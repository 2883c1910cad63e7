"""A part of `./dev check release`: the release's data directories and workers, in a cluster under etcd."""

import contextlib
import itertools
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from programs import BIN

SHARDS = range(2)
# A worker that waited out its `rpc_deadline` of 180 s would exceed this.
TIMEOUT_S = 90


@dataclass
class Server:
    address: str
    data: Path
    process: subprocess.Popen[str]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Processes(contextlib.ExitStack):
    """An etcd and servers on loopback, with their files in one folder. Leaving ends them all."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._log = self.enter_context((folder / "log").open("a"))

    def start_etcd(self) -> str:
        """Returns its endpoint. Servers wait for it by themselves."""
        client, peer = (f"http://127.0.0.1:{self._reserve_port()}" for _ in range(2))
        command = ["etcd", f"--data-dir={self._folder / 'etcd'}", f"--initial-cluster=default={peer}"]
        command += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
        self._start([*command, f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"])
        return client.removeprefix("http://")

    def start_servers(self, programs: Path, name: str, *flags: str) -> list[Server]:
        """One per shard, on the data directories of that name."""
        servers = []
        for shard in SHARDS:
            data = self._folder / f"{name}-{shard}"
            command = [f"{programs}/ps_server", f"--data_dir={data}", f"--shard={shard}/{len(SHARDS)}", *flags]
            command += ["--listen=127.0.0.1:0", "--cache_mb=32", f"--checkpoint_dir={self._folder / 'checkpoints'}"]
            process = self._start(command)
            assert process.stdout
            line = process.stdout.readline() if select.select([process.stdout], [], [], TIMEOUT_S)[0] else ""
            if "listening on" not in line:
                sys.exit(f"dev: the server of {data.name} has not started:\n{Path(self._log.name).read_text()}")
            servers.append(Server(line.split()[-1], data, process))
        return servers

    def _start(self, command: Sequence[str]) -> subprocess.Popen[str]:
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log, text=True))
        self.callback(process.kill)
        return process

    def _reserve_port(self) -> int:
        """The kernel gives it to nobody else, but etcd may listen on it."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]


def listed(servers: Sequence[Server]) -> str:
    return ",".join(server.address for server in servers)


def control(programs: Path, servers: Sequence[Server], *arguments: str) -> str:
    command = [f"{programs}/ps_ctl", f"--servers={listed(servers)}", *arguments]
    return subprocess.check_output(command, text=True, timeout=TIMEOUT_S)


def run_worker(release: Path, servers: Sequence[Server], mode: str) -> subprocess.CompletedProcess[str]:
    job = {"EMBERPS_SERVERS": listed(servers), "EMBERPS_MODE": mode, "EMBERPS_JOB_ID": uuid.uuid4().hex}
    command = [release / "ps_exact_sums"]
    return subprocess.run(command, env=os.environ | job, stderr=subprocess.PIPE, text=True, timeout=TIMEOUT_S)


def train(release: Path, servers: Sequence[Server], mode: str) -> None:
    if (worker := run_worker(release, servers, mode)).returncode != 0:
        sys.exit(f"dev: the release's worker has failed in {mode}:\n{worker.stderr}")


def drop_tables(servers: Sequence[Server]) -> None:
    for table in ("sparse", "dense"):
        control(BIN, servers, "drop", table)


def weights(programs: Path, servers: Sequence[Server]) -> tuple[list[str], str]:
    """Every weight of ps_exact_sums' two tables, as text."""
    with tempfile.TemporaryDirectory() as folder:
        control(programs, servers, "export", "sparse", f"{folder}/rows.txt")
        rows = sorted(Path(folder, "rows.txt").read_text().splitlines())
    return rows, control(programs, servers, "get", "dense")


def primaries_and_standbys(members: Sequence[Server]) -> tuple[list[Server], list[Server]]:
    """Each in shard order, once every shard has both. `members` has one per shard, and then another per shard."""
    shards = json.loads(control(BIN, members, "wait", "--json", "--copies=2"))["shards"]
    leading = {shard["primary"] for shard in shards}
    pairs = [sorted(members[shard :: len(SHARDS)], key=lambda each: each.address not in leading) for shard in SHARDS]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def move_and_fail_over(release: Path, processes: Processes, flags: Sequence[str]) -> list[Server]:
    """Returns the members that survive."""
    released = processes.start_servers(release, "released")
    train(release, released, "async")
    trained = weights(release, released)
    # Shard 0 writes its rows back, and shard 1 leaves them in its journal.
    released[0].process.terminate()
    released[0].process.wait(TIMEOUT_S)
    released[1].kill()

    empty = processes.start_servers(BIN, "empty", *flags)
    control(BIN, empty, "wait")
    members = [*empty, *processes.start_servers(BIN, "released", *flags)]
    primaries, standbys = primaries_and_standbys(members)
    if weights(BIN, members) != trained:
        sys.exit("dev: the release's rows have changed in the move under etcd")
    print("  their rows are the same after a restart beside empty members that started first", flush=True)

    for primary in primaries:
        primary.kill()
        shutil.rmtree(primary.data)
    control(BIN, standbys, "wait")
    if weights(BIN, standbys) != trained:
        sys.exit("dev: the release's rows have changed in the failover")
    print("  and after the loss of every primary with its disk", flush=True)
    return standbys


def tables_and_sequences(members: Sequence[Server], primaries: Sequence[Server]) -> tuple[object, list[int]]:
    status = json.loads(control(BIN, members, "status", "--json"))
    sequences = {server["address"]: server.get("sequence") for server in status["servers"]}
    return status["tables"], [sequences[primary.address] for primary in primaries]


def check_standbys_refuse(release: Path, members: Sequence[Server], mode: str) -> None:
    """Gives the worker every list of servers that has a standby in it."""
    primaries, standbys = primaries_and_standbys(members)
    for servers in itertools.product(*zip(primaries, standbys, strict=True)):
        # A primary that is in the list may journal that the worker has connected.
        unlisted = [primary for primary in primaries if primary not in servers]
        if not unlisted:
            continue
        before = tables_and_sequences(members, unlisted)
        worker = run_worker(release, servers, mode)
        if worker.returncode == 0 or not any(f"{each.address}: it is a standby" in worker.stderr for each in standbys):
            sys.exit(f"dev: given a standby, the release's worker ended with {worker.returncode}:\n{worker.stderr}")
        if (after := tables_and_sequences(members, unlisted)) != before:
            sys.exit(f"dev: given a standby, the release's worker changed {before} into {after}")


def check(release: Path, modes: Sequence[str]) -> None:
    """`release` is the folder of the release's programs."""
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        flags = (f"--etcd={processes.start_etcd()}", "--cluster=moved")
        print("The release's data directories under etcd:", flush=True)
        survivors = move_and_fail_over(release, processes, flags)
        members = [*survivors, *processes.start_servers(BIN, "replacement", *flags)]
        print("The release's worker on that cluster:", flush=True)
        for mode in modes:
            drop_tables(members)
            check_standbys_refuse(release, members, mode)
            train(release, primaries_and_standbys(members)[0], mode)
            print(f"  {mode} is refused by a standby, and gives exact sums on the primaries", flush=True)
