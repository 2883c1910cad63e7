"""The programs that the package carries, and the system libraries that they and the native module need."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

# Debian 12's packages. tests/packaging/check_python.sh compares them with what is linked.
_LIBRARIES = (
    "libabsl20220623 libc-ares2 libcsv3 libgoogle-glog0v6 libgrpc++1.51 libgrpc29 libhwy1 "
    "libprometheus-cpp-core1.0 libprotobuf32 libre2-9 librocksdb7.8 libssl3 libxxhash0 zlib1g"
)


def program(name: str) -> Path:
    return Path(__file__).parent / "bin" / name


def explain_missing_library(message: str) -> str:
    """Adds the remedy if `message` is the dynamic loader's."""
    if "cannot open shared object file" not in message:
        return message
    return f"Ember lacks a system library ({message}). On Debian 12, run: sudo apt-get install {_LIBRARIES}"


def ps_ctl() -> NoReturn:
    _become("ps_ctl")


def ps_server() -> NoReturn:
    _become("ps_server")


def _become(name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program(name), [name, *sys.argv[1:]])
