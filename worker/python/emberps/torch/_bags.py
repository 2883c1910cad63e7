"""How one call of an EmbeddingBag pools its rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from emberps._arrays import for_each_id
from emberps._lookup import Slot
from emberps._specs import Pooling
from emberps._tables import SparseTable
from emberps._types import Floats, Ids
from emberps.torch._tensors import Input, on_host


@dataclass(eq=False)
class Bags:
    """The arguments of the call. The tensors are copies, since the caller may change its own before the rows come."""

    mode: str
    include_last_offset: bool
    offsets: Tensor | None
    weights: Tensor | None

    def count(self, shape: tuple[int, ...]) -> int | None:
        """The number of bags among ids of that shape, or None if PyTorch will refuse the arguments."""
        if self.offsets is None:
            return shape[0] if len(shape) == 2 else None
        if len(shape) != 1 or self.offsets.ndim != 1 or len(self.offsets) < self.include_last_offset:
            return None
        return len(self.offsets) - self.include_last_offset

    def pool(self, indices: Tensor, rows: Tensor, padding: int | None) -> Tensor:
        offsets, weights = self.offsets, self.weights
        # PyTorch 1.13 fails if only the weights need a gradient. The rows' extra gradient is never collected.
        if torch.__version__.startswith("1.") and weights is not None and weights.requires_grad:
            rows = rows if rows.requires_grad else rows.detach().requires_grad_()
        return nn.functional.embedding_bag(
            indices,
            rows,
            None if offsets is None else offsets.to(rows.device, torch.int64),
            mode=self.mode,
            per_sample_weights=None if weights is None else weights.to(rows.device, rows.dtype),
            # The flag means nothing for a matrix of ids, where PyTorch 1.13 would lose the last bag or crash.
            include_last_offset=self.include_last_offset and offsets is not None,
            padding_idx=padding,
        )

    def pooled_slot(self, table: SparseTable, ids: Ids, padding: int | None) -> Slot | None:
        """The lookup that has the servers pool, if there is one."""
        offsets, weights = self.offsets, self.weights
        # Unusual arguments are pooled locally, so that they get PyTorch's own results and errors.
        if self.mode == "max" or self.count(ids.shape) is None:
            return None
        if weights is not None and (self.mode != "sum" or weights.requires_grad or not weights.isfinite().all()):
            return None
        starts = None if offsets is None else np.asarray(on_host(offsets))
        if starts is not None and self.include_last_offset:
            if starts[-1] != len(ids):
                return None
            starts = starts[:-1]
        factors = None if weights is None else on_host(weights)
        pooling: Pooling = "sum" if self.mode == "sum" else "mean"
        return Slot(table, ids, pooling=pooling, offsets=starts, weights=factors, padding_id=padding)

    def for_each_id(self, values: Input, what: str, ids: Ids) -> Floats:
        """Gives each id the value of its bag."""
        if self.offsets is None:
            return for_each_id(on_host(values), what, ids.shape)
        starts = np.asarray(on_host(self.offsets))[: -1 if self.include_last_offset else None]
        for_each_bag = for_each_id(on_host(values), what, starts.shape)
        return for_each_bag[np.searchsorted(starts, np.arange(ids.size), "right") - 1]
