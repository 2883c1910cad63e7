"""The tree's and the release's worker libraries, each on the servers of both."""

import itertools
import json

import pytest
from programs import BIN, portable_job

from processes import MODES, output_of

VERSIONS = ("release", "tree")


@pytest.fixture
def run_job(release_bin):
    programs = {"release": release_bin, "tree": BIN}

    def run(name, workers, servers, *arguments, **variables):
        return output_of(*portable_job(name, programs[servers], programs[workers]), *arguments, **variables)

    return run


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("servers", VERSIONS, ids="{} servers".format)
@pytest.mark.parametrize("workers", VERSIONS, ids="{} workers".format)
def test_sums_are_exact(run_job, workers, servers, mode):
    run_job("exact_sums", workers, servers, EMBERPS_MODE=mode)


def test_sync_with_adagrad_and_adam_gives_the_releases_bits(run_job):
    pairs = itertools.product(VERSIONS, repeat=2)
    checksums = {pair: json.loads(run_job("sync_step", *pair, 10))["checksum"] for pair in pairs}
    assert checksums == dict.fromkeys(checksums, checksums["release", "release"])
