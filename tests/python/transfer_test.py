"""Batches, export and import. The real safetensors library reads and writes the files."""

import csv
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


@pytest.mark.parametrize(("name", "delimiter"), [("users.csv", ","), ("users.TSV", "\t")])
def test_a_csv_export_is_csv_and_comes_back(ps, tmp_path, name, delimiter):
    table = ps.sparse_table("users", 2, keep_counts=True)
    table.assign([-7], [[0.1, 2]], shows=3, clicks=1)
    table.export(tmp_path / name)
    rows = list(csv.DictReader((tmp_path / name).read_text().splitlines(), delimiter=delimiter))
    assert rows == [{"id": "-7", "w0": "0.1", "w1": "2", "shows": "3", "clicks": "1"}]
    (batch,) = ps.import_table("copy", tmp_path / name).batches()
    assert (batch.ids.tolist(), batch.shows.tolist()) == ([-7], [3])
    assert_array_equal(batch.rows, table.lookup([-7]))


@pytest.mark.parametrize("name", ["t.parquet", "t.NPY", "t.json.gz", "t.txt.zst"])
def test_an_export_refuses_the_name_of_another_format(ps, tmp_path, name):
    with pytest.raises(ValueError, match="end its name in"):
        ps.sparse_table("users", 2).export(tmp_path / name)
    with pytest.raises(ValueError, match="end its name in"):
        ps.sparse_table("users", 2).export(tmp_path / name, "text")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_numpy_matrix_is_imported_under_its_row_numbers(ps, tmp_path, dtype):
    vectors = np.random.default_rng(0).normal(size=(30, 4)).astype(dtype)
    np.save(tmp_path / "v.npy", vectors)
    np.savetxt(tmp_path / "v.txt", vectors)
    for name in ("v.npy", "v.txt"):
        with pytest.raises(ValueError, match="--ids rows"):
            ps.import_table(name, tmp_path / name)
        assert_array_equal(ps.import_table(name, tmp_path / name, ids="rows").lookup(range(30)), vectors.astype("f4"))
    for bad, cause in ((vectors.T, "ascontiguousarray"), (vectors[0], "must hold floats"), (vectors > 0, "floats")):
        np.save(tmp_path / "v.npy", bad)
        with pytest.raises(ValueError, match=cause):
            ps.import_table("bad", tmp_path / "v.npy", ids="rows")


def test_words_are_imported_as_string_ids_and_keywords_settle_what_is_open(ps, tmp_path):
    (tmp_path / "words").write_text("2 2\nred 0.5 -1\nblue 0.25 2\n")
    assert ps.import_table("words", tmp_path / "words").lookup(["blue"]).tolist() == [[0.25, 2]]
    (tmp_path / "frame").write_text("0,1,2\n0,501,0.5\n1,77,0.25\n")
    assert ps.import_table("frame", tmp_path / "frame", header=True, id_column=1).lookup([77]).tolist() == [[0.25]]
