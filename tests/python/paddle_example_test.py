"""examples/paddle_clicks.py, started as PaddlePaddle's launcher would."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import emberps
import numpy as np
import pytest

from support import PATIENCE_S, PS_CTL, ROOT, reserved_port

FIRST_SIGN = 2**63


def write_clicks(path, count):
    """A click depends on a user and on a list of up to three tags. Returns the log losses without and with them."""
    effects = np.random.default_rng(0).normal(0, 1.5, 60)
    random = np.random.default_rng(count)
    lines, chances = [], []
    for _ in range(count):
        user, tags = random.integers(40), random.integers(40, 60, random.integers(4)).tolist()
        chances.append(1 / (1 + np.exp(-effects[[user, *tags]].sum())))
        signs = [f"1:{FIRST_SIGN + int(user)}", *(f"2:{FIRST_SIGN + tag}" for tag in tags)]
        lines.append(
            f"click:{int(random.random() < chances[-1])} dense_feature:{random.random():.2f} {' '.join(signs)}"
        )
    path.write_text("\n".join(lines))
    return [np.mean(-p * np.log(p) - (1 - p) * np.log(1 - p)) for p in (np.mean(chances), np.array(chances))]


@pytest.fixture
def ports():
    with reserved_port() as first, reserved_port() as second:
        yield [str(first), str(second)]


def test_one_script_serves_and_trains_from_a_paddle_table(tmp_path, ports):
    write_clicks(tmp_path / "train.txt", 6000)
    guessing, best = write_clicks(tmp_path / "test.txt", 2000)
    (tmp_path / "part-000-00000").write_text("5 1 0 0 200 7 0.5 1 0.25 -4 1\n")
    servers = ",".join(f"127.0.0.1:{port}" for port in ports)
    command = [sys.executable, ROOT / "examples/paddle_clicks.py", "train.txt", "test.txt"]
    command += ["--slots=2", "--embedx_dim=2", "--paddle_table=."]
    shared = {name: value for name, value in os.environ.items() if not name.startswith("EMBERPS_")}
    shared |= {"PADDLE_PSERVERS_IP_PORT_LIST": servers, "PADDLE_TRAINERS_NUM": "2", "POD_IP": "127.0.0.1"}
    shared["PATH"] = f"{Path(PS_CTL).parent}:{shared['PATH']}"

    with contextlib.ExitStack() as stack:

        def start(**role):
            process = subprocess.Popen(command, cwd=tmp_path, env=shared | role, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        for port in ports:
            assert start(TRAINING_ROLE="PSERVER", PADDLE_PORT=port).stdout.readline().startswith(b"listening on")
        trainers = [start(TRAINING_ROLE="TRAINER", PADDLE_TRAINER_ID=rank) for rank in "01"]
        outputs = [trainer.communicate(timeout=PATIENCE_S)[0] for trainer in trainers]
        assert [trainer.returncode for trainer in trainers] == [0, 0]
        assert json.loads(outputs[0])["logloss"] < best + (guessing - best) / 3

        with emberps.connect(servers, read_only=True) as reader:
            assert reader.sparse_table("embedding.embedx_w").lookup(5).tolist() == [0.25, -4]
            (batch,) = reader.sparse_table("embedding.embed_w").batches()
    users = (batch.ids.view(np.uint64) >= np.uint64(FIRST_SIGN)) & (
        batch.ids.view(np.uint64) < np.uint64(FIRST_SIGN + 40)
    )
    assert batch.shows[users].sum() == 3 * 6000
    assert batch.clicks[users].sum() == 3 * (tmp_path / "train.txt").read_text().count("click:1")
