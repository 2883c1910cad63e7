"""Starts and asks the programs of either version. `programs` is always the folder that holds them."""

import contextlib
import os
import select
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

MODES = ("sync", "half_async", "async", "geo")
SHARDS = range(2)
# A worker that waited out its `rpc_deadline` of 180 s would exceed this.
TIMEOUT_S = 90


@dataclass
class Server:
    address: str
    data: Path
    process: subprocess.Popen

    def kill(self):
        self.process.kill()
        self.process.wait(TIMEOUT_S)

    def stop(self):
        """Unlike a kill, this has the server write its rows back."""
        self.process.terminate()
        assert self.process.wait(TIMEOUT_S) == 0


class Processes(contextlib.ExitStack):
    """Processes on loopback, with their files in one folder. Leaving ends them all."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    def start(self, *command, **variables):
        """Its standard output is an unbuffered pipe. Pytest shows its standard error if the test fails."""
        process = subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, bufsize=0)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start_etcd(self):
        """Returns its endpoint. Servers wait for it by themselves."""
        client, peer = (f"http://{self.reserve_address()}" for _ in range(2))
        command = ["etcd", f"--data-dir={self._folder / 'etcd'}", f"--initial-cluster=default={peer}"]
        command += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
        self.start(*command, f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}")
        return client.removeprefix("http://")

    def start_server(self, programs, name, shard, *flags, address="127.0.0.1:0"):
        """Starts it on the shard's data directory of that name."""
        data = self._folder / f"{name}-{shard}"
        command = [programs / "ps_server", f"--data_dir={data}", f"--shard={shard}/{len(SHARDS)}", *flags]
        command += [f"--listen={address}", "--cache_mb=32", f"--checkpoint_dir={self._folder / 'checkpoints'}"]
        process = self.start(*command)
        line = process.stdout.readline().decode() if has_output(process, TIMEOUT_S) else ""
        assert "listening on" in line, f"the server of {data.name} has not started"
        return Server(line.split()[-1], data, process)

    def start_servers(self, programs, name, *flags):
        return [self.start_server(programs, name, shard, *flags) for shard in SHARDS]

    def reserve_address(self):
        """The kernel gives its port to nobody else, but a server may listen on it, also after a restart."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"


def has_output(process, timeout_s):
    """Also true once the process has ended."""
    return bool(select.select([process.stdout], [], [], timeout_s)[0])


def output_of(*command, timeout_s=TIMEOUT_S, **variables):
    """The standard output of a program that must succeed."""
    return subprocess.check_output([*map(str, command)], env=os.environ | variables, text=True, timeout=timeout_s)


def listed(servers):
    return ",".join(server.address for server in servers)


def control(programs, servers, *arguments):
    return output_of(programs / "ps_ctl", f"--servers={listed(servers)}", *arguments)
