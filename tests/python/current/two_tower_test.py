"""examples/two_tower.py, on users who choose within their own group of items."""

import json
import subprocess
import sys

import emberps
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support import PATIENCE_S, PS_CTL, ROOT

GROUPS = 10


def write(path, rows, seed):
    random = np.random.default_rng(seed)
    users = random.integers(300, size=rows)
    items = random.integers(20, size=rows) * GROUPS + users % GROUPS
    names = [None if row % 100 == 0 else f"item-{item}" for row, item in enumerate(items)]
    pq.write_table(pa.table({"user": users, "item": names}), path, row_group_size=1000)
    return path


def test_it_finds_the_groups_resumes_and_exports(tmp_path):
    files = [write(tmp_path / "train", 10_000, 0), write(tmp_path / "test", 2000, 1), tmp_path / "items"]
    command = [PS_CTL, "launch", "--num_servers=2", "--data_dir", tmp_path / "run", "--num_workers=2", "--"]
    command += [sys.executable, "-W", "error:Ember", ROOT / "examples/two_tower.py", *files, "--batch_size=200"]
    reports = []
    for epochs in (1, 3):
        output = subprocess.check_output([*command, f"--epochs={epochs}"], timeout=PATIENCE_S)
        summary, *lines = map(json.loads, output.splitlines())
        assert summary == {"rows": 9900, "skipped_for_nulls": 100, "items": 200}
        reports += lines
    assert [each["epoch"] for each in reports] == [1, 2, 3]
    assert reports[-1]["recall"] > 0.9 > 0.15 > reports[-1]["popularity_recall"]

    exported = pq.read_table(tmp_path / "items").to_pydict()
    assert exported["id"] == emberps.hash_strings(exported["item"]).tolist()
    vectors = np.array(exported["vector"])
    groups = np.array([int(name.removeprefix("item-")) % GROUPS for name in exported["item"]])
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2) + np.diag([np.inf] * 200)
    assert (groups[distances.argmin(1)] == groups).mean() > 0.95
