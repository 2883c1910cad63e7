"""A worker that adds 1 to random rows until it is told to stop, so that every row's total is known."""

import itertools
import sys
import time
from pathlib import Path

import emberps
import numpy as np

ROWS = 200_000
DIM = 16
BATCH = 256


def batch(rank, step):
    return np.random.default_rng([rank, step]).integers(ROWS, size=BATCH)


def main(folder, pause_s, unpaced_steps):
    with emberps.connect() as ps:
        table = ps.sparse_table("counts", DIM, emberps.SGD(lr=1), emberps.Zeros())
        steps = np.memmap(folder / "steps", np.int64, "r+")
        gradients = np.full((BATCH, DIM), -1, np.float32)
        for step in itertools.count():
            stop = (folder / "stop").exists()
            # Sync workers stop together, or the last steps would be divided by fewer of them.
            if step % 10 == 0 and (ps.sum([stop])[0] if ps.mode == "sync" else stop):
                break
            ids = batch(ps.rank, step)
            table.pull(ids)
            table.push(ids, gradients)
            ps.step()
            steps[ps.rank] = step + 1
            time.sleep(pause_s if step >= unpaced_steps else 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
