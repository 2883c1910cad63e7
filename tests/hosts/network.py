"""Hosts of the test's own: network namespaces on a bridge, with a DNS server."""

import contextlib
import itertools
import signal
import socket
import subprocess
import time

PATIENCE_S = 120
GATEWAY = "10.71.64.1"
IPV6_PREFIX = "fd71::"


def run(*command, **options):
    """The standard output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True, timeout=PATIENCE_S, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def wait_for(what, condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)
    return result


class Process(subprocess.Popen):
    """A program with its output in a file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("w") as output:
            super().__init__(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT, **options
            )

    def check_running(self):
        assert self.poll() is None, f"{self.log.name} ended with {self.returncode}:\n{self.log.read_text()[-4000:]}"

    def wait_for_output(self, text):
        wait_for(f"{text!r} in {self.log}", lambda: text in self.log.read_text() or self.check_running())

    def finish(self):
        """Its output, once it has ended well."""
        assert self.wait(PATIENCE_S) == 0, f"{self.log.name} failed:\n{self.log.read_text()[-4000:]}"
        return self.log.read_text()

    def stop(self):
        self.terminate()
        return self.finish()


class Network(contextlib.ExitStack):
    """The test itself is on the bridge too, and resolves the hosts' names. Leaving ends all that it started."""

    def __init__(self, folder):
        super().__init__()
        assert not run("ip", "route"), "this is a real network: run the test through scripts/isolated.sh"
        self.folder = folder
        self._numbers = itertools.count(2)
        self._addresses = {}
        self._holders = {}
        self._bridge = "hosts"
        # Without a hardware address of its own, a bridge takes that of a new host, and falls silent for the others.
        run("ip", "link", "add", self._bridge, "up", "address", "02:00:00:00:00:01", "type", "bridge")
        self.callback(run, "ip", "link", "delete", self._bridge)
        run("ip", "address", "add", f"{GATEWAY}/24", "dev", self._bridge)
        run("ip", "address", "add", f"{IPV6_PREFIX}{GATEWAY}/64", "dev", self._bridge, "nodad")

        (folder / "resolv.conf").write_text(f"nameserver {GATEWAY}\n")
        run("mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf")
        self.callback(run, "umount", "/etc/resolv.conf")
        self._names = folder / "names"
        self._names.touch()
        flags = ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/"]
        self._dns = self.start("dns", ["dnsmasq", *flags, "--log-queries", f"--addn-hosts={self._names}"])
        self._dns.wait_for_output(f"read {self._names}")

    def start(self, label, command, host=None, **options):
        enter = self._enter(host) if host else []
        process = Process([*enter, *command], self.folder / f"{label}.{next(self._numbers)}.log", **options)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def add_host(self, name):
        """Gives the name to a new host, at a new address."""
        holder = self.start("host", ["unshare", "--net", "sh", "-c", "echo made; exec sleep infinity"])
        holder.wait_for_output("made")
        number = next(self._numbers)
        self._holders[name] = holder
        self._addresses[name] = address = f"{GATEWAY[:-1]}{number}"
        link = self._link(name)
        run(
            "ip", "link", "add", link, "up", "master", self._bridge, "type", "veth", "peer", "eth0", "netns", holder.pid
        )
        # Without segmentation offload, a lost packet is one of 1,500 bytes at most, as on a wire.
        script = f"link set lo up\nlink set eth0 gso_max_segs 1 up\naddress add {address}/24 dev eth0\n"
        script += f"address add {self.ipv6_address(name)}/64 dev eth0 nodad\n"
        run(*self._enter(name), "ip", "-batch", "-", input=script)
        self._publish(name)

    def ipv6_address(self, host):
        """DNS has only the IPv4 one."""
        return IPV6_PREFIX + self._addresses[host]

    def remove_name(self, name):
        del self._addresses[name]
        self._publish(name)

    def lookups(self, name, client):
        """How often the host `client` has asked for the name."""
        return self._dns.log.read_text().count(f"query[A] {name} from {self._addresses[client]}\n")

    def drop_packets(self, host, percent=100):
        """Loses that share of the host's IP packets each way, without a word to their senders."""
        link = self._link(host)
        chance = f"numgen random mod 100 < {percent}" if percent < 100 else ""
        rules = "".join(f"{side} {link} ether type ip {chance} counter drop;" for side in ("iifname", "oifname"))
        run("nft", f"table bridge {link} {{ chain losses {{ type filter hook forward priority 0; {rules} }}; }}")

    def heal(self, host):
        """Returns how many packets were lost."""
        return self._delete_rules(self._link(host))

    def cut(self, paths):
        """Loses every IP packet from `sender` to `receiver`, for each such pair of hosts, all from the same moment."""
        pairs = ", ".join({f"{self._link(sender)} . {self._link(receiver)}" for sender, receiver in paths})
        rule = f"iifname . oifname {{ {pairs} }} ether type ip counter drop;"
        run("nft", f"table bridge cut {{ chain losses {{ type filter hook forward priority 0; {rule} }}; }}")

    def mend(self):
        """Ends the cut, and returns how many packets were lost."""
        return self._delete_rules("cut")

    @staticmethod
    def _delete_rules(table):
        words = run("nft", "list", "table", "bridge", table).split()
        run("nft", "delete", "table", "bridge", table)
        return sum(int(count) for word, count in itertools.pairwise(words) if word == "packets")

    def _link(self, host):
        return f"host{self._holders[host].pid}"

    def _enter(self, host):
        return ["nsenter", f"--net=/proc/{self._holders[host].pid}/ns/net"]

    def _publish(self, name):
        self._names.write_text("".join(f"{address} {host}\n" for host, address in self._addresses.items()))
        self._dns.send_signal(signal.SIGHUP)
        wait_for(f"DNS to follow {name}", lambda: self._resolve(name) == self._addresses.get(name))

    @staticmethod
    def _resolve(name):
        with contextlib.suppress(socket.gaierror):
            return socket.gethostbyname(name)
