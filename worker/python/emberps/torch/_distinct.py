"""The distinct ids of a lookup, which are all that crosses the network or the bus."""

import numpy as np
import torch
from torch import Tensor

from emberps import _native
from emberps._types import Floats, Ids
from emberps.torch._tensors import upload


class DistinctIds:
    """`ids` are in order of first appearance, and lack the padding id.

    `indices` has the shape of the input, and gives each id's place among them. The padding id gets `len(ids)`.
    """

    __slots__ = ("device_indices", "ids", "indices")

    def __init__(self, input: Ids, padding: int | None = None) -> None:
        ids = np.empty(input.size, np.int64)
        self.indices: Ids = np.empty(input.shape, np.int64)
        self.ids: Ids = ids[: _native.number_ids(input, padding, ids, self.indices)]
        # A copy of `indices` on the device of the rows, once there is one.
        self.device_indices: Tensor | None = None

    def sum_array(self, rows: Floats) -> Floats:
        """From a row per id of the input to a sum per distinct id."""
        sums = np.zeros((len(self.ids), rows.shape[-1]), np.float32)
        _native.add_rows_at(self.indices, np.ascontiguousarray(rows, np.float32), sums)
        return sums

    def sum(self, rows: Tensor) -> Tensor:
        """As `sum_array`, on the device of the rows."""
        if rows.requires_grad or rows.dtype != torch.float32:
            rows = rows.detach().float()
        if rows.is_cpu:
            return torch.from_numpy(self.sum_array(rows.numpy()))
        indices = self.device_indices
        if indices is None or indices.device != rows.device:
            [indices] = upload([self.indices], rows.device)
        # Unlike index_add_, this adds in a fixed order, as nn.Embedding does.
        count = len(self.ids)
        return torch.ops.aten.embedding_dense_backward(rows, indices, count + 1, count, False)[:count]
