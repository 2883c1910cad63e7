"""Conversions between tensors and NumPy arrays, and copies between the host and a device."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from emberps._errors import FailedPreconditionError
from emberps._types import Floats

Input = Tensor | ArrayLike

CPU = torch.device("cpu")


def on_host(values: Input) -> ArrayLike:
    if not isinstance(values, Tensor):
        return values
    # NumPy has no bfloat16.
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def to_numpy(tensor: Tensor) -> Floats:
    return (tensor.to_dense() if tensor.is_sparse else tensor).detach().to("cpu", torch.float32).numpy()


def refuse_meta(tensors: Mapping[str, Tensor]) -> None:
    """PyTorch would silently drop what is written to such a tensor."""
    for name, tensor in tensors.items():
        if tensor.is_meta:
            raise FailedPreconditionError(
                f"{name} is on the meta device, and only converted embeddings may stay there: make it on a real "
                "device, or after convert call to_empty(device=...) and initialize it"
            )


def fill(tensor: Tensor, values: Floats) -> None:
    tensor.data.copy_(torch.from_numpy(values).view(tensor.shape))


def upload(arrays: Sequence[NDArray[Any]], device: torch.device) -> list[Tensor]:
    """Gives arrays of one type to a device in one copy, and does not wait for it. The CPU shares their memory."""
    tensors = [torch.from_numpy(array) for array in arrays]
    if device.type == "cpu" or not tensors:
        return tensors
    # PyTorch keeps pinned memory from reuse until the copies that read it have ended.
    staged = _staging(tensors, device)
    np.concatenate([array.ravel() for array in arrays], out=staged.numpy())
    return _split_like(staged.to(device, non_blocking=True), tensors)


def download(tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
    """Takes tensors of one type from one device in one copy."""
    joined = torch.cat([tensor.reshape(-1) for tensor in tensors])
    staged = _staging(tensors, joined.device).copy_(joined)
    return [part.numpy() for part in _split_like(staged, tensors)]


def _staging(tensors: Sequence[Tensor], device: torch.device) -> Tensor:
    size = sum(tensor.numel() for tensor in tensors)
    return torch.empty(size, dtype=tensors[0].dtype, device="cpu", pin_memory=device.type == "cuda")


def _split_like(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
