"""How a caller describes each part of a lookup."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from numpy.typing import ArrayLike

from emberps._native_slot import NativeSlot, prepare_slot
from emberps._specs import Pooling
from emberps._tables import SparseTable, as_read, as_sparse


@dataclass(frozen=True, eq=False)
class Slot:
    """One part of `ps.lookup`. Several slots may name the same table.

    With `pooling` the servers return one row per bag. `offsets` say where each bag begins among flat ids; without them
    the last axis of the ids is a bag. `weights` have the shape of the ids, and a mean still divides by the number of
    ids. `padding_id` reads as zeros, is not found, and does not count in a mean.
    """

    table: SparseTable
    ids: ArrayLike
    _: KW_ONLY
    pooling: Pooling | None = None
    offsets: ArrayLike | None = None
    weights: ArrayLike | None = None
    padding_id: int | str | None = None

    def _prepare(self, *, with_found: bool) -> NativeSlot:
        return prepare_slot(
            as_sparse(self.table)._table,
            self.table.dim,
            self.ids,
            pooling=self.pooling,
            offsets=self.offsets,
            weights=self.weights,
            padding_id=self.padding_id,
            with_found=with_found,
        )


def as_slot(read: object) -> Slot:
    return read if isinstance(read, Slot) else Slot(*as_read(read))
