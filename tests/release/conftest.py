"""`./dev check release`: what was written against the last release, or stored by it, works with the tree."""

import subprocess
from pathlib import Path

import commits
import pytest
from programs import ROOT

from installation import BUILD_TIMEOUT_S, Installation
from processes import Processes


@pytest.fixture(scope="session")
def release_source(pytestconfig):
    """The release's files, with its build in build/."""
    # The first build takes minutes, so its progress is shown.
    with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        source = commits.build(commits.RELEASE, "exact_sums", "sync_step").parents[1]
        subprocess.run([source / "scripts/build.sh", "ps_train"], check=True, timeout=BUILD_TIMEOUT_S)
    return source


@pytest.fixture(scope="session")
def release_bin(release_source):
    """The release's programs, and those of tools/ps_bench/portable/ on its library."""
    return release_source / "build/bin"


@pytest.fixture(scope="session")
def installed_release(release_source, tmp_path_factory):
    return Installation(release_source, tmp_path_factory.mktemp("release") / "prefix")


@pytest.fixture(scope="session")
def installed_tree(tmp_path_factory):
    return Installation(ROOT, tmp_path_factory.mktemp("tree") / "prefix")


@pytest.fixture(scope="session")
def built_on_release(installed_release):
    """The folder of the programs of cpp/, built against the release."""
    return installed_release.build(Path(__file__).with_name("cpp"))


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes
