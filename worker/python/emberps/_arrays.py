"""Turns what users pass into the contiguous arrays that the native module borrows, copying only if it must."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emberps import _native
from emberps._errors import InvalidArgumentError
from emberps._types import Floats, Ids, Path

_INT64 = np.dtype(np.int64)


def hash_strings(strings: ArrayLike) -> Ids:
    """The ids of an array of `str` or `bytes`, in its shape: XXH3 (64 bits, seed 0) of each, `str` as UTF-8.

    They have the bits of C++'s `emberps::HashString`, and are int64 because PyTorch's ids are.
    """
    objects = _as_array(strings, "strings", object)
    ids = np.empty(objects.shape, np.int64)
    _native.hash_strings(objects.ravel().tolist(), ids)
    return ids


def as_ids(ids: ArrayLike) -> Ids:
    """Integers keep their 64 bits, and strings are hashed."""
    if type(ids) is np.ndarray and ids.dtype is _INT64 and ids.flags.carray:
        return ids
    array = _as_array(ids, "ids")
    if array.dtype.kind in "iu":
        if array.dtype == np.uint64:
            array = array.view(np.int64)
        return np.require(array, np.int64, ["C", "A"])
    if array.size == 0:
        return np.empty(array.shape, np.int64)
    if array.dtype.kind in "fcbmM" and hasattr(ids, "dtype"):
        raise InvalidArgumentError(f"ids must be integers or strings, not {array.dtype}")
    # NumPy makes floats of [-1, 2**63] and strings of [1, "a"], so the elements are checked one by one.
    objects = _as_array(ids, "ids", object)
    if isinstance(objects.flat[0], str | bytes):
        return hash_strings(objects)
    return np.array([_bits(each) for each in objects.flat], np.uint64).view(np.int64).reshape(objects.shape)


def as_floats(values: ArrayLike, what: str, shape: tuple[int, ...] | None = None) -> Floats:
    array = as_numbers(values, what)
    # The servers keep a scalar as one value.
    if shape is not None and array.shape != shape and (array.shape, shape) != ((), (1,)):
        raise InvalidArgumentError(f"{what} must have shape {shape}, not {array.shape}")
    return np.require(array, np.float32, ["C", "A"])


def for_each_id(values: ArrayLike, what: str, shape: tuple[int, ...]) -> Floats:
    """Broadcasts `values` to one number per id of an array of `shape`.

    For ids of shape [samples, slots], values of shape [samples] will do: the missing axes are taken to be the last.
    """
    array = as_numbers(values, what)
    aligned = array.reshape(array.shape + (1,) * (len(shape) - array.ndim))
    try:
        return np.require(np.broadcast_to(aligned, shape), np.float32, ["C", "A"])
    except ValueError:
        raise InvalidArgumentError(f"{what} of shape {array.shape} do not fit ids of shape {shape}") from None


def as_path(path: Path) -> bytes:
    try:
        encoded = os.fsencode(path)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{path!r} is not a path: {error}") from None
    if b"\0" in encoded:
        raise InvalidArgumentError(f"{path!r} is not a path: it holds a zero byte")
    return encoded


def as_numbers(values: ArrayLike, what: str) -> NDArray[Any]:
    array = _as_array(values, what)
    if array.dtype.kind not in "fiub":
        raise InvalidArgumentError(f"{what} must be real numbers, not {array.dtype}")
    return array


def _as_array(values: ArrayLike, what: str, dtype: type | None = None) -> NDArray[Any]:
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{what} do not make an array: {error}") from None


def _bits(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise InvalidArgumentError(f"ids must be all integers or all strings, but one is {value!r}")
    if not -(2**63) <= int(value) < 2**64:
        raise InvalidArgumentError(f"id {value} does not fit in 64 bits")
    return int(value) % 2**64
