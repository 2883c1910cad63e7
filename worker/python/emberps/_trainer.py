"""The handle through which one thread trains."""

from __future__ import annotations

from typing import overload

from numpy.typing import ArrayLike

from emberps._connection import Connection, Handle
from emberps._errors import InvalidArgumentError
from emberps._tables import DenseTable, SparseTable, pull_rows
from emberps._types import Floats


class Trainer:
    """One training thread's handle. In sync and half_async a step waits for every handle that has not left.

    Inside `with trainer:` the thread's `table.push` and `ps.step` use it, and it leaves at the end.
    """

    def __init__(self, connection: Connection, handle: Handle, index: int) -> None:
        self._connection = connection
        self._handle = handle
        self.index: int = index

    @overload
    def pull(self, table: SparseTable, ids: ArrayLike) -> Floats: ...
    @overload
    def pull(self, table: DenseTable) -> Floats: ...
    def pull(self, table: SparseTable | DenseTable, ids: ArrayLike | None = None) -> Floats:
        """As `table.pull`."""
        if isinstance(table, SparseTable) and ids is not None:
            return pull_rows(self._handle.native, [(table, ids)])[0]
        if not isinstance(table, DenseTable) or ids is not None:
            raise InvalidArgumentError("pull takes a sparse table and ids, or a dense table alone")
        return table._pull(self._handle.native)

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
            table._push(self._handle.native, arrays[0], arrays[1], **counts)
        elif isinstance(table, DenseTable) and len(arrays) == 1 and all(each is None for each in counts.values()):
            table._push(self._handle.native, arrays[0])
        else:
            raise InvalidArgumentError("push takes a sparse table, ids and gradients, or a dense table and gradients")

    def step(self) -> None:
        """Hands the batch over, even an empty one. What it waits for depends on the mode."""
        self._handle.native.step()

    def close(self) -> None:
        """Leaves: the others no longer wait for this handle, and pushes that it has not stepped are dropped."""
        self._handle.close()

    def __enter__(self) -> Trainer:
        self._connection.bind_thread(self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.unbind_thread()
        self.close()
