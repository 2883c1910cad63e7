"""The programs that the package carries, and the advice for an installation that lacks a system library."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def program(name: str) -> Path:
    return Path(__file__).parent / "bin" / name


def explain_missing_library(message: str) -> str:
    """Adds the remedy if `message` is the dynamic loader's. Only a package built from source can meet it."""
    if "cannot open shared object file" not in message:
        return message
    lines = (Path(__file__).parent / "packages.txt").read_text().splitlines()
    libraries = " ".join(line.split()[1] for line in lines if line.startswith("build ") and line.endswith("-dev"))
    return (
        f"Ember lacks a system library ({message}). Install a wheel of `./dev package`, which needs none. Or, on the "
        f"Debian release that built this package, run: sudo apt-get install {libraries}"
    )


def ps_ctl() -> NoReturn:
    _become("ps_ctl")


def ps_server() -> NoReturn:
    _become("ps_server")


def ps_train() -> NoReturn:
    _become("ps_train")


def _become(name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program(name), [name, *sys.argv[1:]])
