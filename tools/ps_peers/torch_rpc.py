"""The standard step over PyTorch RPC. The server holds a dense array, so ids are row numbers and nothing is hashed.

The flags and the output are those of ps_peers.
"""

import argparse
import ctypes
import json
import multiprocessing
import os
import select
import signal
import sys
import tempfile
import time
from typing import Any

import numpy as np
import torch
from torch.distributed import rpc
from torch.distributed.rpc.options import TensorPipeRpcBackendOptions

CALL_TIMEOUT_S = 60
FILL_TIMEOUT_S = 600
IDLE_TIMEOUT_S = 3600


class Table:
    """A row is the weights, then their Adagrad accumulators."""

    def __init__(self, rows: int, dim: int) -> None:
        # NumPy asks for huge pages, and PyTorch does not.
        self._rows = torch.from_numpy(np.full((rows, 2 * dim), 0.1, np.float32))
        self._dim = dim

    def pull(self, ids: torch.Tensor) -> torch.Tensor:
        return self._rows[:, : self._dim].index_select(0, ids)

    def push(self, ids: torch.Tensor, gradients: torch.Tensor) -> None:
        ids, places = torch.unique(ids, sorted=False, return_inverse=True)
        sums = torch.zeros(len(ids), self._dim).scatter_add_(0, places[:, None].expand_as(gradients), gradients)
        rows = self._rows.index_select(0, ids)
        weights, squares = rows.split(self._dim, dim=1)
        weights.addcdiv_(sums, squares.addcmul_(sums, sums).sqrt().add_(1e-10), value=-0.05)
        self._rows.index_put_((ids,), rows)


# RRef.rpc_sync() would do, but it goes through more Python for each call.
def pull(table: Any, ids: torch.Tensor) -> torch.Tensor:
    return table.local_value().pull(ids)


def push(table: Any, ids: torch.Tensor, gradients: torch.Tensor) -> None:
    table.local_value().push(ids, gradients)


def join(name: str, rank: int, folder: str) -> None:
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    # As in ps_server: M_MMAP_THRESHOLD and M_TRIM_THRESHOLD, so that buffers are not faulted in for every call.
    ctypes.CDLL(None).mallopt(-3, 16 << 20)
    ctypes.CDLL(None).mallopt(-1, 32 << 20)
    options = TensorPipeRpcBackendOptions(
        init_method=f"file://{folder}/store",
        rpc_timeout=CALL_TIMEOUT_S,
        num_worker_threads=2,
        # Loopback TCP, with tensors copied straight between the processes where the kernel allows it.
        _transports=["uv"],
        _channels=["cma", "basic"],
    )
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)


def serve(folder: str) -> None:
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG: it lasts no longer than the client.
    join("server", 1, folder)
    rpc.shutdown()  # Serves until the client calls it too.


def draw(random: np.random.Generator, flags: argparse.Namespace) -> torch.Tensor:
    if flags.zipf == 0:
        return torch.from_numpy(random.integers(flags.rows, size=flags.batch))
    ranks = np.empty(0, np.int64)
    while len(ranks) < flags.batch:
        drawn = random.zipf(flags.zipf, flags.batch)
        ranks = np.append(ranks, drawn[drawn <= flags.rows])
    return torch.from_numpy(ranks[: flags.batch] - 1)


def measure(table: Any, random: np.random.Generator, flags: argparse.Namespace, seconds: float) -> float:
    gradients = torch.full((flags.batch, flags.dim), 0.01)
    steps, spent, end = 0, 0.0, time.perf_counter() + seconds
    while steps == 0 or time.perf_counter() < end:
        ids = draw(random, flags)
        start = time.perf_counter()
        rpc.rpc_sync("server", pull, (table, ids))
        rpc.rpc_sync("server", push, (table, ids, gradients))
        spent += time.perf_counter() - start
        steps += 1
    return steps * flags.batch / spent


def await_line() -> bool:
    """False at the end of the input."""
    while select.select([0], [], [], IDLE_TIMEOUT_S)[0]:
        if (byte := os.read(0, 1)) in (b"\n", b""):
            return bool(byte)
    sys.exit("torch_rpc: no line on standard input asks for the next round")


def run_rounds(flags: argparse.Namespace) -> None:
    table = rpc.remote("server", Table, (flags.rows, flags.dim), timeout=FILL_TIMEOUT_S)
    rpc.rpc_sync("server", pull, (table, torch.tensor([0])), timeout=FILL_TIMEOUT_S)
    random = np.random.default_rng(0)
    measure(table, random, flags, flags.warmup_seconds)
    if flags.rounds:
        print("ready", flush=True)
    for _ in range(flags.rounds or 1):
        if flags.rounds and not await_line():
            return
        print(json.dumps({"step_rows_per_s": round(measure(table, random, flags, flags.seconds))}), flush=True)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--dim", type=int, default=16)
    parser.add_argument("--batch", type=int, default=16_384)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--warmup_seconds", type=float, default=0)
    parser.add_argument("--zipf", type=float, default=0)
    parser.add_argument("--cache_mb", type=int, default=0, help="ignored: the whole table is in memory")
    parser.add_argument("--rounds", type=int, default=0)
    flags = parser.parse_args()
    if min(flags.rows, flags.dim, flags.batch) < 1 or not flags.seconds > 0 or flags.rounds < 0:
        parser.error("--rows, --dim, --batch and --seconds must be above 0, and --rounds not below")
    if flags.zipf != 0 and not 1 < flags.zipf <= 10:
        parser.error("--zipf must be above 1 and at most 10")
    return flags


def main() -> None:
    flags = parse_flags()
    # An exception, so that the server and the folder are cleared away.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("torch_rpc: stopped by a signal"))
    with tempfile.TemporaryDirectory(prefix="torch_rpc-") as folder:
        server = multiprocessing.get_context("fork").Process(target=serve, args=(folder,))
        server.start()
        try:
            join("client", 0, folder)
            try:
                run_rounds(flags)
            finally:
                rpc.shutdown(timeout=CALL_TIMEOUT_S)
            server.join(CALL_TIMEOUT_S)
        finally:
            server.kill()
            server.join(CALL_TIMEOUT_S)


if __name__ == "__main__":
    main()
