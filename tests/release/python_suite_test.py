"""The release's own tests/python/, unmodified, on the tree's Python package and programs."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import tomllib
from programs import ROOT

from python_exceptions import read_outcomes, violations

SUITE_TIMEOUT_S = 1800


def test_the_releases_tests_pass_unless_they_are_listed(release_source, tmp_path, capsys):
    command = [sys.executable, "-m", "pytest", "--quiet", "--continue-on-collection-errors", "tests/python"]
    command += [f"--junitxml={tmp_path / 'report.xml'}", f"--basetemp={tmp_path / 'scratch'}"]
    # The package in build/python/ runs the programs in build/bin/.
    environment = os.environ | {"PYTHONPATH": str(ROOT / "build/python"), "PYTEST_ADDOPTS": ""}
    suite = subprocess.run(command, cwd=release_source, env=environment, timeout=SUITE_TIMEOUT_S)
    assert suite.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)

    outcomes = read_outcomes(tmp_path / "report.xml")
    exceptions = tomllib.loads(Path(__file__).with_name("python_exceptions.toml").read_text())
    counts = Counter(outcome.result for outcome in outcomes)
    with capsys.disabled():
        print(
            f"\nThe release's tests: {counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"
        )
        for kind, entries in exceptions.items():
            for entry in entries:
                print(f"  {kind.replace('_', ' ')}: {entry['test']}\n    {entry['reason']}")
    if found := violations(outcomes, **exceptions):
        pytest.fail("\n".join(found), pytrace=False)
