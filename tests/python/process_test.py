"""How the package lives in a process: signals, forks, exits and neighbours."""

import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import emberps
import pytest

from support import PATIENCE_S, ROOT, run_script, start_script


@pytest.mark.parametrize("wait", ["ps.barrier()", "ps.step()"])
def test_ctrl_c_interrupts_a_wait(servers, wait):
    source = f"""
        import emberps, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ps = emberps.connect(mode="sync", rank=0, world_size=2)
        try:
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
            ps.abandon()
    """
    with start_script(source, servers, stderr=subprocess.PIPE) as process:
        assert any("is waiting for" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE_S)[0] == "interrupted\n"


def test_a_signal_handler_cannot_reenter_the_call_that_it_interrupts(servers):
    source = """
        import emberps, signal
        ps = emberps.connect(rank=0, world_size=2)
        def flush_until_it_interrupts(*_):
            ps.flush()
            signal.setitimer(signal.ITIMER_REAL, 0.2)
        signal.signal(signal.SIGALRM, flush_until_it_interrupts)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            ps.barrier()
        except emberps.FailedPreconditionError as error:
            print(error)
            ps.abandon()
    """
    assert "signal handler" in run_script(source, servers)


def test_a_deadline_is_a_timeout_error():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(TimeoutError) as raised:
        emberps.connect(f"127.0.0.1:{silent.getsockname()[1]}", rpc_deadline=200, rpc_retry_times=0)
    assert isinstance(raised.value, emberps.Error)


def test_a_forked_child_raises_and_disturbs_nothing():
    source = """
        import emberps, os, sys
        with emberps.LocalCluster() as cluster, emberps.connect(cluster.servers, mode="sync") as ps:
            table = ps.sparse_table("t", 1)
            table.push([1], [[1]])
            table.warm([1])
            if os.fork() == 0:
                uses = (lambda: table.pull([1]), lambda: table.warm([1]), ps.step)
                for call in (*uses, lambda: emberps.connect(cluster.servers)):
                    try:
                        call()
                    except emberps.FailedPreconditionError as error:
                        print("forked" in str(error))
                sys.exit()
            print(os.wait()[1])
            ps.step()
            print(len(table))
    """
    assert run_script(source).split() == ["True", "True", "True", "True", "0", "1"]


def test_the_end_of_a_program_flushes(servers):
    source = """
        import emberps, threading
        ps = emberps.connect(mode="geo")
        table = ps.sparse_table("t", 1)
        table.push([1], [[1]])
        ps.step()
        reader = emberps.connect(read_only=True).sparse_table("t")
        threading.Thread(target=lambda: [reader.lookup([1]) for _ in range(10**6)], daemon=True).start()
    """
    run_script(source, servers)
    with emberps.connect(servers, read_only=True) as reader:
        assert len(reader.sparse_table("t")) == 1


def test_an_exception_abandons_the_client(servers):
    with pytest.raises(ZeroDivisionError), emberps.connect(servers, mode="geo", job_id="failing") as ps:
        ps.sparse_table("t", 1).push([1], [[1]])
        ps.step()
        raise ZeroDivisionError
    with emberps.connect(servers, read_only=True) as reader:
        assert len(reader.sparse_table("t")) == 0


def test_a_cluster_closes_its_clients_first(tmp_path):
    with emberps.LocalCluster(data_dir=tmp_path) as cluster:
        ps = emberps.connect(cluster.servers, mode="geo")
        ps.sparse_table("t", 1).push([1], [[1]])
        ps.step()
    with emberps.LocalCluster(data_dir=tmp_path) as cluster:
        assert len(emberps.connect(cluster.servers).sparse_table("t")) == 1


def test_a_cluster_ends_with_a_killed_program():
    source = "import emberps; print(emberps.LocalCluster().servers[0], flush=True); input()"
    with start_script(source, stdin=subprocess.PIPE) as process:
        host, port = process.stdout.readline().split(":")
        socket.create_connection((host, int(port))).close()
        process.kill()
        process.wait()
    deadline = time.monotonic() + PATIENCE_S
    with pytest.raises(ConnectionError):
        while time.monotonic() < deadline:
            socket.create_connection((host, int(port))).close()
            time.sleep(0.05)


def test_a_cluster_that_cannot_start_says_why():
    with pytest.raises(emberps.UnavailableError, match="durability"):
        emberps.LocalCluster(durability="sometimes")


def test_a_missing_library_comes_with_its_remedy(tmp_path):
    ignored = shutil.ignore_patterns("bin")
    package = shutil.copytree(Path(emberps.__file__).parent, tmp_path / "emberps", ignore=ignored)
    (module,) = package.glob("_native.*.so")
    module.write_bytes(module.read_bytes().replace(b"libxxhash.so", b"libabsent.so"))
    with start_script("import emberps", cwd=tmp_path, stderr=subprocess.PIPE) as process:
        message = process.communicate(timeout=PATIENCE_S)[1].splitlines()[-1]
    assert "libabsent.so" in message
    assert "apt-get install" in message


def test_it_loads_no_shared_grpc_for_another_to_clash_with():
    maps = run_script("import emberps; print(open('/proc/self/maps').read())")
    assert "emberps/_native" in maps
    assert "/libgrpc" not in maps


@pytest.mark.parametrize("imports", ["emberps, torch, grpc", "grpc, torch, emberps"])
def test_torch_and_grpcio_work_in_the_same_process(servers, imports):
    source = f"""
        import {imports}
        import os
        with emberps.connect() as ps, grpc.insecure_channel(os.environ["EMBERPS_SERVERS"].split(",")[0]) as channel:
            assert channel.unary_unary("/emberps.v1.ParameterServer/Status")(b"", timeout=60)
            print(list(torch.from_numpy(ps.sparse_table("t", 3).pull([1, 2])).square().shape))
    """
    assert run_script(source, servers) == "[2, 3]\n"


def test_the_quickstart_learns():
    words = run_script((ROOT / "examples/quickstart.py").read_text()).split()
    assert float(words[1]) < 0.1
    assert words[3] == "1000"
