"""Going through a table's rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emberps import _native
from emberps._types import Floats, Ids


@dataclass(frozen=True, eq=False)
class RowBatch:
    """Some of a table's rows. It unpacks as `ids, rows`. The counts are None unless the table keeps them."""

    ids: Ids
    rows: Floats
    shows: Floats | None = None
    clicks: Floats | None = None

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter((self.ids, self.rows))


def batches_of(scan: _native.Scan, dim: int, size: int) -> Iterator[RowBatch]:
    """Cuts and joins what the servers send into batches of `size` rows, and a last one of fewer."""
    pending: list[list[NDArray[Any]]] = []
    count = 0
    while page := scan.next():
        ids, rows, *counts = page
        pending.append([np.frombuffer(ids, np.int64), np.frombuffer(rows, np.float32).reshape(-1, dim)])
        pending[-1] += [np.frombuffer(each, np.float32) for each in counts if each]
        count += len(pending[-1][0])
        if count >= size:
            columns = _joined(pending)
            whole, count = count - count % size, count % size
            for start in range(0, whole, size):
                yield RowBatch(*(column[start : start + size] for column in columns))
            pending = [[column[whole:] for column in columns]]
    if count:
        yield RowBatch(*_joined(pending))


def _joined(pages: list[list[NDArray[Any]]]) -> list[NDArray[Any]]:
    return [np.concatenate(parts) for parts in zip(*pages, strict=True)]
