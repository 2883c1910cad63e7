"""Follows the walk-through of docs/pytorch.md."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from emberps._programs import program

PAGE = (Path(__file__).parents[2] / "docs/pytorch.md").read_text()


def test_it_trains_resumes_and_serves(tmp_path):
    for name, code in zip(
        ("model", "train", "serve"), re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), strict=False
    ):
        (tmp_path / f"{name}.py").write_text(code)
    train, serve = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()
    programs = {"ps_ctl": program("ps_ctl"), "python": sys.executable}
    for command in (train, train, serve):
        result = subprocess.run(
            [programs.get(word, word) for word in shlex.split(command)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stderr
        assert "Ember:" not in result.stderr
    assert "[0.0, 1.0]" in result.stdout
