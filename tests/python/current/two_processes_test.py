"""Resuming under DistributedDataParallel."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE_S, PS_CTL, ROOT, reserved_port


def scores_by_rank(framework, folder, stage):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests/python"), os.environ.get("PYTHONPATH", "")])
    with reserved_port() as port:
        command = [PS_CTL, "launch", "--num_servers=2", f"--checkpoint_dir={folder / 'ember'}", "--", sys.executable]
        command += ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
        command += [f"--master_port={port}", Path(__file__).with_name("resume_worker.py")]
        output = subprocess.check_output(
            [*command, framework, folder / "files", stage], env=environment, timeout=PATIENCE_S
        )
    return {each["rank"]: each["scores"] for each in map(json.loads, output.splitlines())}


@pytest.mark.parametrize("framework", ["dcp", "lightning"])
def test_a_resumed_run_equals_one_that_was_not_stopped(tmp_path, framework):
    started, resumed = (scores_by_rank(framework, tmp_path, stage) for stage in ("start", "resume"))
    for rank in (0, 1):
        expected, on_the_same_servers = started[rank]
        assert on_the_same_servers == expected
        assert resumed[rank] == [expected]
