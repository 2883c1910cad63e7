"""The table `cores`: one server on more and more cores."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence

from alternation import Result, alternate, ratios, started
from programs import BIN, OURS, rate

FEWEST_CORES = 8


def _pinned(cores: Sequence[int]) -> tuple[str, ...]:
    return "taskset", "--cpu-list", ",".join(map(str, cores))


@contextlib.contextmanager
def _server(cores: Sequence[int]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ("--data_dir", folder, "--listen", "127.0.0.1:0", "--cache_mb", "2048")
        with subprocess.Popen(
            [*_pinned(cores), BIN / "ps_server", *flags], stdout=subprocess.PIPE, text=True
        ) as server:
            assert server.stdout
            try:
                yield server.stdout.readline().split()[-1]
            finally:
                server.kill()


def cores() -> Iterator[Result]:
    """The clients have one half of the machine, and each server some of the other."""
    available = sorted(os.sched_getaffinity(0))
    if len(available) < FEWEST_CORES:
        print(f"The table `cores` needs {FEWEST_CORES} cores, and is left as it is.", file=sys.stderr)
        return
    half = len(available) // 2
    counts = [1 << power for power in range(half.bit_length())]
    with contextlib.ExitStack() as stack:
        contestants = []
        for count in counts:
            address = stack.enter_context(_server(available[:count]))
            step = (*OURS, "step", "--seconds", 3, "--servers", address, "--clients", 2 * half)
            contestants.append(stack.enter_context(started(*_pinned(available[half:]), *step)))
        one, *more = alternate(5, *contestants)
    yield Result("A server on 1 core", rate(one))
    for count, rounds in zip(counts[1:], more, strict=True):
        yield Result(f"On {count} cores", rate(rounds), "1 core", ratios(rounds, one))
