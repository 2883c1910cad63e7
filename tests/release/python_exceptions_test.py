"""The list of exceptions excuses only what it names, and cannot go out of date unnoticed."""

import subprocess
import sys

import pytest

from processes import TIMEOUT_S
from python_exceptions import read_outcomes, violations

FILES = {
    "some_test.py": """
import pytest
def test_passes(): pass
def test_fails(): raise KeyError("_private")
@pytest.mark.parametrize("case", [1])
def test_skips(case): pytest.skip("no GPU")
""",
    "skipped_test.py": "import pytest; pytest.skip('no data', allow_module_level=True)",
}
FAILS = {"test": "some_test.py::test_fails", "message": "_private", "reason": "Private detail: a key."}
SKIPS = [{"test": "some_test.py::test_skips", "message": "no GPU"}, {"test": "skipped_test.py", "message": "no data"}]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    subprocess.run([sys.executable, "-m", "pytest", "--junitxml=report.xml"], cwd=folder, timeout=TIMEOUT_S)
    return read_outcomes(folder / "report.xml")


def test_a_true_list_is_accepted(outcomes):
    assert violations(outcomes, [FAILS], SKIPS) == []


WRONG_LISTS = {
    "an unlisted failure": ([], SKIPS, "test_fails failed"),
    "another failure": ([FAILS | {"message": "_other"}], SKIPS, "test_fails failed"),
    "an unlisted skip": ([FAILS], SKIPS[1:], "test_skips[1] skipped"),
    "an unlisted skipped file": ([FAILS], SKIPS[:1], "skipped_test.py skipped"),
    "a listed pass": ([FAILS, FAILS | {"test": "some_test.py::test_passes"}], SKIPS, "does not fail"),
    "an absent test": ([FAILS, FAILS | {"test": "some_test.py::test_gone"}], SKIPS, "does not exist"),
    "another kind of reason": ([FAILS | {"reason": "It was in the way."}], SKIPS, "needs a reason"),
}


@pytest.mark.parametrize("case", WRONG_LISTS)
def test_a_wrong_list_is_refused(outcomes, case):
    fails, may_skip, expected = WRONG_LISTS[case]
    (violation,) = violations(outcomes, fails, may_skip)
    assert expected in violation
