"""The tree's servers replace the release's one at a time, under a running job of the release's workers."""

import json

import numpy as np
import pytest
from programs import BIN

from processes import MODES, SHARDS, TIMEOUT_S, Server, control, has_output, listed

# These, and the gradients below, are those of cpp/train_until_stopped.cc.
WEIGHTS = 16_384
DIM = 8
STEPS_PER_EPOCH = 8

# With a power of two, no mean is rounded.
WORKERS = 2
EPOCHS_PER_STAGE = 5


def gradients(rank, step):
    def pattern(step):
        return 0 if step < 0 else 1 + (np.arange(WEIGHTS) * (rank + 2) + step) % 13

    return WORKERS * pattern(step) - (WORKERS - 1) * pattern(step - STEPS_PER_EPOCH)


def expected_weights(mode, epochs):
    """What docs/training.md promises for SGD with a rate of 1."""
    stored = np.zeros(WEIGHTS)
    for rank in range(WORKERS):
        unsent = np.zeros(WEIGHTS)
        for epoch in range(epochs):
            unsent -= sum(gradients(rank, epoch * STEPS_PER_EPOCH + step) for step in range(STEPS_PER_EPOCH))
            share = unsent / WORKERS if mode in ("sync", "geo") else unsent
            stored += share
            unsent = unsent - share if mode == "geo" else np.zeros(WEIGHTS)
    return stored


class Job:
    def __init__(self, processes, program, servers, mode, stop_file):
        job = {"EMBERPS_SERVERS": listed(servers), "EMBERPS_MODE": mode, "EMBERPS_WORLD_SIZE": str(WORKERS)}
        self._workers = [processes.start(program, stop_file, **job, EMBERPS_RANK=str(rank)) for rank in range(WORKERS)]
        self._stop_file = stop_file
        self._epochs = [0] * WORKERS

    def await_whole_epochs(self, count):
        """Returns once every worker has begun and finished that many epochs since the call."""
        for rank, worker in enumerate(self._workers):
            if has_output(worker, 0):
                self._read_progress(rank)
            # The epoch that is under way does not count.
            goal = self._epochs[rank] + 1 + count
            while self._epochs[rank] < goal:
                assert has_output(worker, TIMEOUT_S), f"rank {rank} is stuck after {self._epochs[rank]} epochs"
                self._read_progress(rank)

    def finish(self):
        """Returns the number of epochs."""
        self._stop_file.touch()
        for rank, worker in enumerate(self._workers):
            self._epochs[rank] += len(worker.communicate(timeout=TIMEOUT_S)[0])
            assert worker.returncode == 0
        (epochs,) = set(self._epochs)
        return epochs

    def _read_progress(self, rank):
        # One read of this size empties a pipe.
        dots = self._workers[rank].stdout.read(1 << 20)
        assert dots, f"rank {rank} has ended after {self._epochs[rank]} epochs"
        self._epochs[rank] += len(dots)


@pytest.mark.parametrize("end", [Server.stop, Server.kill])
@pytest.mark.parametrize("mode", MODES)
def test_no_step_is_lost_or_applied_twice(release_bin, built_on_release, processes, tmp_path, mode, end):
    servers = [
        processes.start_server(release_bin, "data", shard, address=processes.reserve_address()) for shard in SHARDS
    ]
    job = Job(processes, built_on_release / "train_until_stopped", servers, mode, tmp_path / "stop")
    job.await_whole_epochs(EPOCHS_PER_STAGE)
    for shard in SHARDS:
        end(servers[shard])
        servers[shard] = processes.start_server(BIN, "data", shard, address=servers[shard].address)
        job.await_whole_epochs(EPOCHS_PER_STAGE)
    expected = expected_weights(mode, job.finish())

    for table, ids in (("sparse", range(WEIGHTS // DIM)), ("dense", ())):
        rows = json.loads(control(BIN, servers, "get", "--json", table, *ids))["rows"]
        np.testing.assert_array_equal(np.ravel(rows), expected, table)
