"""The programs that `./dev bench` runs, and the lines that several of its tables have."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from alternation import Figures, Result, median

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "build/bin"
PEERS = ROOT / "tools/ps_peers"
OURS = (BIN / "ps_bench", "--json")
STEP = (*OURS, "step", "--seconds", 1)
FLOOR = (BIN / "ps_peers", "floor", "--seconds", 1)


def row_bytes(dim: int = 16) -> int:
    """Key, header, and the weights with their accumulators."""
    return 12 + 12 + 8 * dim


def rate(rounds: Sequence[Figures], key: str = "step_rows_per_s") -> str:
    return f"{median(rounds, key) / 1e6:.2f} M/s"


def memory(figures: Figures) -> Result:
    work = f"Peak memory with `--cache_mb {figures['cache_mb']:.0f}`"
    return Result(work, f"{figures['server_peak_rss_mb']:,.0f} MB")


def disk_use(rounds: Sequence[Figures]) -> Iterator[Result]:
    for work, key in (("at its peak", "peak_disk_bytes_per_row"), ("once settled", "disk_bytes_per_row")):
        if used := max(figures.get(key, 0) for figures in rounds):
            shares = (used / row_bytes(),)
            yield Result(f"Disk {work}", f"{used:.0f} bytes per row", "a row's bytes", shares)


def portable_job(name: str, servers: Path, workers: Path) -> tuple[object, ...]:
    """Runs a program of portable/ as 4 workers on 2 servers. Each path is a build's folder of programs."""
    return (servers / "ps_ctl", "launch", "--num_servers", 2, "--num_workers", 4, "--", workers / f"ps_{name}")
