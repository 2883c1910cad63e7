"""Usage: paddle_cluster.py FOLDER COMMAND...

Runs COMMAND as 2 Paddle servers and 2 trainers, with their logs in FOLDER. It must be the first process of new network,
host-name and process namespaces, as `run_isolated` makes it, so that whatever it starts ends with it.
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

SERVER_PORTS = (7001, 7002)
TRAINER_PORTS = (7011, 7012)
TIMEOUT_S = 1800


def require_only_loopback() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Paddle listens on the host's own address, so it runs only where there is nothing but loopback")


def run_isolated(folder: Path, command: list[str]) -> int:
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["setpriv", "--pdeathsig", "KILL", "unshare", *as_root, "--net", "--uts", "--pid", "--kill-child"]
    inside = [sys.executable, __file__, str(folder), *command]
    return subprocess.run([*unshare, *inside], timeout=TIMEOUT_S + 10, check=False).returncode


def start(folder: Path, command: list[str], role: str, rank: int, port: int) -> subprocess.Popen[bytes]:
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | {
        "TRAINING_ROLE": role,
        "POD_IP": "127.0.0.1",
        "PADDLE_PORT": str(port),
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_TRAINERS_NUM": str(len(TRAINER_PORTS)),
        "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(f"127.0.0.1:{port}" for port in SERVER_PORTS),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(f"127.0.0.1:{port}" for port in TRAINER_PORTS),
        # Barriers among the trainers, who meet through files.
        "PADDLE_WITH_GLOO": "1",
        "PADDLE_GLOO_RENDEZVOUS": "2",
        "PADDLE_GLOO_FS_PATH": str(folder / "gloo"),
        "OMP_NUM_THREADS": "1",
    }
    with (folder / f"{port}.log").open("wb") as log:
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)


def main() -> None:
    require_only_loopback()
    if os.getpid() != 1 or len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, command = Path(sys.argv[1]), sys.argv[2:]
    # Paddle finds its own address by the host's name.
    socket.sethostname("localhost")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True, timeout=10)
    processes = {
        port: start(folder, command, role, rank, port)
        for role, ports in (("PSERVER", SERVER_PORTS), ("TRAINER", TRAINER_PORTS))
        for rank, port in enumerate(ports)
    }
    deadline = time.monotonic() + TIMEOUT_S
    while any(processes[port].returncode != 0 for port in TRAINER_PORTS):
        time.sleep(0.2)
        for port, process in processes.items():
            if process.poll():
                last_words = (folder / f"{port}.log").read_text(errors="replace")[-5000:]
                sys.exit(f"{last_words}\nthe Paddle process of port {port} ended with {process.returncode}")
        if time.monotonic() > deadline:
            sys.exit(f"Paddle has not finished in {TIMEOUT_S} s")


if __name__ == "__main__":
    main()
