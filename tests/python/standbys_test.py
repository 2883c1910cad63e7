import json
import subprocess

import emberps
import pytest

from support import PATIENCE_S, PS_CTL


def control(servers, *arguments):
    command = [PS_CTL, "--servers", ",".join(servers), "--json", *arguments]
    return json.loads(subprocess.check_output(command, timeout=PATIENCE_S))


def test_training_goes_on_through_a_handover():
    with emberps.LocalCluster(num_servers=2, standbys=1, cache_mb=32) as cluster:
        members = control(cluster.servers[-1:], "status")["servers"]
        assert sorted(member["address"] for member in members) == sorted(cluster.servers)
        assert [member["role"] for member in members] == ["training", "standby"] * 2
        assert all(member["in_sync"] for member in members)
        with emberps.connect(cluster.servers, mode="sync") as ps:
            table = ps.sparse_table("t", 1, optimizer=emberps.SGD(lr=1), initializer=emberps.Zeros())
            for shard in "01":
                table.push(range(8), [[1]] * 8)
                ps.step()
                control(cluster.servers, "handover", shard)
            assert table.pull(range(8)).tolist() == [[-2]] * 8


def test_a_cluster_closes_a_client_of_any_of_its_servers_and_keeps_the_rows(tmp_path):
    with emberps.LocalCluster(data_dir=tmp_path, standbys=1) as cluster:
        ps = emberps.connect(cluster.servers[1:], mode="geo")
        ps.sparse_table("t", 1).push([1], [[1]])
        ps.step()
    with emberps.LocalCluster(data_dir=tmp_path, standbys=1) as cluster:
        assert len(emberps.connect(cluster.servers).sparse_table("t")) == 1
    with pytest.raises(emberps.UnavailableError, match="has been used with --standbys 1"):
        emberps.LocalCluster(data_dir=tmp_path)
