"""Checks the arguments of a lookup, and lays them out for the native module."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from emberps import _native
from emberps._arrays import as_floats, as_ids, as_numbers
from emberps._errors import InvalidArgumentError
from emberps._specs import Pooling
from emberps._types import Floats, Ids, Mask


class NativeSlot(NamedTuple):
    """A slot as the native module reads it. A lookup fills `rows`, and `found` unless that array is empty."""

    table: _native.SparseTable
    ids: Ids
    rows: Floats
    found: Mask
    padding_id: int | None
    pooling: Pooling | None
    offsets: Ids | None
    weights: Floats | None


def prepare_slot(
    table: _native.SparseTable,
    dim: int,
    ids: ArrayLike,
    *,
    pooling: Pooling | None,
    offsets: ArrayLike | None,
    weights: ArrayLike | None,
    padding_id: int | str | None,
    with_found: bool,
) -> NativeSlot:
    """Converts the arguments that `Slot` describes, and allocates the arrays for the result."""
    array = as_ids(ids)
    if pooling is not None:
        shape, starts = _bags(array, offsets)
    elif offsets is None and weights is None:
        shape, starts = array.shape, None
    else:
        raise InvalidArgumentError("offsets and weights need pooling")
    padding = None if padding_id is None else as_ids(padding_id)
    if padding is not None and padding.ndim != 0:
        raise InvalidArgumentError(f"padding_id must be one id, not {padding_id!r}")
    return NativeSlot(
        table,
        array,
        np.empty((*shape, dim), np.float32),
        np.empty(array.shape if with_found else 0, np.bool_),
        None if padding is None else int(padding),
        pooling,
        starts,
        None if weights is None else as_floats(weights, "weights", array.shape),
    )


def _bags(ids: Ids, offsets: ArrayLike | None) -> tuple[tuple[int, ...], Ids]:
    """Returns the shape of the pooled result without its last axis, and where each bag begins among the flat ids."""
    if offsets is None:
        if ids.ndim == 0:
            raise InvalidArgumentError("pooling needs an array of ids")
        return ids.shape[:-1], np.arange(math.prod(ids.shape[:-1]), dtype=np.int64) * ids.shape[-1]
    starts = as_numbers(offsets, "offsets")
    if ids.ndim != 1 or starts.ndim != 1 or (starts.size > 0 and starts.dtype.kind not in "iu"):
        raise InvalidArgumentError("offsets must be a flat array of integers, and go with flat ids")
    return starts.shape, np.require(starts, np.int64, ["C", "A"])
