"""Memory, threads and file descriptors stay flat through write-backs, saves, new clients and lost packets."""

import os
import time
from pathlib import Path

import numpy as np

from network import Network
from training import SERVERS, Training

MINUTES = float(os.environ.get("EMBERPS_SOAK_MINUTES", 20))
SAMPLES = 240
# Caches and buffers fill at first, which must not count as a leak.
WARM_UP_STEPS = 5000
# What each may gain from the second quarter of the run to the last.
SLACK = {"MB": 4, "threads": 2, "descriptors": 4}


def measure(process):
    folder = Path(f"/proc/{process.pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024, int(status["Threads"]), len(os.listdir(folder / "fd"))


def test_resources_stay_flat(tmp_path):
    with Network(tmp_path) as network:
        training = Training(network, "async", pause_s=0.2, unpaced_steps=WARM_UP_STEPS)
        while training.steps.min() < WARM_UP_STEPS:
            training.wait_for_steps(50)
        samples = []
        end = time.monotonic()
        for number in range(SAMPLES):
            lossy = SERVERS[number // 12 % len(SERVERS)]
            if number % 12 == 0:
                training.control("status")
                training.control("save", f"save-{number}", "--incremental", "--keep=2")
                network.drop_packets(lossy, percent=10)
            elif number % 12 == 1:
                network.heal(lossy)
            end += MINUTES * 60 / SAMPLES
            time.sleep(max(0, end - time.monotonic()))
            training.wait_for_steps(1)
            samples.append([measure(process) for process in training.processes.values()])
        print(f"exact totals of {training.finish():,} pushed rows; medians of each quarter of {MINUTES:g} minutes:")

    quarters = np.array([np.median(quarter, axis=0) for quarter in np.split(np.array(samples), 4)])
    for number, host in enumerate(training.processes):
        print(host, *(f"{quarters[:, number, i].round(1)} {unit}" for i, unit in enumerate(SLACK)))
    assert (quarters[3] - quarters[1] <= list(SLACK.values())).all()
