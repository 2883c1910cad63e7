"""The table `against`: the tree beside another commit, each with its own worker library and its own server."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import commits
from alternation import Contestant, Figures, Result, median, ratios, run_once, started
from programs import BIN, portable_job, rate

ROUNDS = 7
SYNC_ROUNDS = 5


@contextlib.contextmanager
def started_pair(their_bin: Path, *arguments: object) -> Iterator[tuple[Contestant, Contestant]]:
    flags = ("--json", *arguments, "--seconds", 1)
    with started(BIN / "ps_bench", *flags) as ours, started(their_bin / "ps_bench", *flags) as theirs:
        yield ours, theirs


def take_turns(pair: tuple[Contestant, Contestant], flags: str = "") -> tuple[Sequence[Figures], Sequence[Figures]]:
    """Each side is frozen for one turn at a time, which is well within the 10 seconds of a keepalive."""

    def turn(contestant: Contestant, other: Contestant) -> Figures:
        with other.frozen():
            return contestant.measure(flags)

    ours, theirs = zip(*[(turn(*pair), turn(*reversed(pair))) for _ in range(ROUNDS)], strict=True)
    return ours, theirs


def against(commit: str = commits.RELEASE) -> Iterator[Result]:
    their_bin = commits.build(commit, "sync_step")
    baseline = "release 0.1.0" if commit == commits.RELEASE else commit[:7]

    def result(work: str, figure: str, theirs: str, shares: tuple[float, ...]) -> Result:
        return Result(work, figure, f"{baseline}, {theirs}", shares)

    def steps(work: str, ours: Sequence[Figures], theirs: Sequence[Figures]) -> Result:
        return result(work, rate(ours), rate(theirs), ratios(ours, theirs))

    with started_pair(their_bin, "step") as pair:
        yield steps("The standard step", *take_turns(pair))
        for batch in (1024, 64):
            yield steps(f"Batches of {batch:,}", *take_turns(pair, f"--batch {batch}"))
    with started_pair(their_bin, "step", "--dense", 400_000) as pair:
        yield steps("With a dense tower of 400,000 parameters", *take_turns(pair))
    with started_pair(their_bin, "lookup", "--batch", 256) as pair:
        ours, theirs = take_turns(pair)
    our_time, their_time = (f"{median(side, 'p50_us'):.0f} µs" for side in (ours, theirs))
    work = "A lookup of 256 cached ids, median time (lower is better)"
    yield result(work, our_time, their_time, ratios(ours, theirs, "p50_us"))

    # Each turn is a whole job, which leaves nothing running.
    jobs = [portable_job("sync_step", servers=side, workers=side) for side in (BIN, their_bin)]
    ours, theirs = zip(*[[run_once(*job) for job in jobs] for _ in range(SYNC_ROUNDS)], strict=True)
    our_rate, their_rate = (f"{median(side, 'steps_per_s'):.1f} steps/s" for side in (ours, theirs))
    work = "A sync step of 4 workers on 2 servers, with the tower"
    yield result(work, our_rate, their_rate, ratios(ours, theirs, "steps_per_s"))
    same = len({figures["checksum"] for figures in (*ours, *theirs)}) == 1
    figure = "the same bits" if same else "**DIFFERENT BITS**"
    yield Result("The model after those sync steps", figure, baseline)
