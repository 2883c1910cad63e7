"""Real servers on this machine, for trying things out and for tests."""

import atexit
import contextlib
import os
import subprocess
import sys
import threading

from emberps._client import open_clients
from emberps._errors import UnavailableError
from emberps._programs import explain_missing_library, program

# The job's one worker says where the servers are, and ends the job on a line or when this process is gone.
_PLACEHOLDER = ["/bin/sh", "-c", 'echo "$EMBERPS_SERVERS"; read -r line || true']


class LocalCluster:
    """Runs `ps_server` processes on free loopback ports, through `ps_ctl launch`. They never outlive this process.

    `data_dir` keeps the tables and checkpoints for a later cluster of the same size; without it they are temporary.
    `standbys` gives each shard that many more servers, which take over if its primary dies. It needs `etcd` on PATH.
    Other keywords are flags of `ps_server`, such as `cache_mb=256`.
    """

    def __init__(
        self,
        num_servers: int = 1,
        data_dir: str | os.PathLike[str] | None = None,
        standbys: int = 0,
        **server_flags: str | int | os.PathLike[str] | None,
    ) -> None:
        flags = {"num_servers": num_servers, "data_dir": data_dir, "standbys": standbys, **server_flags}
        launch = _Launch([f"--{name}={value}" for name, value in flags.items() if value is not None])
        # Not tied to this object's life, since clients know only the addresses.
        atexit.register(launch.stop)
        self._launch = launch
        self.servers: list[str] = list(launch.servers)

    def close(self) -> None:
        """Closes this process's clients of the cluster, then stops the servers."""
        atexit.unregister(self._launch.stop)
        self._launch.stop()

    def __enter__(self) -> "LocalCluster":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except UnavailableError:
            # It has been printed, and must not hide the exception that is on its way.
            if kind is None:
                raise


class _Launch:
    def __init__(self, flags: list[str]) -> None:
        self._owner = os.getpid()
        self._last_words = ""
        self.servers: list[str] = []
        # In a session of its own, so that Ctrl-C at a prompt or in a notebook leaves the servers running.
        self._process = subprocess.Popen(
            [str(program("ps_ctl")), "launch", *flags, "--", *_PLACEHOLDER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._relay = threading.Thread(target=self._relay_warnings, daemon=True)
        self._relay.start()
        assert self._process.stdout
        try:
            with self._process.stdout as output:
                line = output.readline().decode()
        except BaseException:
            self._process.terminate()
            self._wait()
            raise
        if not line:
            self._wait()
            raise self._failure()
        self.servers = line.strip().split(",")

    def stop(self) -> None:
        if os.getpid() != self._owner or not self.servers:
            return
        servers, self.servers = set(self.servers), []
        try:
            # Left open, they would spend their whole deadline on leaving servers that are gone.
            for client in open_clients():
                # With standbys, a client may have been given any of the servers.
                if servers.issuperset(client._servers.split(",")):
                    client._end(cleanly=self._process.poll() is None)
        finally:
            code = self._wait()
        if code != 0:
            raise self._failure()

    def _wait(self) -> int:
        assert self._process.stdin
        # Closing the pipe would not be enough, since forked children hold it open.
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(b"\n")
        code = self._process.wait()
        self._relay.join()
        return code

    def _failure(self) -> UnavailableError:
        cause = self._last_words.removeprefix("ps_ctl: ") or f"ps_ctl ended with code {self._process.returncode}"
        return UnavailableError(explain_missing_library(cause))

    def _relay_warnings(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                self._last_words = line.decode(errors="backslashreplace").rstrip()
                with contextlib.suppress(OSError, ValueError):
                    print(self._last_words, file=sys.stderr)
