"""examples/deepfm.py on MovieTweetings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE_S, PS_CTL, ROOT

DATA = Path(os.environ.get("EMBERPS_TEST_DATA", ROOT / "../shared/data")) / "movietweetings"
if not DATA.is_dir():
    pytest.skip(f"{DATA} is absent", allow_module_level=True)

LAUNCH = [PS_CTL, "launch", "--num_servers", "2"]
DEEPFM = [ROOT / "examples/deepfm.py", DATA / "train.csv", DATA / "test.csv"]


def scores(command):
    return [json.loads(line) for line in subprocess.check_output(command, timeout=PATIENCE_S).splitlines()]


@pytest.fixture(scope="module")
def under_torchrun(tmp_path_factory):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    # On Python 3.11, PyTorch 1.13 cannot parse these flags' defaults. Naming a rank that does not exist does the same.
    torchrun += ["--redirects=2:1", "--tee=2:1"]
    # In Debian 13's PyTorch, torchrun cannot start a TCP store, so its processes meet in a file.
    meeting = tmp_path_factory.mktemp("torchrun") / "store"
    torchrun += ["--rdzv_backend=c10d", "--rdzv_conf=store_type=file", f"--rdzv_endpoint={meeting}"]
    return scores([*LAUNCH, "--", "env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1", *torchrun, *DEEPFM])


def test_it_learns_under_torchrun(under_torchrun):
    assert [score["epoch"] for score in under_torchrun] == [1, 2, 3]
    assert under_torchrun[-1]["auc"] >= 0.79
    assert under_torchrun[-1]["logloss"] <= 0.56


def test_a_killed_launch_resumes_to_the_same_scores(under_torchrun, tmp_path):
    command = [*LAUNCH, "--num_workers", "2", "--data_dir", tmp_path, "--", sys.executable, *DEEPFM]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        first = json.loads(job.stdout.readline())
        job.kill()
        job.communicate(timeout=PATIENCE_S)
    assert first == under_torchrun[0]
    # The kill may have come after the second save.
    assert scores(command) in (under_torchrun[1:], under_torchrun[2:])
