"""Handles to open tables. Any thread may use them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from emberps import _native
from emberps._arrays import as_floats, as_ids, as_path, for_each_id
from emberps._connection import Connection
from emberps._errors import InvalidArgumentError
from emberps._native_slot import prepare_slot
from emberps._scan import RowBatch, batches_of
from emberps._specs import FileFormat, OptimizerSpec, Pooling, Progress, Seconds
from emberps._types import Counts, Floats, Ids, Mask, Path

# Making these anew for each table of each read would show in a small lookup.
_FLOAT32 = np.dtype(np.float32)
_PAIRS = (tuple, list)


class Table:
    """What sparse and dense tables share."""

    def __init__(self, connection: Connection, native: _native.SparseTable | _native.DenseTable, owner: object) -> None:
        # The connection ends when its owner is collected, so a table keeps the owner alive. It is the first attribute
        # so that pickling a table fails with the owner's explanation.
        self._owner = owner
        self._connection = connection
        self._table = native
        self.name: str = native.name()
        # It has the learning rate that the table began with.
        self._optimizer: OptimizerSpec = native.optimizer()

    @property
    def lr(self) -> float:
        """The learning rate. Setting it flushes this worker, then changes the rate for every worker."""
        return self._table.lr()

    @lr.setter
    def lr(self, lr: float) -> None:
        self._table.set_lr(lr)


class SparseTable(Table):
    """Rows of `dim` floats under 64-bit ids. Ids of any shape go with rows of shape `[*ids.shape, dim]`."""

    _table: _native.SparseTable

    def __init__(self, connection: Connection, native: _native.SparseTable, owner: object) -> None:
        super().__init__(connection, native, owner)
        self.dim: int = native.dim()
        self._uses_counts = native.uses_counts()

    def pull(self, ids: ArrayLike) -> Floats:
        """Reads rows for training: an id that is not stored gives its initializer's value."""
        with self._connection.for_pull() as trainer:
            return pull_rows(trainer, [(self, ids)])[0]

    def push(
        self,
        ids: ArrayLike,
        gradients: ArrayLike,
        *,
        occurrences: ArrayLike | None = None,
        shows: ArrayLike | None = None,
        clicks: ArrayLike | None = None,
    ) -> None:
        """Adds gradients to this step's batch, summing those of a repeated id. A NaN or an infinity is refused.

        The counts matter to a table that averages, admits or keeps counts. Each has the shape of the ids, or only their
        first axes. By default an id is one occurrence, with one show per occurrence and no click.
        """
        with self._connection.for_push() as trainer:
            self._push(trainer, ids, gradients, occurrences=occurrences, shows=shows, clicks=clicks)

    @overload
    def lookup(
        self,
        ids: ArrayLike,
        timeout: float | None = ...,
        *,
        pooling: Pooling | None = ...,
        offsets: ArrayLike | None = ...,
        weights: ArrayLike | None = ...,
        padding_id: int | str | None = ...,
        initial_values: bool = ...,
        return_found: Literal[False] = ...,
    ) -> Floats: ...
    @overload
    def lookup(
        self,
        ids: ArrayLike,
        timeout: float | None = ...,
        *,
        pooling: Pooling | None = ...,
        offsets: ArrayLike | None = ...,
        weights: ArrayLike | None = ...,
        padding_id: int | str | None = ...,
        initial_values: bool = ...,
        return_found: Literal[True],
    ) -> tuple[Floats, Mask]: ...
    def lookup(
        self,
        ids: ArrayLike,
        timeout: float | None = None,
        *,
        pooling: Pooling | None = None,
        offsets: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        padding_id: int | str | None = None,
        initial_values: bool = False,
        return_found: bool = False,
    ) -> Floats | tuple[Floats, Mask]:
        """Reads what the servers hold, for inference. `Slot` and `ps.lookup` explain the keywords."""
        slot = prepare_slot(
            self._table,
            self.dim,
            ids,
            pooling=pooling,
            offsets=offsets,
            weights=weights,
            padding_id=padding_id,
            with_found=return_found,
        )
        self._connection.worker.lookup([slot], timeout, bool(initial_values))
        return (slot.rows, slot.found) if return_found else slot.rows

    def warm(self, ids: ArrayLike) -> None:
        """Returns at once, and has the servers load these rows into their caches. It makes nothing stale.

        It is a hint, and is dropped without an error if a server is away or too many others wait.
        """
        self._table.warm(as_ids(ids))

    def assign(
        self, ids: ArrayLike, values: ArrayLike, *, shows: ArrayLike | None = None, clicks: ArrayLike | None = None
    ) -> None:
        """Flushes this worker, then overwrites the rows and any counts given, and resets their optimizer state."""
        self._table.assign(*self._prepare_write(ids, values, "values", shows=shows, clicks=clicks))

    def shrink(
        self,
        *,
        decay: float = 1.0,
        min_score: float = 0.0,
        max_idle: Seconds | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Flushes this worker, then goes once through the table while training may go on. Returns the rows deleted.

        Shows and clicks are multiplied by `decay`. A row is deleted if 0.1 * (shows - clicks) + clicks is then under
        `min_score`, or if it has not changed for `max_idle`. One worker calls it.
        """
        return self._table.shrink(decay, min_score, max_idle, progress)

    def batches(self, size: int = 65536) -> Iterator[RowBatch]:
        """Flushes this worker, then yields the rows `size` at a time, in no useful order, while training may go on."""
        if not isinstance(size, int | np.integer) or size < 1:
            raise InvalidArgumentError(f"size must be a positive integer, not {size!r}")
        return batches_of(self._table.scan(), self.dim, size)

    def export(self, path: Path, format: FileFormat | None = None, *, progress: Progress | None = None) -> int:
        """Writes the rows to a file, and returns their number. By default the file's suffix chooses the format."""
        return self._table.export(as_path(path), format, progress)

    def remove(self, ids: ArrayLike) -> None:
        """Flushes this worker, then deletes the rows. Ids that are not stored are ignored."""
        self._table.remove(as_ids(ids))

    def __len__(self) -> int:
        """The number of rows with weights: ids that wait for admission do not count."""
        return self._table.size()

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"SparseTable({self.name!r}, dim={self.dim})"

    def _push(self, trainer: _native.Trainer, ids: ArrayLike, gradients: ArrayLike, **counts: ArrayLike | None) -> None:
        trainer.push(self._table, *self._prepare_write(ids, gradients, "gradients", **counts))

    def _prepare_write(
        self, ids: ArrayLike, rows: ArrayLike, what: str, **counts: ArrayLike | None
    ) -> tuple[Ids, Floats, Counts]:
        array = as_ids(ids)
        values = as_floats(rows, f"{what} for table {self.name!r}")
        if array.size > 0 or values.size > 0:
            values = as_floats(values, f"{what} for table {self.name!r}", (*array.shape, self.dim))
        given = {kind: for_each_id(each, kind, array.shape) for kind, each in counts.items() if each is not None}
        return array, values, (given.get("occurrences"), given.get("shows"), given.get("clicks"))


class DenseTable(Table):
    """One named array of a model's other parameters."""

    _table: _native.DenseTable

    def __init__(self, connection: Connection, native: _native.DenseTable, owner: object) -> None:
        super().__init__(connection, native, owner)
        self.shape: tuple[int, ...] = tuple(native.shape())

    def pull(self) -> Floats:
        """Reads the worker's copy, which the mode keeps fresh. It makes no request."""
        with self._connection.for_pull() as trainer:
            return self._pull(trainer)

    def push(self, gradients: ArrayLike) -> None:
        """Adds gradients to this step's batch. A NaN or an infinity is refused."""
        with self._connection.for_push() as trainer:
            self._push(trainer, gradients)

    def lookup(self) -> Floats:
        """Reads what the servers hold. If each group of workers has a copy, it reads that of this worker's group."""
        values = np.empty(self.shape, np.float32)
        self._table.lookup(values)
        return values

    def lookup_groups(self) -> list[Floats]:
        """What the servers hold, as one array per group."""
        return [np.array(values, np.float32).reshape(self.shape) for values in self._table.lookup_groups()]

    def lookup_workers(self) -> list[Floats]:
        """What the servers hold, as one array per worker in rank order."""
        return [np.array(values, np.float32).reshape(self.shape) for values in self._table.lookup_workers()]

    def assign(self, values: ArrayLike) -> None:
        """Flushes this worker, then overwrites the values and resets their optimizer state."""
        self._table.assign(self._as_table_shape(values, "values"))

    def broadcast(self, values: ArrayLike) -> Floats:
        """Every worker calls this: the root rank's `values` overwrite the table, and all receive them.

        Only the first call for a table overwrites it; a later one just reads.
        """
        shared = self._as_table_shape(values, "values").copy()
        self._table.broadcast(shared)
        return shared

    def __repr__(self) -> str:
        return f"DenseTable({self.name!r}, shape={self.shape})"

    def _pull(self, trainer: _native.Trainer) -> Floats:
        values = np.empty(self.shape, np.float32)
        trainer.pull_dense(self._table, values)
        return values

    def _push(self, trainer: _native.Trainer, gradients: ArrayLike) -> None:
        trainer.push_dense(self._table, self._as_table_shape(gradients, "gradients"))

    def _as_table_shape(self, values: ArrayLike, what: str) -> Floats:
        return as_floats(values, f"{what} for table {self.name!r}", self.shape)


def pull_rows(trainer: _native.Trainer, reads: Iterable[tuple[SparseTable, ArrayLike]]) -> list[Floats]:
    """Pulls from several tables in one round trip."""
    parts = [prepare_read(each) for each in reads]
    trainer.pull(parts)
    return [rows for _, _, rows in parts]


def prepare_read(read: object) -> tuple[_native.SparseTable, Ids, Floats]:
    """A pair of a table and its ids as the native module takes it, with room for the rows."""
    table, ids = as_read(read)
    array = as_ids(ids)
    return table._table, array, np.empty((*array.shape, table.dim), _FLOAT32)


def as_sparse(table: object) -> SparseTable:
    if not isinstance(table, SparseTable):
        raise InvalidArgumentError(f"a sparse table is needed, not {type(table).__name__}")
    return table


def as_read(read: object) -> tuple[SparseTable, ArrayLike]:
    """One of the pairs that `ps.pull` and `ps.lookup` take."""
    if not isinstance(read, _PAIRS) or len(read) != 2:
        raise InvalidArgumentError(f"each read must be a pair of a sparse table and its ids, not {type(read).__name__}")
    return as_sparse(read[0]), read[1]
