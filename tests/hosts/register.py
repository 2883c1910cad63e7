"""A writer counts up in a row of every shard, and a reader fails if it ever sees less than was acknowledged."""

import itertools
import sys
import time
from pathlib import Path

import emberps
import numpy as np

# With this many, each shard has some.
IDS = np.arange(16)
# What the two share in a file: the last acknowledged count, and the reader's lookups with and without an answer.
ACKNOWLEDGED, ANSWERED, UNANSWERED = range(3)
PAUSE_S = 0.05


def write(folder, counts):
    with emberps.connect(job_id="register") as ps:
        table = ps.sparse_table("register", 1)
        for count in itertools.count(1):
            if (folder / "stop").exists():
                break
            table.assign(IDS, np.full((len(IDS), 1), count))
            counts[ACKNOWLEDGED] = count
            time.sleep(PAUSE_S)


def read(folder, counts):
    with emberps.connect(read_only=True) as ps:
        table = ps.sparse_table("register")
        while not (folder / "stop").exists():
            acknowledged = int(counts[ACKNOWLEDGED])
            try:
                seen = table.lookup(IDS, timeout=0.3).min()
            except (emberps.UnavailableError, TimeoutError):
                counts[UNANSWERED] += 1
            else:
                assert seen >= acknowledged, f"a lookup gave {seen} after {acknowledged} was acknowledged"
                counts[ANSWERED] += 1
            time.sleep(PAUSE_S)


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    {"write": write, "read": read}[sys.argv[1]](folder, np.memmap(folder / "register", np.int64, "r+"))
