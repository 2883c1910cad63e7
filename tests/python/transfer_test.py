"""Batches, export and import. The real safetensors library reads and writes the files."""

import json

import emberps
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from numpy.testing import assert_array_equal


@pytest.fixture
def users(ps):
    """An odd number of floats, in more than one batch a server."""
    table = ps.sparse_table("users", 101, keep_counts=True)
    ids = np.arange(-15_000, 15_001)
    table.assign(ids, np.random.default_rng(0).normal(size=(len(ids), 101)), shows=np.abs(ids), clicks=2)
    return table


@pytest.mark.parametrize("size", [7000, 30_001, 10**6])
def test_batches_hold_each_row_once(users, size):
    batches = list(users.batches(size))
    assert [len(batch.ids) for batch in batches] == [min(size, 30_001 - start) for start in range(0, 30_001, size)]
    assert_array_equal(np.sort(np.concatenate([ids for ids, _ in batches])), np.arange(-15_000, 15_001))
    for batch in batches:
        assert_array_equal(batch.rows, users.lookup(batch.ids))
        assert_array_equal(batch.shows, np.abs(batch.ids))


def test_batches_of_a_plain_table(ps):
    table = ps.sparse_table("plain", 1)
    assert list(table.batches()) == []
    table.assign([3], [[1]])
    assert [(batch.ids.tolist(), batch.clicks) for batch in table.batches()] == [([3], None)]
    with pytest.raises(ValueError, match="size"):
        table.batches(0)


def test_safetensors_reads_an_export(users, tmp_path):
    path = tmp_path / "users.safetensors"
    assert users.export(path) == 30_001
    tensors = safetensors.torch.load_file(path)
    assert_array_equal(tensors["weights"], users.lookup(tensors["ids"]))
    assert_array_equal(tensors["shows"], tensors["ids"].abs())
    assert len(tensors["ids"].unique()) == 30_001
    content = path.read_bytes()
    length = int.from_bytes(content[:8], "little")
    assert (8 + length + json.loads(content[8 : 8 + length])["ids"]["data_offsets"][0]) % 8 == 0


def test_safetensors_reads_an_empty_export(ps, tmp_path):
    ps.sparse_table("empty", 3).export(tmp_path / "empty", "safetensors")
    assert safetensors.numpy.load_file(tmp_path / "empty")["weights"].shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_imports_what_safetensors_wrote(ps, tmp_path, dtype):
    weights = torch.tensor([[0.1, -65000], [1e-6, 0]], dtype=dtype)
    ids = torch.tensor([-1, 5], dtype=torch.int32 if dtype == torch.float16 else torch.int64)
    safetensors.torch.save_file({"ids": ids, "weights": weights}, tmp_path / "rows")
    assert_array_equal(ps.import_table("new", tmp_path / "rows").lookup([-1, 5]), weights.float())


def test_progress_is_reported_and_may_stop_an_import(ps, users, tmp_path):
    reports = []
    users.export(tmp_path / "users.txt", progress=lambda *report: reports.append(report))
    assert reports[-1] == ("copying", 30_001, 30_001)

    def stop(stage, done, total):
        raise KeyError(stage)

    with pytest.raises(KeyError, match="checking"):
        ps.import_table("copy", tmp_path / "users.txt", progress=stop)
    with pytest.raises(emberps.NotFoundError):
        ps.sparse_table("copy")
    assert_array_equal(ps.import_table("copy", tmp_path / "users.txt").lookup(range(99)), users.lookup(range(99)))


def test_bad_input_is_a_value_error_and_notices_are_logged(ps, tmp_path, caplog):
    part = tmp_path / "part-000-00000"
    part.write_text("5 1 0 0 200 7 0.5 0 1 0.9 0.9 0.25 -4 0 1 0.9 0.9\n")
    with pytest.raises(ValueError, match=r"part-000-00000\", line 1"):
        ps.import_paddle("t", tmp_path, 2)
    with pytest.raises(ValueError, match="not a path"):
        ps.import_table("t", None)
    embed, embedx = ps.import_paddle("t", tmp_path, 2, rule="shared_adam")
    assert (embed.lookup(5).tolist(), embedx.lookup(5).tolist()) == ([0.5], [0.25, -4])
    assert "state starts afresh" in caplog.text
