"""The release's data directories and workers, in a cluster of the tree's servers under etcd."""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from programs import BIN

from processes import MODES, SHARDS, TIMEOUT_S, control, listed


def run_worker(release_bin, servers, mode):
    job = {"EMBERPS_SERVERS": listed(servers), "EMBERPS_MODE": mode, "EMBERPS_JOB_ID": uuid.uuid4().hex}
    command = [release_bin / "ps_exact_sums"]
    return subprocess.run(command, env=os.environ | job, stderr=subprocess.PIPE, text=True, timeout=TIMEOUT_S)


def train(release_bin, servers, mode):
    worker = run_worker(release_bin, servers, mode)
    assert worker.returncode == 0, f"the release's worker has failed in {mode}:\n{worker.stderr}"


def weights(programs, servers):
    """Every weight of ps_exact_sums' two tables, as lines of text."""
    with tempfile.TemporaryDirectory() as folder:
        control(programs, servers, "export", "sparse", f"{folder}/rows.txt")
        rows = sorted(Path(folder, "rows.txt").read_text().splitlines())
    return [*rows, *control(programs, servers, "get", "dense").split()]


def primaries_and_standbys(members):
    """Each in shard order, once every shard has both. `members` has one per shard, and then another per shard."""
    shards = json.loads(control(BIN, members, "wait", "--json", "--copies=2"))["shards"]
    leading = {shard["primary"] for shard in shards}
    pairs = [sorted(members[shard :: len(SHARDS)], key=lambda each: each.address not in leading) for shard in SHARDS]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def move_and_fail_over(release_bin, processes, flags):
    """Returns the members that survive."""
    released = processes.start_servers(release_bin, "released")
    train(release_bin, released, "async")
    trained = weights(release_bin, released)
    # Shard 0 writes its rows back, and shard 1 leaves them in its journal.
    released[0].stop()
    released[1].kill()

    empty = processes.start_servers(BIN, "empty", *flags)
    control(BIN, empty, "wait")
    members = [*empty, *processes.start_servers(BIN, "released", *flags)]
    primaries, standbys = primaries_and_standbys(members)
    assert weights(BIN, members) == trained, "the rows have changed in the move under etcd"

    for primary in primaries:
        primary.kill()
        shutil.rmtree(primary.data)
    control(BIN, standbys, "wait")
    assert weights(BIN, standbys) == trained, "the rows have changed in the failover"
    return standbys


def tables_and_sequences(members, primaries):
    status = json.loads(control(BIN, members, "status", "--json"))
    sequences = {server["address"]: server.get("sequence") for server in status["servers"]}
    return status["tables"], [sequences[primary.address] for primary in primaries]


def check_standbys_refuse(release_bin, members, mode):
    """Gives the worker every list of servers that has a standby in it."""
    primaries, standbys = primaries_and_standbys(members)
    for servers in itertools.product(*zip(primaries, standbys, strict=True)):
        # A primary that is in the list may journal that the worker has connected.
        unlisted = [primary for primary in primaries if primary not in servers]
        if not unlisted:
            continue
        before = tables_and_sequences(members, unlisted)
        worker = run_worker(release_bin, servers, mode)
        assert worker.returncode != 0
        assert any(f"{each.address}: it is a standby" in worker.stderr for each in standbys), worker.stderr
        assert tables_and_sequences(members, unlisted) == before


def test_rows_outlive_a_move_and_a_failover_and_workers_train_on_primaries_only(release_bin, processes):
    flags = (f"--etcd={processes.start_etcd()}", "--cluster=moved")
    survivors = move_and_fail_over(release_bin, processes, flags)
    members = [*survivors, *processes.start_servers(BIN, "replacement", *flags)]
    for mode in MODES:
        for table in ("sparse", "dense"):
            control(BIN, members, "drop", table)
        check_standbys_refuse(release_bin, members, mode)
        train(release_bin, primaries_and_standbys(members)[0], mode)
