"""Runs benchmarks in turns, so that a machine whose speed drifts treats them alike."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Figures = dict[str, float]
_TIMEOUT_S = 1800


@dataclass
class Result:
    """One line of a table. `ratios` has one per round, to the baseline that `against` names."""

    work: str
    figure: str
    against: str = ""
    ratios: tuple[float, ...] = ()


class Contestant:
    """A program that fills its table once, and then measures once for each line of its input."""

    def __init__(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        self._command = [*map(str, command), "--rounds", "1000"]
        print("starting", *self._command[:-2], file=sys.stderr)
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={**os.environ, **environment}
        )
        self._read()

    def measure(self, flags: str = "") -> Figures:
        assert self._process.stdin
        print(flags, file=self._process.stdin, flush=True)
        return json.loads(self._read())

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Stops it and its server, whose background work would otherwise be done in another's turn."""
        tasks = Path(f"/proc/{self._process.pid}/task")
        children: list[int] = []
        for task in tasks.iterdir():
            # A thread may end meanwhile.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                children += map(int, (task / "children").read_text().split())
        for pid in (self._process.pid, *children):
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in (*children, self._process.pid):
                os.kill(pid, signal.SIGCONT)

    def close(self) -> None:
        self._process.communicate(timeout=_TIMEOUT_S)

    def _read(self) -> str:
        assert self._process.stdout
        watchdog = threading.Timer(_TIMEOUT_S, self._process.kill)
        watchdog.start()
        try:
            line = self._process.stdout.readline()
        finally:
            watchdog.cancel()
        if not line:
            sys.exit(f"{' '.join(self._command)} has ended with code {self._process.wait()}")
        return line


@contextlib.contextmanager
def started(*command: object, **environment: str) -> Iterator[Contestant]:
    with contextlib.closing(Contestant(command, environment)) as contestant:
        yield contestant


def run_once(*command: object) -> Figures:
    print("running", *command, file=sys.stderr)
    done = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, check=True, timeout=_TIMEOUT_S)
    return json.loads(done.stdout)


def alternate(rounds: int, *turns: Contestant | tuple[Contestant, str]) -> list[list[Figures]]:
    """For each turn, which is a contestant with or without flags, its figures of every round."""
    pairs = [turn if isinstance(turn, tuple) else (turn, "") for turn in turns]
    by_round = [[contestant.measure(flags) for contestant, flags in pairs] for _ in range(rounds)]
    return [list(figures) for figures in zip(*by_round, strict=True)]


def median(rounds: Sequence[Figures], key: str = "step_rows_per_s") -> float:
    return statistics.median(figures[key] for figures in rounds)


def ratios(
    ours: Sequence[Figures], theirs: Sequence[Figures], key: str = "step_rows_per_s", their_key: str = ""
) -> tuple[float, ...]:
    return tuple(one[key] / other[their_key or key] for one, other in zip(ours, theirs, strict=True))
