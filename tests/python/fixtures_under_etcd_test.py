"""A data directory of every format version moves under etcd, and its rows then outlive it."""

import json
import shutil
import subprocess

import pytest

from fixtures_test import FIXTURES, contents_and_next, server
from support import PATIENCE_S, PS_CTL, reserved_port


@pytest.fixture
def etcd(tmp_path):
    """The endpoint of an etcd of one member. Servers wait for it by themselves."""
    with reserved_port() as client_port, reserved_port() as peer_port:
        client, peer = (f"http://127.0.0.1:{port}" for port in (client_port, peer_port))
        command = ["etcd", f"--data-dir={tmp_path / 'etcd'}", "--heartbeat-interval=20", "--election-timeout=100"]
        command += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
        command += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
        with subprocess.Popen([*command, f"--initial-cluster=default={peer}"]) as process:
            try:
                yield f"127.0.0.1:{client_port}"
            finally:
                process.kill()


def wait_for_primary(address, copies):
    """The primary's address, once the shard has so many members in sync."""
    command = [PS_CTL, "--servers", address, "wait", "--json", f"--copies={copies}", f"--timeout={PATIENCE_S // 2}"]
    return json.loads(subprocess.check_output(command, timeout=PATIENCE_S))["shards"][0]["primary"]


@pytest.mark.parametrize("archive", FIXTURES, ids=lambda path: path.name)
def test_a_stored_format_moves_under_etcd_and_survives_its_server(archive, etcd, tmp_path):
    fixture = tmp_path / "fixture"
    shutil.unpack_archive(archive, fixture)
    expected = json.loads((fixture / "expected.json").read_text())["data"]
    flags = ("--etcd", etcd, "--cluster", "moved", "--shard", "0/1", "--checkpoint_dir", fixture / "checkpoints")
    with server(tmp_path / "empty", *flags) as newcomer:
        # The empty member is already the primary when the one with the data arrives.
        assert wait_for_primary(newcomer, copies=1) == newcomer
        with server(fixture / "data", *flags):
            wait_for_primary(newcomer, copies=2)
        shutil.rmtree(fixture / "data")
        assert contents_and_next(newcomer, list(expected[0]["sparse"])) == expected
