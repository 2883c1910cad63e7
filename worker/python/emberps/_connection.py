"""What a client shares with its tables and trainers: the native worker, and the choice of a handle for each call."""

import contextlib
import os
import threading
from collections.abc import Iterator

from emberps import _native
from emberps._errors import FailedPreconditionError


class Handle:
    """A native training handle that may be closed more than once."""

    def __init__(self, native: _native.Trainer) -> None:
        self.native = native
        self._closed = False

    def close(self) -> None:
        if not self._closed:
            self.native.close()
            self._closed = True


class Connection:
    """A client's native worker and its training handles. Any thread may use it.

    In sync and half_async, a step waits for every open handle. So the implicit handle, which all threads share unless
    they have bound their own, is open only from a push to the next step, and each pull opens one for itself.
    """

    def __init__(self, worker: _native.Worker) -> None:
        self._per_thread = threading.local()
        self.worker = worker
        self._owner_pid = os.getpid()
        self._lock = threading.RLock()
        self._implicit: Handle | None = None  # Changed only under _lock.

    def open_handles(self, count: int | None) -> list[Handle]:
        if self._implicit:
            raise FailedPreconditionError("call step() before trainers(): their steps would wait for earlier pushes")
        return [Handle(native) for native in self.worker.trainers(count)]

    def bind_thread(self, handle: Handle) -> None:
        """Makes the calling thread push and step through `handle`, until `unbind_thread`."""
        if getattr(self._per_thread, "handle", None):
            raise FailedPreconditionError("this thread is already inside a trainer's `with` block")
        self._per_thread.handle = handle

    def unbind_thread(self) -> None:
        self._per_thread.handle = None

    @contextlib.contextmanager
    def for_pull(self) -> Iterator[_native.Trainer]:
        with contextlib.closing(self._open_handle()) as handle:
            yield handle.native

    @contextlib.contextmanager
    def for_push(self, *, ends_step: bool = False) -> Iterator[_native.Trainer]:
        """Yields the thread's bound handle, or else the implicit one, which is closed if the block ends the step."""
        # The lock may have been held at a fork, so a child skips it. The native module then refuses the child's call.
        bound = getattr(self._per_thread, "handle", None) if os.getpid() == self._owner_pid else self._open_handle()
        if bound:
            yield bound.native
            return
        with self._lock:
            handle = self._implicit or self._open_handle()
            try:
                yield handle.native
                self._implicit = None if ends_step else handle
            finally:
                if self._implicit is not handle:
                    handle.close()

    def _open_handle(self) -> Handle:
        return Handle(self.worker.trainers(1)[0])
