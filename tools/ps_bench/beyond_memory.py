"""The tables of docs/performance.md that are about rows on the disk."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from alternation import Contestant, Figures, Result, ratios, run_once, started
from programs import BIN, FLOOR, OURS, STEP, disk_use, memory, rate, row_bytes

ROWS = 50_000_000
# A tenth of the rows fit this cache.
TABLE = ("--rows", ROWS, "--zipf", 1.05, "--cache_mb", 800)


class PageCache:
    """Holds one contestant's files at a time, since it has no room for everybody's."""

    def __init__(self) -> None:
        self._folders: dict[Contestant, Path] = {}

    @contextlib.contextmanager
    def started(self, *command: object) -> Iterator[Contestant]:
        with tempfile.TemporaryDirectory() as folder, started(*command, TMPDIR=folder) as contestant:
            self._folders[contestant] = Path(folder)
            yield contestant

    def load(self, contestant: Contestant) -> None:
        """The others are idle or frozen."""
        for other in self._folders.keys() - {contestant}:
            for path in self._folders[other].rglob("*.sst"):
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with contestant.frozen():
            # Pages that have been read only once are the first to be reclaimed.
            for path in self._folders[contestant].rglob("*.sst"):
                subprocess.run(["cat", path, path], stdout=subprocess.DEVNULL, check=True)


def total(rounds: Sequence[Figures], key: str) -> float:
    return sum(figures[key] for figures in rounds)


def per_id(rounds: Sequence[Figures], key: str) -> float:
    return sum(figures[key] * figures["ids"] for figures in rounds) / total(rounds, "ids")


def until_compacted(
    contestant: Contestant, flags: str, rows: int, dim: int, *others: Callable[[], Figures], before: Callable[[], None]
) -> list[list[Figures]]:
    """Alternates, as `alternate` does, until merges have written as many bytes as the table has."""
    ours: list[Figures] = []
    theirs: list[list[Figures]] = [[] for _ in others]
    merged = 0.0
    while len(ours) < 3 or merged < 1:
        before()
        ours.append(contestant.measure(flags))
        with contestant.frozen():
            for rounds, measure in zip(theirs, others, strict=True):
                rounds.append(measure())
        # Write-back's own files are under a tenth larger than their rows.
        merged = max(0, total(ours, "written_bytes") / row_bytes(dim) - 1.1 * total(ours, "written_rows")) / rows
        print(f"Round {len(ours)}: {rate(ours[-1:])}, and {merged:.0%} of the table is merged.", file=sys.stderr)
    return [ours, *theirs]


def speed(work: str, ours: Sequence[Figures], floor: Sequence[Figures]) -> Result:
    costs = (
        f"{per_id(ours, 'misses_per_id'):.1%} of ids miss, {per_id(ours, 'server_cpu_us_per_id'):.2f} µs of CPU per id"
    )
    return Result(f"{work}: {costs}", rate(ours), "the floor", ratios(ours, floor))


def writes(rounds: Sequence[Figures], dim: int = 16) -> Result:
    written = total(rounds, "written_bytes") / total(rounds, "written_rows")
    shares = (written / row_bytes(dim),)
    return Result("Written per row written back", f"{written:,.0f} bytes", "a row's bytes", shares)


def slowest(rounds: Sequence[Figures]) -> Result:
    return Result("The slowest step", f"{max(figures['slowest_step_ms'] for figures in rounds):.0f} ms")


def disk() -> Iterator[Result]:
    page_cache = PageCache()
    with (
        started(*FLOOR) as baseline,
        page_cache.started(*STEP, *TABLE) as contestant,
        page_cache.started(BIN / "ps_peers", "rocksdb", *TABLE, "--seconds", 15) as peer,
    ):
        cache_ours = functools.partial(page_cache.load, contestant)

        def measure_peer() -> Figures:
            page_cache.load(peer)
            return peer.measure()

        # These fill the caches.
        for _ in range(5):
            measure_peer()
        cache_ours()
        contestant.measure("--seconds 45")
        ours, floor, direct = until_compacted(
            contestant, "--seconds 40", ROWS, 16, baseline.measure, measure_peer, before=cache_ours
        )
        dropped, later_floor = [], []
        for _ in range(3):
            dropped.append(contestant.measure("--drop_page_cache --seconds 8"))
            with contestant.frozen():
                later_floor.append(baseline.measure())
        settled = contestant.measure("--seconds 1 --settle")
    yield speed("Ember", ours, floor)
    yield Result("RocksDB used directly", rate(direct), "the floor", ratios(direct, floor))
    yield Result("Ember", "", "RocksDB used directly", ratios(ours, direct))
    yield speed("With the page cache dropped ten times a second", dropped, later_floor)
    yield writes(ours)
    yield slowest([*ours, *dropped])
    yield memory(dropped[-1])
    yield from disk_use([*ours, settled])


def disk_shapes() -> Iterator[Result]:
    wide_rows = 7_500_000
    wide = ("--dim", 128, "--rows", wide_rows, "--zipf", 1.05, "--cache_mb", 800)
    for table, rows, dim, kinds in (
        (TABLE, ROWS, 16, {"Uniform ids": 0, "Zipf 1.2": 1.2}),
        (wide, wide_rows, 128, {"Dimension 128, 7.5 million rows": 1.05}),
    ):
        floor_flags = ("--dim", dim, "--rows", 2_000_000) if dim != 16 else ()
        page_cache = PageCache()
        with started(*FLOOR, *floor_flags) as baseline, page_cache.started(*STEP, *table) as contestant:
            cache_files = functools.partial(page_cache.load, contestant)
            for work, zipf in kinds.items():
                cache_files()
                contestant.measure(f"--zipf {zipf} --seconds 25")
                ours, floor = until_compacted(
                    contestant, "--seconds 25", rows, dim, baseline.measure, before=cache_files
                )
                yield from (speed(work, ours, floor), writes(ours, dim), slowest(ours))
        yield memory(ours[-1])


def largest() -> Iterator[Result]:
    rows = 200_000_000
    flags = ("--rows", rows, "--zipf", 1.05, "--cache_mb", 3200)
    with started(*FLOOR) as baseline, started(*STEP, *flags) as contestant:
        contestant.measure("--seconds 240")
        ours, floor = until_compacted(contestant, "--seconds 60", rows, 16, baseline.measure, before=lambda: None)
    yield from (speed("200 million rows", ours, floor), writes(ours), slowest(ours), memory(ours[-1]))
    indexes = f"{ours[-1]['index_mb']:.0f} of {ours[-1]['wanted_index_mb']:.0f} MB"
    yield Result("Indexes in memory at the end", indexes)
    yield from disk_use(ours)


def growth() -> Iterator[Result]:
    flags = ("--dim", 4, "--rows", 14_000_000, "--from_row", 9_000_000, "--cache_mb", 64)
    rounds = [run_once(*OURS, "growth", *flags) for _ in range(5)]
    yield Result("The server's CPU per new row", f"{per_id(rounds, 'server_cpu_us_per_id'):.2f} µs")
    yield from (writes(rounds, 4), slowest(rounds), memory(max(rounds, key=lambda each: each["server_peak_rss_mb"])))
