"""A cluster under etcd loses nothing in any partition, trains on wherever it can, and heals by itself."""

import contextlib
import itertools
import os
import threading
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from etcd import ETCD
from network import Network
from register import ACKNOWLEDGED, ANSWERED, UNANSWERED
from replicated_training import READER, SHARDS, WRITER, ReplicatedTraining
from training import WORKERS

# By default a fault outlasts the 1.5 s after which a silent member is taken for dead. A worker's lease is 30 s.
FAULT_S = min(float(os.environ.get("EMBERPS_FAULT_SECONDS", 3)), 20)
CLIENTS = [*WORKERS, WRITER, READER]
EVERYONE = [*ReplicatedTraining.servers, *CLIENTS, *ETCD]


@dataclass
class Roles:
    """The hosts of one shard, as a fault begins."""

    primary: str
    standby: str

    def hosts(self, party):
        return {"primary": [self.primary], "standby": [self.standby], "workers": CLIENTS, "etcd": ETCD}[party]


def one_way(senders, receivers):
    return [(sender, receiver) for sender in senders for receiver in receivers if sender != receiver]


def both_ways(some, others):
    return one_way(some, others) + one_way(others, some)


def see_progress(training):
    # Steps alone could come from a queue. The writer counts only what is acknowledged.
    training.wait_for_steps(5)
    training.wait_for_register(ACKNOWLEDGED, 3)


def train_through(training, paths):
    training.network.cut(paths)
    time.sleep(FAULT_S)
    see_progress(training)
    training.wait_for_register(ANSWERED, 3)
    return training.network.mend()


def stall_through(training, paths):
    training.network.cut(paths)
    time.sleep(FAULT_S / 2)
    before = training.register[ACKNOWLEDGED]
    time.sleep(FAULT_S / 2)
    # One write may have been answered before the cut, and counted late.
    assert training.register[ACKNOWLEDGED] <= before + 1, "writes were acknowledged across the partition"
    return training.network.mend()


def cut_pair(first, second, direction, training, roles):
    # Only a member's silence starts a failover, so workers that cannot reach a healthy primary wait for it.
    endure = stall_through if {first, second} == {"primary", "workers"} else train_through
    lost = endure(training, direction(roles.hosts(first), roles.hosts(second)))
    if {first, second} == {"workers", "etcd"}:
        assert lost == 0, "only servers talk to etcd"
    elif {first, second} != {"standby", "workers"}:
        assert lost > 0


def pair(first, second, direction):
    arrow = "->" if direction is one_way else "<->"
    return f"{first} {arrow} {second}", partial(cut_pair, first, second, direction)


def depose_unawares(training, roles):
    """The primary cannot learn that it is deposed, and is the only member of its shard that the reader reaches."""
    paths = both_ways([roles.primary], [roles.standby, *ETCD]) + both_ways([READER], [roles.standby])
    training.network.cut(paths)
    time.sleep(FAULT_S)
    see_progress(training)
    # The old primary's rows are stale by now, so an answer would end the reader.
    training.wait_for_register(UNANSWERED, 3)
    assert training.network.mend() > 0


def isolate(party, training, roles):
    assert train_through(training, both_ways(roles.hosts(party), EVERYONE)) > 0


def isolate_both_members(training, roles):
    """Neither may go on alone without etcd."""
    members = [roles.primary, roles.standby]
    assert stall_through(training, both_ways(members, [*members, *ETCD])) > 0


def split_etcd(loser, training, roles):
    """One member is left with etcd's leader, which at first believes that it still leads. The other has the quorum."""
    minority = [*roles.hosts(loser), training.etcd.leader()]
    majority = [host for host in (roles.primary, roles.standby, *ETCD) if host not in minority]
    assert train_through(training, both_ways(minority, majority)) > 0


def vanish(party, training, roles):
    """No packet tells anyone that the machine is gone. Its disk returns at a new address."""
    (host,) = roles.hosts(party)
    training.network.drop_packets(host)
    process = training.processes.pop(host)
    process.kill()
    process.wait()
    time.sleep(FAULT_S)
    see_progress(training)
    training.start_server(host)


def stop_etcd(training, _):
    training.etcd.kill()
    time.sleep(FAULT_S)
    see_progress(training)
    training.wait_for_register(ANSWERED, 3)
    training.etcd.start()


PARTIES = ["primary", "standby", "workers", "etcd"]
PAIRS = [pair(*parties, one_way) for parties in itertools.permutations(PARTIES, 2)]
PAIRS += [pair(*parties, both_ways) for parties in itertools.combinations(PARTIES, 2)]
DEPOSED = ("primary <-> standby and etcd", depose_unawares)
PRIMARY_ALONE = ("primary <-> all", partial(isolate, "primary"))
STANDBY_ALONE = ("standby <-> all", partial(isolate, "standby"))
BOTH_ALONE = ("both members <-> each other and etcd", isolate_both_members)
SPLITS = [(f"etcd split, {party} in the minority", partial(split_etcd, party)) for party in PARTIES[:2]]
VANISHINGS = [(f"{party} vanishes", partial(vanish, party)) for party in PARTIES[:2]]
NO_ETCD = ("etcd stopped", stop_etcd)

# The faults of each shard. Shard 0 also has the job. The last failover shows that a restarted etcd is of use again.
FAULTS = {
    "async": [[*PAIRS, DEPOSED, STANDBY_ALONE, BOTH_ALONE, *SPLITS, *VANISHINGS, NO_ETCD], [PRIMARY_ALONE]],
    "sync": [
        [pair("primary", "standby", one_way), pair("primary", "workers", one_way), DEPOSED, PRIMARY_ALONE, NO_ETCD],
        [pair("standby", "primary", one_way), VANISHINGS[0]],
    ],
}


@contextlib.contextmanager
def timed_pauses(steps):
    """Yields an array that has, in the end, the most seconds that each worker went without a step."""
    longest, done = np.zeros(len(steps)), threading.Event()

    def watch():
        seen, since = np.array(steps), np.full(len(steps), time.monotonic())
        while not done.wait(0.02):
            now, latest = time.monotonic(), np.array(steps)
            np.maximum(longest, now - since, out=longest)
            since[latest != seen] = now
            seen = latest

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield longest
    finally:
        done.set()
        watcher.join()


@pytest.mark.parametrize("mode", FAULTS)
def test_partitions_lose_nothing(tmp_path, mode):
    with Network(tmp_path) as network:
        training = ReplicatedTraining(network, mode, pause_s=0.1)
        members = training.wait_until_whole()
        for shard, faults in enumerate(FAULTS[mode]):
            for name, fault in faults:
                print(f"shard {shard}, {name}: ", end="", flush=True)
                roles = Roles(*sorted(SHARDS[shard], key=lambda host: members[host]["role"] != "training"))
                term = members[roles.primary]["term"]
                # A process counts its full copies from its start.
                copies = {training.processes[host]: member["full_copies"] for host, member in members.items()}
                with timed_pauses(training.steps) as pauses:
                    fault(training, roles)
                    healed = time.monotonic()
                    members = training.wait_until_whole()
                    whole_s = time.monotonic() - healed
                    see_progress(training)
                    training.wait_for_register(ANSWERED, 1)
                terms = members[roles.primary]["term"] - term
                print(f"paused {pauses.max():.1f} s, {terms} new terms, whole {whole_s:.1f} s after its end")
                for host, member in members.items():
                    assert member["full_copies"] == copies.get(training.processes[host], 0), f"{host} copied anew"
        print(f"exact totals of {training.finish():,} pushed rows")
