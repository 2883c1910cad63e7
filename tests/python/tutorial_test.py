"""Follows docs/tutorial.md in one shell: saves each file, types each command, and compares what it prints.

The files that it saves import torch, so `./dev check pytorch` runs it too.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import emberps
import pytest
from emberps._programs import program

from support import PATIENCE_S, ROOT, reserved_port

ADDRESS = re.compile(r"127\.0\.0\.1:\d+")
DECIMAL = re.compile(r"-?\d+\.(\d+)")
END_OF_COMMAND = "the command ended with "


class Shell:
    """A bash in `folder`. Closing it, or running out of patience, kills it with everything that it started."""

    def __init__(self, folder):
        self._errors = folder / "stderr.log"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("EMBERPS_")}
        environment["PATH"] = f"{program('ps_ctl').parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        # The inherited value may be relative to this process's folder.
        environment["PYTHONPATH"] = str(Path(emberps.__file__).parents[1])
        with self._errors.open("w") as errors:
            self._bash = subprocess.Popen(
                ["bash"],
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
        self._deadline = threading.Timer(PATIENCE_S, self._kill)
        self._deadline.start()

    def run(self, command, min_lines=0):
        """The lines that a command prints. It must succeed. `min_lines` waits for those of a background command."""
        print(f'{command}\necho "{END_OF_COMMAND}$?"', file=self._bash.stdin, flush=True)
        lines, ended = [], False
        while not ended or len(lines) < min_lines:
            line = self._bash.stdout.readline()
            assert line, f"{command}: timed out\n{self.logs()}"
            if line.startswith(END_OF_COMMAND):
                assert line == f"{END_OF_COMMAND}0\n", f"{command}\n{self.logs()}"
                ended = True
            else:
                lines.append(line)
        return lines

    def logs(self):
        return "".join(log.read_text() for log in sorted(self._errors.parent.glob("*.log")))

    def close(self):
        self._deadline.cancel()
        self._kill()
        self._bash.communicate()

    def _kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._bash.pid, signal.SIGKILL)


@pytest.fixture
def shell(tmp_path):
    with contextlib.closing(Shell(tmp_path)) as shell:
        yield shell


@pytest.fixture
def page():
    """The tutorial with free ports in place of its own. They stay reserved, since it restarts a server."""
    text = (ROOT / "docs/tutorial.md").read_text()
    with contextlib.ExitStack() as stack:
        ports = {address: stack.enter_context(reserved_port()) for address in set(ADDRESS.findall(text))}
        yield ADDRESS.sub(lambda address: f"127.0.0.1:{ports[address[0]]}", text)


def expected_word(word):
    """A number may differ in its last digit or by 0.001, since processors and releases of PyTorch round differently."""
    if decimal := DECIMAL.fullmatch(word):
        return pytest.approx(float(word), abs=max(1.5 * 10 ** -len(decimal[1]), 0.001))
    return word


def actual_word(word):
    return float(word) if DECIMAL.fullmatch(word) else word


def words(lines, convert):
    # A server's line of `ps_ctl status` goes on with sizes and rates that vary.
    return [[convert(word) for word in line.split()[: 3 if ADDRESS.match(line) else None]] for line in lines]


def follow(shell, session):
    for entry in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        printed = shell.run(command, min_lines=len(shown) if command.endswith("&") else 0)
        assert words(printed, actual_word) == words(shown, expected_word), command
        # A reader takes longer to type the next command than a server takes to die.
        match shlex.split(command):
            case ["kill", "-9", process]:
                shell.run(f"! wait {process}")
            case ["kill", *processes]:
                shell.run(" && ".join(f"wait {process}" for process in processes))


def test_every_file_and_command_works_as_printed(page, shell, tmp_path):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert {language for language, _ in blocks} == {"python", "console"}
    for language, text in blocks:
        if language == "python":
            (tmp_path / re.match(r"# (\w+\.py)\n", text)[1]).write_text(text)
        else:
            follow(shell, text)
    assert "Ember:" not in shell.logs()
    assert shell.run("jobs -pr") == []
