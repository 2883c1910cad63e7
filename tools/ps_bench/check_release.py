"""`./dev check release`: the tree's and the release's worker libraries, each on the servers of both; then etcd."""

import itertools
import os
import subprocess
import sys

import commits
import release_under_etcd
from alternation import run_once
from programs import BIN, portable_job

MODES = ("sync", "half_async", "async", "geo")
TIMEOUT_S = 300


def main() -> None:
    sides = {"the release": commits.build(commits.RELEASE, "exact_sums", "sync_step"), "the tree": BIN}
    checksums = set()
    for workers, servers in itertools.product(sides, repeat=2):
        print(f"Workers of {workers} on servers of {servers}:", flush=True)
        for mode in MODES:
            command = [*map(str, portable_job("exact_sums", sides[servers], sides[workers]))]
            subprocess.run(command, env={**os.environ, "EMBERPS_MODE": mode}, check=True, timeout=TIMEOUT_S)
            print(f"  {mode} gives exact sums", flush=True)
        checksum = run_once(*portable_job("sync_step", sides[servers], sides[workers]), 10)["checksum"]
        print(f"  sync with Adagrad and Adam gives the checksum {checksum}", flush=True)
        checksums.add(checksum)
    if len(checksums) > 1:
        sys.exit("dev: the checksums differ, so sync does not give the same bits as the release")
    release_under_etcd.check(sides["the release"], MODES)


if __name__ == "__main__":
    try:
        main()
    except subprocess.SubprocessError as error:
        sys.exit(f"dev: {error}")
