"""Builds another commit beside the tree, in build/commits/SHA/."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from programs import ROOT

RELEASE = "3dc2fe42eaa5cb35c405f1adbf11adc8bf1cb2e1"
_GIT = ("git", "-C", ROOT)
# Those flags of cmake/toolchain.cmake that bear on a program's speed and on its bits.
_FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-ffp-contract=off", "-fno-math-errno")


def resolve(revision: str) -> str:
    """The full hash of a commit. Exits if this clone does not have it."""
    command = (*_GIT, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    found = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    # A revision such as ^HEAD is verified too, and is printed with its caret.
    if found.returncode != 0 or not found.stdout.strip().isalnum():
        sys.exit(f"dev: {revision!r} names no commit in {ROOT}. A shallow clone needs `git fetch --unshallow` first.")
    return found.stdout.strip()


def build(revision: str, *portable: str) -> Path:
    """Builds the commit's programs, and the named sources of portable/ against its library. Returns their folder."""
    commit = resolve(revision)
    root = ROOT / "build/commits" / commit
    try:
        if not root.exists():
            _export(commit, root)
        _run(root / "scripts/install_packages.sh", "build")
        _run(root / "scripts/build.sh", "ps_server", "ps_ctl", "ps_bench", "emberps_worker_shared")
        for name in portable:
            _compile(name, root)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"dev: cannot build commit {commit[:7]}: {error}")
    return root / "build/bin"


def _export(commit: str, root: Path) -> None:
    """`root` appears whole or not at all."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        _run(*_GIT, "archive", "--prefix=tree/", f"--output={scratch}/tree.tar", commit)
        _run("tar", "--extract", "--touch", f"--file={scratch}/tree.tar", f"--directory={scratch}")
        Path(scratch, "tree").rename(root)


def _compile(name: str, root: Path) -> None:
    source, library = ROOT / f"tools/ps_bench/portable/{name}.cc", root / "build/worker"
    abseil = subprocess.check_output(["pkg-config", "--cflags", "--libs", "absl_status", "absl_statusor"], text=True)
    # Without the new tags, LD_LIBRARY_PATH cannot put an installed library in the place of the commit's.
    linking = (f"-L{library}", "-lemberps_worker", f"-Wl,--disable-new-dtags,-rpath,{library}", *abseil.split())
    output = root / f"build/bin/ps_{name}"
    _run(os.environ.get("CXX", "c++"), *_FLAGS, f"-I{root}/worker/include", source, *linking, "-o", output)


def _run(*command: object) -> None:
    subprocess.run([*map(str, command)], stdout=sys.stderr, check=True)
