"""Holds the outcomes of the release's Python tests against python_exceptions.toml."""

from dataclasses import dataclass
from xml.etree import ElementTree

REASONS = ("Private detail: ", "Corrected result: ")


@dataclass(frozen=True)
class Outcome:
    test: str
    # "passed", "failed" or "skipped".
    result: str
    text: str = ""


def read_outcomes(junit_xml):
    outcomes = []
    for case in ElementTree.parse(junit_xml).iter("testcase"):
        # A file that is skipped or cannot be imported is one case without a class.
        module, name = case.get("classname"), case.get("name")
        test = f"{module.split('.')[-1]}.py::{name}" if module else f"{name.split('.')[-1]}.py"
        results = {"failure": "failed", "error": "failed", "skipped": "skipped"}
        found = [
            Outcome(test, results[each.tag], f"{each.get('message')}\n{each.text}")
            for each in case
            if each.tag in results
        ]
        outcomes += found or [Outcome(test, "passed")]
    return outcomes


def covers(entry, test):
    return test == entry["test"] or test.startswith((f"{entry['test']}[", f"{entry['test']}::"))


def is_excused(outcome, fails, may_skip):
    if outcome.result == "failed":
        entries = [entry for entry in fails if entry["test"] == outcome.test]
    else:
        entries = [entry for entry in may_skip if covers(entry, outcome.test)]
    return any(entry["message"] in outcome.text for entry in entries)


def violations(outcomes, fails=(), may_skip=()):
    """A sentence for each outcome that the lists do not excuse, and for each entry that is out of date."""
    found = [
        f"{outcome.test} {outcome.result}: {outcome.text}"
        for outcome in outcomes
        if outcome.result != "passed" and not is_excused(outcome, fails, may_skip)
    ]
    for entry in [*fails, *may_skip]:
        if not any(covers(entry, outcome.test) for outcome in outcomes):
            found.append(f"{entry['test']} is listed, but does not exist")
    for entry in fails:
        if any(covers(entry, outcome.test) and outcome.result != "failed" for outcome in outcomes):
            found.append(f"{entry['test']} is listed, but does not fail")
        if not entry["reason"].startswith(REASONS):
            found.append(f"{entry['test']} needs a reason that starts with one of {REASONS}")
    return found
