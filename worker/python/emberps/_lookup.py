"""The parts of a lookup."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from emberps import _native
from emberps._arrays import as_floats, as_ids, as_numbers
from emberps._errors import InvalidArgumentError
from emberps._specs import Pooling
from emberps._types import Floats, Ids, Mask

if TYPE_CHECKING:
    from emberps._tables import SparseTable


@dataclass(frozen=True, eq=False)
class Slot:
    """One part of `ps.lookup`. A table may stand in several.

    With `pooling` the servers return a row a bag. `offsets` say where each bag begins among flat ids; without them the
    last axis of the ids is a bag. `weights` have the shape of the ids, and a mean still divides by the number of ids.
    `padding_id` reads as zeros, is not found, and does not count in a mean.
    """

    table: SparseTable
    ids: ArrayLike
    _: KW_ONLY
    pooling: Pooling | None = None
    offsets: ArrayLike | None = None
    weights: ArrayLike | None = None
    padding_id: int | str | None = None

    def _prepare(self, *, with_found: bool) -> NativeSlot:
        ids = as_ids(self.ids)
        shape, offsets = self._bags(ids)
        padding = None if self.padding_id is None else as_ids(self.padding_id)
        if padding is not None and padding.ndim != 0:
            raise InvalidArgumentError(f"padding_id must be one id, not {self.padding_id!r}")
        return NativeSlot(
            self.table._table,
            ids,
            np.empty((*shape, self.table.dim), np.float32),
            np.empty(ids.shape if with_found else 0, np.bool_),
            None if padding is None else int(padding),
            self.pooling,
            offsets,
            None if self.weights is None else as_floats(self.weights, "weights", ids.shape),
        )

    def _bags(self, ids: Ids) -> tuple[tuple[int, ...], Ids | None]:
        """The shape of the result without its last axis, and where each bag begins."""
        if self.pooling is None:
            if self.offsets is not None or self.weights is not None:
                raise InvalidArgumentError("offsets and weights need pooling")
            return ids.shape, None
        if self.offsets is None:
            if ids.ndim == 0:
                raise InvalidArgumentError("pooling needs an array of ids")
            return ids.shape[:-1], np.arange(math.prod(ids.shape[:-1]), dtype=np.int64) * ids.shape[-1]
        offsets = as_numbers(self.offsets, "offsets")
        if ids.ndim != 1 or offsets.ndim != 1 or (offsets.size > 0 and offsets.dtype.kind not in "iu"):
            raise InvalidArgumentError("offsets must be a flat array of integers, and go with flat ids")
        return offsets.shape, np.require(offsets, np.int64, ["C", "A"])


class NativeSlot(NamedTuple):
    """A slot as the native module reads it. It fills `rows`, and `found` unless that is empty."""

    table: _native.SparseTable
    ids: Ids
    rows: Floats
    found: Mask
    padding_id: int | None
    pooling: Pooling | None
    offsets: Ids | None
    weights: Floats | None
