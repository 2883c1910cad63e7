"""Trains a factorization machine for one epoch on Paddle's parameter server, async, with 2 servers and 2 trainers.

Run it with a Python that has paddle_requirements.txt. Prints one JSON object.
"""

import argparse
import json
import signal
import sys
import tempfile
from pathlib import Path

from click_log import PARTS
from paddle_cluster import TRAINER_PORTS, run_isolated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve(), help="a folder that click_log.py wrote")
    parser.add_argument("--dim", type=int, default=8, help="factors per id")
    parser.add_argument("--batch_size", type=int, default=256)
    parser.add_argument("--threads", type=int, default=1, help="training threads in a trainer")
    parser.add_argument("--lr", type=float, default=0.05, help="the learning rate of the weights")
    parser.add_argument("--factor_lr", type=float, default=0.02, help="that of the factors")
    arguments = parser.parse_args()
    if not (arguments.data / "paddle" / "test").exists():
        parser.error(f"click_log.py has not written {arguments.data}")
    for name in ("dim", "batch_size", "threads", "lr", "factor_lr"):
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name} must be above 0")
    if arguments.threads * len(TRAINER_PORTS) > PARTS:
        parser.error(f"each thread needs one of the {PARTS} training files")

    # An exception, so that the cluster and the folder are cleared away.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped by a signal"))
    role = [sys.executable, str(Path(__file__).resolve().with_name("paddle_fm.py"))]
    with tempfile.TemporaryDirectory(prefix="paddle_job-") as folder:
        if run_isolated(Path(folder), [*role, json.dumps(vars(arguments), default=str)]) != 0:
            sys.exit(1)
        print(Path(folder, "result.json").read_text())


if __name__ == "__main__":
    main()
