"""Training handles: those that threads ask for, and the one that a client makes for calls that name none."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from emberps import _native
from emberps._errors import FailedPreconditionError, InvalidArgumentError
from emberps._tables import DenseTable, SparseTable, as_read
from emberps._types import Floats


class Trainer:
    """One training thread's handle. In sync and half_async a step waits for every handle that has not left.

    Inside `with trainer:` the thread's `table.push` and `ps.step` use it, and it leaves at the end.
    """

    def __init__(self, handles: Handles, native: _native.Trainer, index: int) -> None:
        self._handles = handles
        self._trainer = native
        self._closed = False
        self.index: int = index

    @overload
    def pull(self, table: SparseTable, ids: ArrayLike) -> Floats: ...
    @overload
    def pull(self, table: DenseTable) -> Floats: ...
    def pull(self, table: SparseTable | DenseTable, ids: ArrayLike | None = None) -> Floats:
        """As `table.pull`."""
        if isinstance(table, SparseTable) and ids is not None:
            return self._pull_many([(table, ids)])[0]
        if not isinstance(table, DenseTable) or ids is not None:
            raise InvalidArgumentError("pull takes a sparse table and ids, or a dense table alone")
        values = np.empty(table.shape, np.float32)
        self._trainer.pull_dense(table._table, values)
        return values

    @overload
    def push(
        self,
        table: SparseTable,
        ids: ArrayLike,
        gradients: ArrayLike,
        /,
        *,
        occurrences: ArrayLike | None = ...,
        shows: ArrayLike | None = ...,
        clicks: ArrayLike | None = ...,
    ) -> None: ...
    @overload
    def push(self, table: DenseTable, gradients: ArrayLike, /) -> None: ...
    def push(
        self,
        table: SparseTable | DenseTable,
        /,
        *arrays: ArrayLike,
        occurrences: ArrayLike | None = None,
        shows: ArrayLike | None = None,
        clicks: ArrayLike | None = None,
    ) -> None:
        """As `table.push`."""
        counts = {"occurrences": occurrences, "shows": shows, "clicks": clicks}
        if isinstance(table, SparseTable) and len(arrays) == 2:
            self._trainer.push(table._table, *table._with_rows(arrays[0], arrays[1], "gradients", **counts))
        elif isinstance(table, DenseTable) and len(arrays) == 1 and all(each is None for each in counts.values()):
            self._trainer.push_dense(table._table, table._shaped(arrays[0], "gradients"))
        else:
            raise InvalidArgumentError("push takes a sparse table, ids and gradients, or a dense table and gradients")

    def step(self) -> None:
        """Hands the batch over, even an empty one. What it waits for depends on the mode."""
        self._trainer.step()

    def close(self) -> None:
        """Leaves: the others no longer wait for this handle, and pushes that it has not stepped are dropped."""
        if not self._closed:
            self._trainer.close()
            self._closed = True

    def __enter__(self) -> Trainer:
        if getattr(self._handles.of_thread, "trainer", None):
            raise FailedPreconditionError("this thread is already inside a trainer's `with` block")
        self._handles.of_thread.trainer = self
        return self

    def __exit__(self, *_: object) -> None:
        self._handles.of_thread.trainer = None
        self.close()

    def _pull_many(self, reads: Iterable[tuple[SparseTable, ArrayLike]]) -> list[Floats]:
        parts = [table._read(ids) for table, ids in map(as_read, reads)]
        self._trainer.pull(parts)
        return [rows for _, _, rows in parts]


class Handles:
    """Finds the handle for a call that names none: that of the thread's `with` block, or else an implicit one.

    A living handle holds up the others' steps. So the implicit one lives only from a push to the next step, and a pull
    has one of its own for as long as it takes.
    """

    def __init__(self, worker: _native.Worker) -> None:
        self.of_thread = threading.local()
        self._worker = worker
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._implicit: Trainer | None = None

    def create(self, count: int | None) -> list[Trainer]:
        if self._implicit:
            raise FailedPreconditionError("call step() before trainers(): their steps would wait for earlier pushes")
        return [Trainer(self, native, index) for index, native in enumerate(self._worker.trainers(count))]

    @contextlib.contextmanager
    def for_pull(self) -> Iterator[Trainer]:
        with contextlib.closing(self._new()) as trainer:
            yield trainer

    @contextlib.contextmanager
    def for_push(self, *, last: bool = False) -> Iterator[Trainer]:
        # A forked child may have been born with the lock held. Any handle will tell it that it cannot go on.
        own = getattr(self.of_thread, "trainer", None) if os.getpid() == self._owner else self._new()
        if own:
            yield own
            return
        with self._lock:
            trainer = self._implicit or self._new()
            try:
                yield trainer
                self._implicit = None if last else trainer
            finally:
                if self._implicit is not trainer:
                    trainer.close()

    def _new(self) -> Trainer:
        return Trainer(self, self._worker.trainers(1)[0], 0)
