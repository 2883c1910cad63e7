"""Loading rows into the servers' caches ahead of their use, from NumPy and from PyTorch."""

import json
import subprocess
import time

import emberps
import emberps.torch
import numpy as np
import pytest
import torch

from support import PATIENCE_S, PS_CTL

DIM = 64


@pytest.fixture
def cold(tmp_path):
    """A server with an empty cache, whose table "t" has rows of ones and is too large to be read in."""
    with emberps.LocalCluster(data_dir=tmp_path) as cluster, emberps.connect(cluster.servers) as ps:
        table = ps.sparse_table("t", DIM, emberps.SGD(lr=1), emberps.Zeros())
        table.assign(np.arange(20_000), np.ones((20_000, DIM)))
    with emberps.LocalCluster(data_dir=tmp_path, cache_mb=1) as cluster:
        yield cluster.servers


def misses(servers):
    command = [PS_CTL, "--servers", ",".join(servers), "status", "--json"]
    return json.loads(subprocess.check_output(command, timeout=PATIENCE_S))["servers"][0]["cache_misses"]


def await_misses(servers, count):
    deadline = time.monotonic() + PATIENCE_S
    while misses(servers) < count:
        assert time.monotonic() < deadline
    assert misses(servers) == count


@pytest.mark.parametrize("read_only", [False, True])
def test_warm_takes_any_ids_and_stores_nothing(cold, read_only):
    with emberps.connect(cold, read_only=read_only) as ps:
        table = ps.sparse_table("t")
        for ids in ([], 1, [[2, 3], [3, 2]], np.arange(4, 12, dtype=np.uint16)[::2], ["pen", "ink"], 2**64 - 1):
            table.warm(ids)
        await_misses(cold, 10)
        assert len(table) == 20_000
        with pytest.raises(ValueError, match="ids must be"):
            table.warm([1.5])
    with pytest.raises(emberps.FailedPreconditionError, match="closed"):
        table.warm([1])


def test_a_fresh_prefetch_loads_rows_and_misses_no_step(cold):
    with emberps.connect(cold, mode="sync") as ps:
        rows = emberps.torch.Embedding(ps, "t", padding_idx=0)
        bags = emberps.torch.EmbeddingBag(ps, "t")
        model = emberps.torch.EmbeddingCollection({"rows": rows, "bags": bags})
        optimizer = emberps.torch.Optimizer(ps, model)
        rows.prefetch([0, 1, 2], fresh=True)
        bags.prefetch([[3, 4]], fresh=True)
        model.prefetch({"rows": [5], "bags": (torch.tensor([6, 7]), torch.tensor([0]))}, fresh=True)
        await_misses(cold, 7)
        rows([1]).sum().backward()
        optimizer.step()
        assert rows([0, 1, 2])[:, 0].tolist() == [0, 0, 1]
