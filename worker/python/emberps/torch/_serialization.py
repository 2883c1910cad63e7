"""Turns tensors and plain data into bytes and back. Reading runs no code that the bytes choose.

PyTorch's `weights_only` has the same aim, but in 1.13 it reads no floats, and before 2.6 it can be bypassed.
"""

import argparse
import collections
import datetime
import io
import pathlib
import pickle
import types
from typing import Any

import numpy as np
import torch
from torch import Tensor

from emberps._errors import DataLossError, InvalidArgumentError

_PROTOCOL = 5
_PLAIN_TYPES = (
    *(dict, list, set, int, float, complex, range, slice),
    *(collections.OrderedDict, collections.Counter, collections.defaultdict, collections.deque),
    *(datetime.date, datetime.datetime, datetime.timedelta, datetime.timezone),
    *(argparse.Namespace, pathlib.PosixPath, torch.Size, torch.device),
)


def dumps(value: object, what: str) -> bytes:
    """Refuses whatever `loads` would, so that a save fails and not the resume. `what` names the value for that."""
    stream = io.BytesIO()
    try:
        _Writer(stream, _PROTOCOL).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InvalidArgumentError(
            f"cannot save {what}: {error}. Give tensors, arrays and plain Python data, such as a state_dict(), or "
            "allow the class with torch.serialization.add_safe_globals"
        ) from None
    return stream.getvalue()


def loads(data: bytes) -> Any:
    try:
        return _Reader(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise DataLossError(f"the saved state cannot be read: {error}") from None


def _allowed() -> dict[tuple[str, str], object]:
    declared: list[Any] = getattr(torch.serialization, "get_safe_globals", list)()
    return {(each.__module__, each.__qualname__): each for each in (*_PLAIN_TYPES, *declared) if callable(each)}


class _Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, Tensor):
            return _describe_tensor(value.detach().cpu())
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype.kind in "OV":
                raise TypeError(f"it holds an array of {value.dtype}")
            return "array", value.dtype.str, value.shape if isinstance(value, np.ndarray) else None, value.tobytes()
        return ("dtype", str(value).removeprefix("torch.")) if isinstance(value, torch.dtype) else None

    def reducer_override(self, value: Any) -> Any:
        by_name = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
        if by_name and (value.__module__, value.__qualname__) not in _allowed():
            raise TypeError(f"it needs {value.__module__}.{value.__qualname__}")
        return NotImplemented


def _describe_tensor(tensor: Tensor) -> tuple[Any, ...]:
    if tensor.is_quantized:
        raise TypeError("it holds a quantized tensor")
    if tensor.layout != torch.strided:
        entries = (tensor if tensor.is_sparse else tensor.to_sparse_coo()).coalesce()
        return "sparse", entries.indices(), entries.values(), tuple(tensor.shape)
    # A copy has the strides that a view as bytes needs, even if it has one element or none.
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.reshape(-1))
    return "tensor", tensor.dtype, tuple(tensor.shape), flat.view(torch.uint8).numpy().tobytes()


class _Reader(pickle.Unpickler):
    def persistent_load(self, description: Any) -> Any:
        match description:
            case "dtype", str(name) if isinstance(dtype := vars(torch).get(name), torch.dtype):
                return dtype
            case "tensor", dtype, shape, b"":
                return torch.zeros(shape, dtype=dtype)
            case "tensor", dtype, shape, data:
                return torch.frombuffer(bytearray(data), dtype=dtype).reshape(shape)
            case "sparse", indices, values, shape:
                checks: dict[str, Any] = {} if torch.__version__.startswith("1.") else {"check_invariants": True}
                return torch.sparse_coo_tensor(indices, values, shape, **checks).coalesce()
            case "array", str(dtype), shape, data:
                array = np.frombuffer(bytearray(data), dtype)
                return array[0] if shape is None else array.reshape(shape)
        raise pickle.UnpicklingError("it holds an unknown kind of value")

    def find_class(self, module: str, name: str) -> Any:
        if (found := _allowed().get((module, name))) is None:
            raise InvalidArgumentError(
                f"the saved state needs {module}.{name}: if you trust it, call torch.serialization.add_safe_globals"
            )
        return found
