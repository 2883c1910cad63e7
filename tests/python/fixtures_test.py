"""What a release stored must open in every later one. To add the fixture of a new format version:

build/venv/bin/python tests/python/fixtures_test.py tests/python/fixtures/format-N.tar.gz
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import emberps
import numpy as np
import pytest
from emberps._programs import program

from support import PATIENCE_S

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("*.tar.gz"))
IDS = np.array([0, -1, -(2**63), *range(1, 10)])


@contextmanager
def server(data, *flags):
    """Ends with SIGKILL, so that the journal stays."""
    command = [program("ps_server"), "--data_dir", data, "--listen", "127.0.0.1:0", "--cache_mb", "8", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()
            process.wait(PATIENCE_S)


def train(ps, names, step):
    for name in names:
        ids = IDS[step % 3 :]
        ps.sparse_table(name).push(ids, np.outer(ids % 7 - 3, [0.25, -0.5, 0.1]) * step, clicks=ids % 2)
    ps.dense_table("dense").push(np.full((2, 3), 0.5 * step))
    ps.step()
    ps.flush()


def contents(ps, names):
    tables = {name: ps.sparse_table(name) for name in names}
    found = {name: [len(table), table.lr, table.lookup(IDS).tolist()] for name, table in tables.items()}
    return {"sparse": found, "dense": ps.dense_table("dense").lookup().tolist()}


def contents_and_next(address, names):
    """One more step shows the optimizers' state and the counts. In sync mode its rounding repeats."""
    with emberps.connect(address, mode="sync", job_id="check") as ps:
        before = contents(ps, names)
        train(ps, names, 9)
        return [before, contents(ps, names)]


def observe(fixture, names, scratch):
    """Everything that the fixture's files say, each opened in a copy."""
    shutil.copytree(fixture, scratch / "copy")
    seen = {}
    with server(scratch / "copy/data") as address:
        seen["data"] = contents_and_next(address, names)
    checkpoints = ("--checkpoint_dir", scratch / "copy/checkpoints")
    with server(scratch / "restored", *checkpoints, "--restore", "increment") as address:
        seen["increment"] = contents_and_next(address, names)
    for folder, flags in (("copy/serving", ()), ("loaded", checkpoints)):
        with (
            server(scratch / folder, "--serve", "int8", *flags) as address,
            emberps.connect(address, read_only=True) as ps,
        ):
            seen[folder] = contents(ps, names)
    return seen


@pytest.mark.parametrize("archive", FIXTURES, ids=lambda path: path.name)
def test_a_stored_format_opens_with_the_same_bits(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path / "fixture")
    expected = json.loads((tmp_path / "fixture/expected.json").read_text())
    assert observe(tmp_path / "fixture", list(expected["data"][0]["sparse"]), tmp_path) == expected


def test_there_is_a_fixture():
    assert FIXTURES


def make(archive, scratch):
    tables = {
        "sgd": {"optimizer": emberps.SGD(0.1, momentum=0.9, weight_decay=0.01), "min_weight": -0.5, "max_weight": 0.5},
        "adagrad": {"optimizer": emberps.Adagrad(0.1), "value_type": "fp16", "admission": emberps.AdmitByCount(3)},
        "rowwise": {"optimizer": emberps.RowwiseAdagrad(0.1), "admission": emberps.AdmitByScore(2)},
        "adam": {"optimizer": emberps.Adam(0.1), "initializer": emberps.Normal(), "value_type": "bf16"},
        "ftrl": {"optimizer": emberps.Ftrl(l1=0.1), "admission": emberps.AdmitByProbability(0.3)},
    }
    fixture = scratch / "fixture"
    checkpoints = ("--checkpoint_dir", fixture / "checkpoints")
    with server(fixture / "data", *checkpoints) as address, emberps.connect(address) as ps:
        for name, options in tables.items():
            ps.sparse_table(name, 3, **options)
        ps.dense_table("dense", np.ones((2, 3)))
        train(ps, tables, 1)
        ps.save("full")
        train(ps, tables, 2)
        ps.sparse_table("sgd").remove([5])
        ps.save("increment", incremental=True)
        ps.save("int8", serving_copy="int8")
        # A shrink has the rows written to RocksDB. Its own changes, and all that follows, are only in the journal.
        ps.sparse_table("rowwise").shrink(decay=0.5, min_score=0.2)
        ps.sparse_table("adam").lr = 0.05
        ps.sparse_table("adam").assign([7], [[1, 2, 3]])
        ps.sparse_table("dropped", 1)
        ps.drop("dropped")
        for step in (3, 4):
            train(ps, tables, step)
        live = contents(ps, tables)
    with server(fixture / "serving", *checkpoints, "--serve", "int8"):
        pass
    expected = observe(fixture, list(tables), scratch)
    assert expected["data"][0] == live
    (fixture / "expected.json").write_text(json.dumps(expected))
    with tarfile.open(archive, "x:gz") as output:
        output.add(fixture, ".")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(sys.argv[1], Path(folder))
