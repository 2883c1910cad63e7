"""Conversions between tensors and NumPy arrays."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from emberps._types import Floats

Input = Tensor | ArrayLike


def on_host(values: Input) -> ArrayLike:
    if not isinstance(values, Tensor):
        return values
    # NumPy has no bfloat16.
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def to_numpy(tensor: Tensor) -> Floats:
    return (tensor.to_dense() if tensor.is_sparse else tensor).detach().to("cpu", torch.float32).numpy()


def fill(tensor: Tensor, values: Floats) -> None:
    tensor.data.copy_(torch.from_numpy(values).view(tensor.shape))
