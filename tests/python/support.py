import contextlib
import json
import os
import socket
import subprocess
import sys
import textwrap
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import emberps
from emberps._programs import program

ROOT = Path(__file__).resolve().parents[2]
PS_CTL = str(program("ps_ctl"))
MODES = ["sync", "half_async", "async", "geo"]
PATIENCE_S = 240


@contextlib.contextmanager
def reserved_port():
    """A port that the kernel gives to nobody else, but on which a server may listen."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def table_names(servers):
    command = [PS_CTL, "--servers", ",".join(servers), "status", "--json"]
    status = json.loads(subprocess.check_output(command, timeout=PATIENCE_S))
    return [table["name"] for table in status["tables"]]


def run_workers(servers, work, world_size=2, mode="sync", **settings):
    """Runs `work(ps)` as each rank of one job, on threads, and returns the results in rank order."""
    job = {"job_id": uuid.uuid4().hex, "world_size": world_size, "straggler_timeout": 60_000, **settings}

    def run(rank):
        with emberps.connect(servers, mode=mode, rank=rank, **job) as ps:
            return work(ps)

    with ThreadPoolExecutor(world_size) as threads:
        return list(threads.map(run, range(world_size)))


def start_script(source, servers=(), **options):
    environment = {**os.environ, "EMBERPS_SERVERS": ",".join(servers), "EMBERPS_JOB_ID": uuid.uuid4().hex}
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE, **options)


def run_script(source, servers=()):
    """The standard output of a program that must succeed."""
    process = start_script(source, servers)
    try:
        output = process.communicate(timeout=PATIENCE_S)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return output
