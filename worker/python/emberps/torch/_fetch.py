"""Fetches the rows for many requests in one round trip, and computes their outputs."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from emberps._client import Client
from emberps._lookup import Slot
from emberps._tables import SparseTable
from emberps._types import Floats, Ids
from emberps.torch._distinct import DistinctIds
from emberps.torch._request import Request
from emberps.torch._tensors import CPU, download, upload

# The input of every lookup in the autograd graph, through which it needs a gradient. It never gets one itself.
ANCHOR = torch.zeros((), device="cpu", requires_grad=True)


class Rows:
    """What is read for one request, and for any other that equals it.

    With `distinct`, a row is read per distinct id. Without, the servers' answer has the shape of the output.
    """

    __slots__ = ("attached", "distinct", "read", "request", "tensor", "values")

    def __init__(self, request: Request, *, distinct: bool = False) -> None:
        module, ids = request.module, request.ids
        module._check_range(ids)
        self.request = request
        self.distinct: DistinctIds | None = None
        self.values: Floats | None = None
        # The output, or the rows that the bags pool, with a last one of zeros if the module pads. It is never changed.
        self.tensor: Tensor
        # The same in the autograd graph, once a request has needed that.
        self.attached: Tensor | None = None
        if module._prefetched and not distinct:
            self.distinct = DistinctIds(ids, request.padding)
            self.values = module._prefetched.take(self.distinct.ids, request.training)
        read = None if distinct or self.values is not None else _finished_read(request)
        if read is None:
            self.distinct = self.distinct or DistinctIds(ids, request.padding)
            read = (module.table, self.distinct.ids) if request.training else Slot(module.table, self.distinct.ids)
        else:
            self.distinct = None
        self.read: Any = read

    def output(self, request: Request) -> Tensor | None:
        """A tensor of the request's own, or None if it needs a gradient and the rows are not attached."""
        tensor = self.attached if request.gets_gradient else self.tensor
        if tensor is None:
            return None
        if request.bags is None or self.distinct is None:
            return tensor.clone()
        assert self.distinct.device_indices is not None
        padding = None if request.padding is None else len(self.distinct.ids)
        # Activation checkpointing compares what two runs save, and may run this on either side of its border.
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach):
            return request.bags.pool(self.distinct.device_indices, tensor, padding)


Fetched = dict[Hashable, Rows]


def outputs_of(requests: Sequence[Request], fetched: Fetched) -> list[Tensor]:
    """Reads the rows that are not among those `fetched` already, and adds them there."""
    download_ids(requests)
    new: Fetched = {}
    chosen = [fetched.get(key := each.key) or new.get(key) or new.setdefault(key, Rows(each)) for each in requests]
    if new:
        _read([each for each in new.values() if each.values is None])
        _upload(new.values())
        fetched.update(new)
    unattached: dict[Rows, None] = {}
    for index, request in enumerate(requests):
        if request.gets_gradient and chosen[index].attached is None:
            # Equal requests share a place in the graph, where autograd sums their gradients. Counts are each one's own.
            if request.module.table._uses_counts:
                chosen[index] = copy.copy(chosen[index])
                chosen[index].request = request
            unattached[chosen[index]] = None
    if unattached:
        for rows, tensor in zip(unattached, _Attach.apply(ANCHOR, unattached), strict=True):
            rows.attached = tensor
    return cast("list[Tensor]", list(map(Rows.output, chosen, requests)))


def start_prefetch(requests: Sequence[Request], fresh: bool) -> None:
    download_ids(requests)
    if fresh:
        # The library removes repeated ids in the background, which spares this thread.
        for each in requests:
            each.module.table.warm(each.ids if each.padding is None else each.ids[each.ids != each.padding])
        return
    rows = [Rows(request, distinct=True) for request in requests]
    executor = ThreadPoolExecutor(1, "emberps-prefetch")
    fetch = executor.submit(_read, rows)
    executor.shutdown(wait=False)
    for index, (request, one) in enumerate(zip(requests, rows, strict=True)):
        assert one.distinct
        request.module._prefetched.add(one.distinct.ids, request.training, fetch, index)


def download_ids(requests: Iterable[Request]) -> None:
    by_device: defaultdict[torch.device, dict[Request, Tensor]] = defaultdict(dict)
    for request in requests:
        if request.device_ids is not None:
            by_device[request.device][request] = request.device_ids
    for group in by_device.values():
        for request, ids in zip(group, download(list(group.values())), strict=True):
            request.take_ids(ids)


class _Attach(torch.autograd.Function):
    """Puts many rows into the autograd graph as one node, whose backward pass gives the modules their gradients."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any, **_: Any) -> tuple[Tensor, ...]:
        group: Iterable[Rows] = inputs[1]
        ctx.set_materialize_grads(False)
        ctx.parts = []
        for rows in group:
            request = rows.request
            distinct = rows.distinct or DistinctIds(request.ids, request.padding)
            ctx.parts.append((request.module, bool(request.bags), distinct, request.counts(distinct)))
        # A tensor that was made in inference mode cannot join a graph.
        return tuple(rows.tensor.clone() if rows.tensor.is_inference() else rows.tensor.detach() for rows in group)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[None, None]:
        for (module, summed, distinct, counts), gradient in zip(ctx.parts, gradients, strict=True):
            if gradient is None:
                continue
            if summed:
                sums = gradient.detach()[: len(distinct.ids)].to(torch.float32, copy=True)
            else:
                sums = distinct.sum(gradient)
            module._receive_gradients(distinct.ids, sums, counts)
        return None, None


def _finished_read(request: Request) -> Slot | tuple[SparseTable, Ids] | None:
    """The read whose answer is the request's output, if there is one and it is the cheaper way."""
    table = request.module.table
    if request.bags:
        poolable = not request.training and request.dtype is torch.float32
        return request.bags.pooled_slot(table, request.ids, request.padding) if poolable else None
    if request.device is not CPU:
        return None
    if request.padding is None:
        return table, request.ids
    return None if request.training else Slot(table, request.ids, padding_id=request.padding)


def _read(missing: Sequence[Rows]) -> list[Floats]:
    """Takes one round trip, or more if the modules differ in their client or in what they read for a new id."""
    groups: defaultdict[tuple[Client, bool, bool], list[Rows]] = defaultdict(list)
    for rows in missing:
        module, training = rows.request.module, rows.request.training
        groups[module._ps, training, training or module._initial_values].append(rows)
    for (ps, training, initial_values), group in groups.items():
        reads = [rows.read for rows in group]
        answers = ps.pull(reads) if training else ps.lookup(reads, initial_values=initial_values)
        for rows, values in zip(group, answers, strict=True):
            rows.values = values
    return cast("list[Floats]", [rows.values for rows in missing])


def _upload(new: Iterable[Rows]) -> None:
    by_device: defaultdict[torch.device, list[Rows]] = defaultdict(list)
    for rows in new:
        if rows.distinct is None and rows.request.device is CPU and rows.request.dtype is torch.float32:
            rows.tensor = torch.from_numpy(rows.values)
        else:
            by_device[rows.request.device].append(rows)
    for device, group in by_device.items():
        tensors = upload([_padded(rows) for rows in group], device)
        indices = iter(upload([rows.distinct.indices for rows in group if rows.distinct], device))
        for rows, tensor in zip(group, tensors, strict=True):
            rows.tensor = tensor.to(rows.request.dtype)
            if rows.distinct:
                rows.distinct.device_indices = next(indices)
                if rows.request.bags is None:
                    rows.tensor = torch.embedding(rows.tensor, rows.distinct.device_indices)


def _padded(rows: Rows) -> Floats:
    assert rows.values is not None
    if rows.distinct is None or rows.request.padding is None:
        return rows.values
    return np.concatenate([rows.values, np.zeros((1, rows.values.shape[1]), np.float32)])
