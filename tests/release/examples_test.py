"""The release's examples on the tree. Its own Python tests run quickstart.py and paddle_clicks.py, and score them."""

import json
import sys

import numpy as np
from programs import BIN

from processes import output_of

TWO_BY_TWO = ("launch", "--num_servers=2", "--num_workers=2")


def test_regression_builds_with_its_own_cmake_file_and_fits(release_source, installed_tree):
    regression = installed_tree.build(release_source / "examples") / "regression"
    assert output_of(installed_tree.programs / "ps_ctl", *TWO_BY_TWO, "--", regression) == "user-3 scores 3.00\n"


def write_clicks(path, count):
    """A click depends on a user and on an item. Returns the log losses without and with them."""
    effects = np.random.default_rng(0).normal(0, 1.5, (2, 50))
    random = np.random.default_rng(count)
    users, items = random.integers(50, size=(2, count))
    chances = 1 / (1 + np.exp(-effects[0, users] - effects[1, items]))
    samples = np.column_stack([random.random(count) < chances, users, items])
    np.savetxt(path, samples, fmt="%d", delimiter=",", header="click,user,item", comments="")
    return [np.mean(-p * np.log(p) - (1 - p) * np.log(1 - p)) for p in (chances.mean(), chances)]


def test_deepfm_learns_and_resumes(release_source, tmp_path):
    """The release's own test of it needs a real data set, which a machine may lack."""
    write_clicks(tmp_path / "train.csv", 20_000)
    guessing, best = write_clicks(tmp_path / "test.csv", 5000)

    def scores(data_dir, epochs):
        command = [BIN / "ps_ctl", *TWO_BY_TWO, f"--data_dir={tmp_path / data_dir}", "--", sys.executable]
        command += [release_source / "examples/deepfm.py", tmp_path / "train.csv", tmp_path / "test.csv"]
        lines = output_of(*command, f"--epochs={epochs}", OMP_NUM_THREADS="1").splitlines()
        return [json.loads(line) for line in lines]

    whole = scores("whole", 2)
    assert [score["epoch"] for score in whole] == [1, 2]
    assert whole[-1]["logloss"] < best + (guessing - best) / 10
    assert scores("resumed", 1) + scores("resumed", 2) == whole
