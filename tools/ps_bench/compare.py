"""Measures Ember beside its baselines, and rewrites the tables and the plot of docs/performance.md.

All of it takes about 90 minutes, 21 GB of memory and 70 GB of temporary disk, on an otherwise idle machine.
"""

import argparse
import os
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from alternation import Result
from commits import RELEASE, resolve
from comparisons import COMPARISONS
from matplotlib import figure, rc_context
from other_commit import against
from programs import ROOT

PAGE = ROOT / "docs/performance.md"


def hardware() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else 'an unknown CPU'}, {gigabytes:.0f} GB"


def table(arguments: str, results: Sequence[Result]) -> str:
    lines = ["| Work | Measured | Ratio | To |", "|---|---|---|---|"]
    for result in results:
        ratio = f"{statistics.median(result.ratios):.2f}" if result.ratios else ""
        if len(set(result.ratios)) > 1:
            ratio += f" ({min(result.ratios):.2f} to {max(result.ratios):.2f})"
        lines.append(f"| {result.work} | {result.figure} | {ratio} | {result.against} |")
    return "\n".join([*lines, "", f"`./dev bench {arguments}` on {hardware()}."])


def plot(results: Sequence[Result]) -> None:
    shown = sorted(
        (each for each in results if each.against == "the floor"), key=lambda each: statistics.median(each.ratios)
    )
    medians = [statistics.median(each.ratios) for each in shown]
    below = [middle - min(each.ratios) for middle, each in zip(medians, shown, strict=True)]
    above = [max(each.ratios) - middle for middle, each in zip(medians, shown, strict=True)]
    picture = figure.Figure(figsize=(7, 2.4), tight_layout=True)
    axes = picture.add_subplot()
    colors = ["#d9480f" if each.work == "Ember" else "#adb5bd" for each in shown]
    axes.barh([each.work for each in shown], medians, xerr=[below, above], color=colors)
    axes.axvline(1, color="#495057", linestyle=":")
    axes.set_xlabel("Standard steps, as a ratio to the bare-socket floor (median and range)")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ember"}):
        picture.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TABLE", help=f"some of {', '.join(COMPARISONS)}; by default all")
    parser.add_argument(
        "--commit",
        metavar="REV",
        help="for `against`: compare with this commit instead of the first release, and only print the table",
    )
    options = parser.parse_args()
    names = options.names or list(COMPARISONS)
    if unknown := set(names) - set(COMPARISONS):
        parser.error(f"there is no table {unknown.pop()!r}")
    if options.commit is not None:
        if names != ["against"]:
            parser.error("--commit is for the table `against` alone")
        if (commit := resolve(options.commit)) != RELEASE:
            print(table(f"against --commit {commit[:7]}", list(against(commit))))
            return
    for name in names:
        if not (results := list(COMPARISONS[name]())):
            continue
        text = table(name, results)
        print(text, end="\n\n", flush=True)
        before, opening, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
        if not opening:
            parser.error(f"{PAGE} has no place for {name}")
        PAGE.write_text(f"{before}{opening}{text}\n{rest[rest.index('<!-- end -->') :]}")
        if name == "step":
            plot(results)


if __name__ == "__main__":
    main()
