"""Moves many tensors to or from the float32 host arrays that the native module borrows.

A contiguous float32 tensor on the CPU is its own array. All others on a device share one buffer, which is pinned for a
GPU, so that they cross the bus in one copy.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from emberps._types import Floats


def own_array(tensor: Tensor) -> Floats | None:
    """The tensor's own memory, if the native module can use that."""
    if tensor.dtype is torch.float32 and tensor.is_cpu and tensor.layout is torch.strided and tensor.is_contiguous():
        array: Floats = (tensor.detach() if tensor.requires_grad else tensor).numpy()
        return array
    return None


def to_host(tensors: Sequence[Tensor]) -> list[Floats]:
    """Each tensor's values in row-major order, in an array of any shape."""
    arrays = {index: array for index, each in enumerate(tensors) if (array := own_array(each)) is not None}
    if len(arrays) == len(tensors):
        return list(arrays.values())
    for device, indices in by_device(tensors, skip=arrays).items():
        parts = [tensors[index] for index in indices]
        buffer = HostBuffer(parts, device)
        buffer.tensor.copy_(flatten(parts).float())
        arrays.update(zip(indices, buffer.arrays, strict=True))
    return [arrays[index] for index in range(len(tensors))]


def finiteness_of(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors that are all finite if these are, and for which `to_host` moves only one value per device."""
    # Subclasses, such as the shards of a distributed tensor, have no memory of their own to check.
    values = [each._values() if each.is_sparse else each for each in tensors if type(each) is Tensor]
    direct = {index: each for index, each in enumerate(values) if each.is_cpu and each.dtype is torch.float32}
    others = by_device(values, skip=direct).values()
    # The logarithm of false is not finite.
    flags = [flatten([values[index] for index in indices]).isfinite().all().float().log() for indices in others]
    return [*direct.values(), *flags]


def by_device(tensors: Sequence[Tensor], skip: dict[int, Tensor] | dict[int, Floats]) -> dict[torch.device, list[int]]:
    indices: dict[torch.device, list[int]] = {}
    for index, each in enumerate(tensors):
        if index not in skip:
            indices.setdefault(each.device, []).append(index)
    return indices


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    with torch.no_grad():
        return torch.cat([(each.to_dense() if each.is_sparse else each).reshape(-1) for each in tensors])


class HostBuffer:
    """Room on the host for some tensors of one device, with an array for each."""

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self._tensors = tensors
        self._device = device
        self._sizes = [each.numel() for each in tensors]
        # PyTorch caches pinned memory, and reuses it only after the copies that read it have finished.
        self.tensor = torch.empty(sum(self._sizes), dtype=torch.float32, device="cpu", pin_memory=device.type == "cuda")
        self.arrays: list[Floats] = [part.numpy() for part in self.tensor.split(self._sizes)]

    def write_back(self) -> list[Tensor]:
        """Copies the arrays into the tensors, and returns a copy of each tensor."""
        parts = self.tensor.to(self._device, non_blocking=self._device.type == "cuda").split(self._sizes)
        copies = [part.view(each.shape).to(each.dtype) for part, each in zip(parts, self._tensors, strict=True)]
        targets = [each.data for each in self._tensors]
        if copy_all := getattr(torch, "_foreach_copy_", None):
            copy_all(targets, copies)
        else:
            for target, values in zip(targets, copies, strict=True):
                target.copy_(values)
        return copies
