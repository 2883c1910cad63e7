import os

import emberps
import pytest

from support import table_names

# The models are tiny, and idle OpenMP threads would take the servers' cores.
os.environ["OMP_NUM_THREADS"] = "1"
# Debian 13's PyTorch is built without libuv, which its TCP store uses by default.
os.environ["USE_LIBUV"] = "0"

# These need more than Debian's PyTorch, so they run only when named, as by `./dev check pytorch`.
collect_ignore = ["current", "torchrec"]


@pytest.fixture(scope="session")
def shared_cluster():
    with emberps.LocalCluster(num_servers=2, cache_mb=64) as cluster:
        yield cluster


@pytest.fixture
def servers(shared_cluster):
    """Servers with no tables. Starting them anew for each test would be slower."""
    yield shared_cluster.servers
    with emberps.connect(shared_cluster.servers, job_id="tidy") as ps:
        for name in table_names(shared_cluster.servers):
            ps.drop(name)


@pytest.fixture
def ps(servers):
    with emberps.connect(servers, mode="sync") as client:
        yield client
