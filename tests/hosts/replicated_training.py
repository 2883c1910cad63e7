"""The training of training.py on two shards with a standby each, under etcd, beside the programs of register.py."""

import json
import os
import subprocess
import sys

import numpy as np
from emberps._programs import program

import register
from etcd import ENDPOINTS, Etcd
from network import PATIENCE_S, wait_for
from training import PORT, Training

SHARDS = [[f"server-{shard}{member}.test" for member in "ab"] for shard in range(2)]
WRITER = "writer.test"
READER = "reader.test"


class ReplicatedTraining(Training):
    servers = (*SHARDS[0], *SHARDS[1])

    def __init__(self, network, mode, pause_s):
        self.etcd = Etcd(network)
        super().__init__(network, mode, pause_s)
        self.register = np.memmap(network.folder / "register", np.int64, "w+", shape=3)
        for host, action, count in ((WRITER, "write", register.ACKNOWLEDGED), (READER, "read", register.ANSWERED)):
            network.add_host(host)
            command = [sys.executable, register.__file__, action, network.folder]
            environment = os.environ | {"EMBERPS_SERVERS": self.addresses}
            self.processes[host] = network.start(host, command, host, env=environment)
            self.wait_for_register(count, 1)

    def server_flags(self, host):
        shard = next(shard for shard, members in enumerate(SHARDS) if host in members)
        # The table is larger than the caches. The journals have room for what a member misses in a partition.
        flags = ["--cache_mb=2", "--journal_mb=128", f"--shard={shard}/{len(SHARDS)}"]
        return [*flags, f"--etcd={ENDPOINTS}", "--cluster=hosts", f"--advertise={host}:{PORT}"]

    def wait_until_whole(self):
        """Returns what `ps_ctl status` says of each host, once they are all in sync and reach a healthy etcd."""

        def whole():
            self.check_running()
            # The command fails for as long as a shard has no primary that takes calls.
            command = [program("ps_ctl"), "--servers", self.addresses, "status", "--json"]
            status = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, timeout=PATIENCE_S)
            servers = json.loads(status.stdout)["servers"] if status.returncode == 0 else []
            well = [each for each in servers if each["in_sync"] and each["active"] and not each["etcd_error"]]
            members = {each["address"].removesuffix(f":{PORT}"): each for each in well}
            return members if members.keys() == set(self.servers) else None

        self.control("wait", "--copies=2", "--timeout=100")
        self.etcd.wait_until_healthy()
        return wait_for("every member to be in sync and to reach etcd", whole)

    def wait_for_register(self, count, more):
        goal = self.register[count] + more
        wait_for(f"count {count} of the register", lambda: self.check_running() or self.register[count] >= goal)

    def finish(self):
        (self.network.folder / "stop").touch()
        for host in (WRITER, READER):
            self.processes[host].finish()
        return super().finish()
