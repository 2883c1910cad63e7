"""Three servers and four workers, each on a host of its own."""

import os
import sys
import time

import emberps
import numpy as np
from emberps._programs import program

import worker
from network import run, wait_for

SERVERS = [f"server-{shard}.test" for shard in range(3)]
WORKERS = [f"worker-{rank}.test" for rank in range(4)]
PORT = 7164


class Training:
    servers = SERVERS

    def __init__(self, network, mode, pause_s, unpaced_steps=0):
        self.network = network
        self.mode = mode
        self.addresses = ",".join(f"{host}:{PORT}" for host in self.servers)
        self.processes = {}
        self.steps = np.memmap(network.folder / "steps", np.int64, "w+", shape=len(WORKERS))
        for host in self.servers:
            self.start_server(host)
        job = {"EMBERPS_SERVERS": self.addresses, "EMBERPS_MODE": mode, "EMBERPS_WORLD_SIZE": str(len(WORKERS))}
        for rank, host in enumerate(WORKERS):
            network.add_host(host)
            command = [sys.executable, worker.__file__, network.folder, pause_s, unpaced_steps]
            self.processes[host] = network.start(
                host, command, host, env=os.environ | job | {"EMBERPS_RANK": str(rank)}
            )
        self.wait_for_steps(10)

    def start_server(self, host):
        """On a new host of that name, with the disk of the last."""
        self.network.add_host(host)
        command = [program("ps_server"), f"--listen=0.0.0.0:{PORT}", f"--data_dir={self.network.folder / host}"]
        command += [f"--checkpoint_dir={self.network.folder / 'checkpoints'}", *self.server_flags(host)]
        self.processes[host] = self.network.start(host, command, host, env=os.environ | {"EMBERPS_INSECURE": "1"})
        self.processes[host].wait_for_output("listening on")

    def server_flags(self, host):
        # The table is larger than the caches, and the journals fill within seconds.
        return ["--cache_mb=2", "--journal_mb=8", f"--shard={SERVERS.index(host)}/{len(SERVERS)}"]

    def control(self, *arguments):
        return run(program("ps_ctl"), "--servers", self.addresses, *arguments)

    def check_running(self):
        for process in self.processes.values():
            process.check_running()

    def wait_for_steps(self, count):
        """Returns the seconds that it took every worker to make so many more."""
        start, goal = time.monotonic(), np.array(self.steps) + count
        wait_for(f"steps {goal}", lambda: self.check_running() or (self.steps >= goal).all())
        return time.monotonic() - start

    def finish(self):
        """Stops the workers, and compares every row with what they pushed. Returns the number of pushed rows."""
        (self.network.folder / "stop").touch()
        for host in WORKERS:
            self.processes[host].finish()
        ids = [worker.batch(rank, step) for rank, steps in enumerate(self.steps) for step in range(steps)]
        counts = np.bincount(np.concatenate(ids), minlength=worker.ROWS)
        expected = counts / (len(WORKERS) if self.mode == "sync" else 1)
        with emberps.connect(self.addresses, read_only=True) as reader:
            table = reader.sparse_table("counts")
            rows = table.lookup(np.arange(worker.ROWS), timeout=60)
            np.testing.assert_array_equal(rows, np.broadcast_to(expected[:, None], rows.shape))
            assert len(table) == np.count_nonzero(counts)
        for host in self.servers:
            self.processes[host].stop()
        return counts.sum()
