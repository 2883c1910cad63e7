import os
import subprocess
import sys

from support import PATIENCE_S, PS_CTL, ROOT


def test_distributed_data_parallel_may_keep_the_dense_parameters():
    command = [PS_CTL, "launch", "--num_workers", "2", "--", sys.executable, ROOT / "tests/python/ddp_worker.py"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    output = subprocess.check_output(command, env=environment, text=True, timeout=PATIENCE_S)
    assert output.splitlines() == ["matches 2", "matches 2"]
