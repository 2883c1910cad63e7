"""Usage: exchange_data.py PS_SERVER PS_SERVER

Two builds of the server take turns on one data directory, and each must find exactly what the other left.
"""

import contextlib
import itertools
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import emberps
import numpy as np

ROWS, DIM = 400_000, 16
# Each build meets both a clean stop and a kill of the other.
ENDINGS = [signal.SIGTERM, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL] * 2


@contextlib.contextmanager
def serving(program, folder, ending):
    """The table is many times the cache, so RocksDB ingests and merges files in every turn."""
    flags = ["--data_dir", folder, "--listen", "127.0.0.1:0", "--cache_mb", "8", "--journal_mb", "16"]
    with subprocess.Popen([program, *flags], stdout=subprocess.PIPE, text=True) as server:
        try:
            with emberps.connect(server.stdout.readline().split()[-1], mode="sync") as ps:
                yield ps, rocksdb_of(server.pid)
        finally:
            server.send_signal(ending)
            server.wait(timeout=120)
    assert server.returncode == (0 if ending == signal.SIGTERM else -ending)


def rocksdb_of(pid):
    return re.search(r"librocksdb\S*\.so\.(\S+)", Path(f"/proc/{pid}/maps").read_text())[1]


def check(table, model):
    assert len(table) == np.count_nonzero(model[:, 0])
    assert np.array_equal(table.lookup(np.arange(ROWS)), model)
    for batch in table.batches():
        assert np.array_equal(batch.rows, model[batch.ids])


def change(ps, table, model, random, turn):
    for _ in range(20):
        ids = random.choice(ROWS, 20_000, replace=False)
        steps = random.integers(1, 9, (len(ids), DIM)).astype(np.float32)
        table.push(ids, -steps)
        ps.step()
        model[ids] += steps
    removed = random.choice(ROWS, 10_000, replace=False)
    table.remove(removed)
    model[removed] = 0
    # A dropped table leaves a range deletion in the files.
    ps.sparse_table(f"scratch-{turn}", dim=DIM).assign(np.arange(50_000), np.ones((50_000, DIM)))
    if turn > 0:
        ps.drop(f"scratch-{turn - 1}")


def main(programs):
    random = np.random.default_rng(1)
    model = np.zeros((ROWS, DIM), np.float32)
    versions = set()
    with tempfile.TemporaryDirectory() as folder:
        for turn, (program, ending) in enumerate(zip(itertools.cycle(programs), [*ENDINGS, signal.SIGTERM])):
            with serving(program, folder, ending) as (ps, version):
                versions.add(version)
                table = ps.sparse_table("users", DIM, emberps.SGD(lr=1), emberps.Zeros())
                check(table, model)
                # Only at the end, since a restore replaces the files that the other build left.
                if turn == len(ENDINGS):
                    ps.restore(f"turn-{turn - 1}")
                    check(ps.sparse_table("users"), model)
                change(ps, table, model, random, turn)
                ps.save(f"turn-{turn}", keep=1)
            print(f"RocksDB {version} found every row, and ended by {ending.name}")
    assert len(versions) == 2


if __name__ == "__main__":
    main(sys.argv[1:])
