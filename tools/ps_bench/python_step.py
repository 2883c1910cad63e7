"""The standard step from Python beside `ps_bench step`, in alternating rounds, each on a new server."""

import argparse
import json
import statistics
import subprocess
import sys
import time

import emberps
import numpy as np
from numpy.typing import NDArray

DIM = 16
BATCH = 16_384


def ids_of(rows: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Distinct ids that look random."""
    return (rows + np.uint64(1)) * np.uint64(0xA0761D6478BD642F)


def python_rate(servers: list[str], rows: int, seconds: float) -> float:
    """Fills a table of its own, as ps_bench does, and measures rows a second."""
    with emberps.connect(servers, mode="async") as ps:
        table = ps.sparse_table("python_step", DIM, emberps.Adagrad(), if_exists="reset")
        gradients = np.full((BATCH, DIM), 0.01, np.float32)
        for start in range(0, rows, BATCH):
            ids = ids_of(np.arange(start, min(start + BATCH, rows), dtype=np.uint64))
            table.push(ids, gradients[: len(ids)])
            ps.step()
        ps.flush()

        random = np.random.default_rng(0)
        steps, spent, end = 0, 0.0, time.perf_counter() + seconds
        while steps == 0 or time.perf_counter() < end:
            ids = ids_of(random.integers(rows, size=BATCH, dtype=np.uint64))
            began = time.perf_counter()
            table.pull(ids)
            table.push(ids, gradients)
            ps.step()
            ps.flush()
            spent += time.perf_counter() - began
            steps += 1
        ps.drop(table.name)
    return steps * BATCH / spent


def cpp_rate(ps_bench: str, servers: list[str], rows: int, seconds: float) -> float:
    flags = [f"--servers={servers[0]}", f"--rows={rows}", f"--seconds={seconds}", f"--dim={DIM}", f"--batch={BATCH}"]
    return float(json.loads(subprocess.check_output([ps_bench, "step", "--json", *flags]))["step_rows_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ps_bench", default="build/bin/ps_bench")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rows, seconds = arguments.rows, arguments.seconds
    # Twice what the table needs, so that it stays in memory.
    cache_mb = (rows * 350 >> 20) + 64

    ratios = []
    for _ in range(arguments.rounds):
        with emberps.LocalCluster(cache_mb=cache_mb) as cluster:
            cpp = cpp_rate(arguments.ps_bench, cluster.servers, rows, seconds)
        with emberps.LocalCluster(cache_mb=cache_mb) as cluster:
            python = python_rate(cluster.servers, rows, seconds)
        print(f"rows/s: C++ {cpp:.0f}, Python {python:.0f}", file=sys.stderr)
        ratios.append(python / cpp)
    print(json.dumps({"median_ratio": statistics.median(ratios), "ratios": ratios}))


if __name__ == "__main__":
    main()
