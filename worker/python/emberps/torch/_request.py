"""Fetches the rows for several calls of embedding modules in one round trip, and computes each call's output."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from emberps._arrays import as_ids
from emberps._errors import InvalidArgumentError
from emberps._lookup import Slot
from emberps._types import Floats, Ids
from emberps.torch._table_module import TableModule
from emberps.torch._tensors import Input, on_host


class Request:
    """One call of a module: which rows to fetch, and how to compute the output from them."""

    def __init__(
        self,
        module: TableModule,
        input: Input,
        *arguments: Any,
        shows: Input | None = None,
        clicks: Input | None = None,
    ) -> None:
        self.module = module
        self.training = module.training and not module._ps.read_only
        self._arguments = arguments
        self._shows, self._clicks = shows, clicks
        self._device = input.device if isinstance(input, Tensor) else module._output_like.device
        self._input = as_ids(on_host(input))
        self._pooled: Slot | None = None
        self._sorted: tuple[Ids, Ids] | None = None

    @property
    def ids(self) -> Ids:
        """The input's distinct ids, sorted and without the padding id."""
        return self._distinct[0]

    def take_prefetched(self) -> Floats | None:
        prefetched = self.module._prefetched
        return prefetched.take(self.ids, self.training) if prefetched else None

    def warm(self) -> None:
        # The library removes repeated ids in the background, which spares this thread the sort.
        padding = self.module.padding_idx
        self.module.table.warm(self._input if padding is None else self._input[self._input != padding])

    def pool_on_servers_if_possible(self) -> None:
        self._pooled = None if self.training else self.module._pooled_slot(self._input, *self._arguments)

    def slot(self) -> Slot:
        return self._pooled or Slot(self.module.table, self.ids)

    def output(self, values: Floats) -> Tensor:
        module = self.module
        rows = torch.from_numpy(values).to(self._device, module._output_like.dtype)
        if self._pooled:
            return rows
        padding = None
        if module.padding_idx is not None:
            padding = len(rows)
            rows = torch.cat([rows, rows.new_zeros(1, module.embedding_dim)])
        if self.training and not module.freeze and torch.is_grad_enabled():
            counts = self._counts() if module.table._uses_counts else None
            rows.requires_grad_().register_hook(partial(module._receive_gradients, self.ids, counts))
        indices = torch.from_numpy(self._distinct[1].reshape(self._input.shape))
        return module._compute(indices.to(self._device), rows, padding, *self._arguments)

    @property
    def _distinct(self) -> tuple[Ids, Ids]:
        """`ids`, and the index in it of each id of the flattened input. The padding id gets the index `len(ids)`."""
        # This is lazy because pooled lookups never need it. Before Python 3.12, cached_property takes a global lock.
        self._sorted = self._sorted or self._sort()
        return self._sorted

    def _sort(self) -> tuple[Ids, Ids]:
        flat = self._input.ravel()
        if self.module.padding_idx is None:
            return np.unique(flat, return_inverse=True)
        real = flat != self.module.padding_idx
        ids, real_indices = np.unique(flat[real], return_inverse=True)
        indices = np.full(flat.shape, len(ids))
        indices[real] = real_indices
        return ids, indices

    def _counts(self) -> Floats:
        """The occurrences, shows and clicks of `ids`, as columns."""
        ids, indices = self._distinct
        sums = np.zeros((len(ids), 3), np.float32)
        sums[:, 0] = sums[:, 1] = np.bincount(indices, minlength=len(ids))[: len(ids)]
        for column, what, given in ((1, "shows", self._shows), (2, "clicks", self._clicks)):
            if given is None:
                continue
            values = self.module._for_each_id(given, what, self._input, *self._arguments).ravel()
            # The counts are checked now, so that a step is never refused halfway.
            if not (np.isfinite(values) & (values >= 0)).all():
                raise InvalidArgumentError(f"{what} must be finite and not negative")
            sums[:, column] = np.bincount(indices, values, len(ids))[: len(ids)]
        return sums


def outputs_of(requests: Iterable[Request]) -> list[Tensor]:
    ready = {request: request.take_prefetched() for request in requests}
    missing = [request for request, rows in ready.items() if rows is None]
    for request in missing:
        request.pool_on_servers_if_possible()
    fetched = iter(_fetch([(request, request.slot()) for request in missing]))
    return [request.output(next(fetched) if rows is None else rows) for request, rows in ready.items()]


def start_prefetch(requests: Sequence[Request], fresh: bool) -> None:
    if fresh:
        for request in requests:
            request.warm()
        return
    executor = ThreadPoolExecutor(1, "emberps-prefetch")
    fetch = executor.submit(_fetch, [(request, request.slot()) for request in requests])
    executor.shutdown(wait=False)
    for index, request in enumerate(requests):
        request.module._prefetched.add(request.ids, request.training, fetch, index)


def _fetch(reads: Sequence[tuple[Request, Slot]]) -> list[Floats]:
    """Takes one round trip, or two if only some of the modules are training."""
    rows: dict[Request, Floats] = {}
    for training in (True, False):
        if group := {request: slot for request, slot in reads if request.training == training}:
            ps, slots = next(iter(group)).module._ps, group.values()
            fetched = ps.pull((slot.table, slot.ids) for slot in slots) if training else ps.lookup(slots)
            rows.update(zip(group, fetched, strict=True))
    return [rows[request] for request, _ in reads]
