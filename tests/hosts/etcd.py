"""An etcd of three members, each on a host of its own."""

import contextlib
import http.client

from network import wait_for

ETCD = [f"etcd-{member}.test" for member in range(3)]
CLIENT_PORT = 2379
PEER_PORT = 2380
ENDPOINTS = ",".join(f"{host}:{CLIENT_PORT}" for host in ETCD)


def page(host, path):
    """Empty if the member does not answer."""
    connection = http.client.HTTPConnection(host, CLIENT_PORT, timeout=2)
    with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
        connection.request("GET", path)
        return connection.getresponse().read().decode()
    return ""


class Etcd:
    def __init__(self, network):
        self._network = network
        for host in ETCD:
            network.add_host(host)
        self.start()

    def start(self):
        """With the disks that the members had, and etcd's default timeouts."""
        self._processes = [self._network.start(host, self._command(host), host) for host in ETCD]
        self.wait_until_healthy()

    def kill(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def wait_until_healthy(self):
        def healthy():
            for process in self._processes:
                process.check_running()
            return all('"health":"true"' in page(host, "/health") for host in ETCD)

        wait_for("etcd to be healthy", healthy)

    def leader(self):
        def leaders():
            return [host for host in ETCD if "\netcd_server_is_leader 1\n" in page(host, "/metrics")]

        return wait_for("a leader of etcd", leaders)[0]

    def _command(self, host):
        return [
            "etcd",
            f"--name={host}",
            f"--data-dir={self._network.folder / host}",
            f"--listen-client-urls=http://0.0.0.0:{CLIENT_PORT}",
            f"--advertise-client-urls=http://{host}:{CLIENT_PORT}",
            f"--listen-peer-urls=http://0.0.0.0:{PEER_PORT}",
            f"--initial-advertise-peer-urls=http://{host}:{PEER_PORT}",
            "--initial-cluster=" + ",".join(f"{peer}=http://{peer}:{PEER_PORT}" for peer in ETCD),
            "--pre-vote=true",
        ]
