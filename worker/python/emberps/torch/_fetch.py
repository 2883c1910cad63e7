"""Fetches the rows for many requests in one round trip, and computes their outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from emberps._client import Client
from emberps._lookup import Slot
from emberps._types import Floats
from emberps.torch._distinct import DistinctIds
from emberps.torch._request import Request
from emberps.torch._tensors import download, upload

# The input of every lookup in the autograd graph, through which it needs a gradient. It never gets one itself.
ANCHOR = torch.zeros((), device="cpu", requires_grad=True)


class Rows:
    """What is read for one request, and for any other that equals it.

    With `distinct`, there is a row per distinct id, and a last one of zeros if the module pads. Without, the servers'
    answer is the output itself.
    """

    __slots__ = ("distinct", "request", "slot", "tensor", "values")

    def __init__(self, request: Request, *, distinct: bool = False) -> None:
        module = request.module
        module._check_range(request.ids)
        self.request = request
        self.distinct: DistinctIds | None = None
        self.values: Floats | None = None
        self.tensor: Tensor
        if module._prefetched and not distinct:
            self.distinct = DistinctIds(request.ids, request.padding)
            self.values = module._prefetched.take(self.distinct.ids, request.training)
        slot = None if distinct or request.training or self.values is not None else _finished_slot(request)
        if slot is None:
            self.distinct = self.distinct or DistinctIds(request.ids, request.padding)
            slot = Slot(module.table, self.distinct.ids)
        else:
            self.distinct = None
        self.slot = slot


Fetched = dict[Hashable, Rows]


def key_of(request: Request) -> Hashable:
    """Requests with equal keys read the same rows. Outside training, the servers may pool each one's bags."""
    if request.bags and not request.training:
        return request
    ids = request.ids
    return request.module, request.training, request.padding, request.device, request.dtype, ids.shape, ids.tobytes()


def outputs_of(requests: Sequence[Request], fetched: Fetched) -> list[Tensor]:
    """Reads the rows that are not among those `fetched` already, and adds them there."""
    download_ids(requests)
    new: Fetched = {}
    rows = []
    for request in requests:
        key = key_of(request)
        rows.append(fetched.get(key) or new.get(key) or new.setdefault(key, Rows(request)))
    missing = [each for each in new.values() if each.values is None]
    for each, values in zip(missing, _read(missing), strict=True):
        each.values = values
    _upload(new.values())
    fetched.update(new)

    pairs = list(zip(requests, rows, strict=True))
    trained = [pair for pair in pairs if pair[0].gets_gradient]
    attached = iter(_Attach.apply(ANCHOR, trained) if trained else ())
    return [_pool(*pair, next(attached) if pair[0].gets_gradient else gather(*pair)) for pair in pairs]


def gather(request: Request, rows: Rows) -> Tensor:
    """A tensor of the request's own: its output, or the rows that its bags will pool."""
    if rows.distinct is None:
        return rows.tensor.clone()
    if request.bags:
        return rows.tensor.detach()
    assert rows.distinct.device_indices is not None
    return torch.embedding(rows.tensor, rows.distinct.device_indices)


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
            request.ids, request.device_ids = ids, None


class _Attach(torch.autograd.Function):
    """Gathers for many requests as one node of the autograd graph, whose backward pass gives the modules their rows."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Tensor, ...]:
        pairs: list[tuple[Request, Rows]] = inputs[1]
        context.set_materialize_grads(False)
        context.parts = [
            (request.module, bool(request.bags), rows.distinct, request.counts(rows.distinct))
            for request, rows in pairs
            if rows.distinct
        ]
        return tuple(gather(*pair) for pair in pairs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[None, None]:
        for (module, summed, distinct, counts), gradient in zip(context.parts, gradients, strict=True):
            if gradient is None:
                continue
            if summed:
                sums = gradient.detach()[: len(distinct.ids)].to(torch.float32, copy=True)
            else:
                sums = distinct.sum(gradient)
            module._receive_gradients(distinct.ids, sums, counts)
        return None, None


def _finished_slot(request: Request) -> Slot | None:
    """The lookup whose answer is the request's output, if that is the cheaper way."""
    table = request.module.table
    if request.bags:
        return request.bags.pooled_slot(table, request.ids, request.padding) if request.dtype == torch.float32 else None
    return Slot(table, request.ids, padding_id=request.padding) if request.device.type == "cpu" else None


def _read(missing: Sequence[Rows]) -> list[Floats]:
    """Takes one round trip, or more if the modules differ in their client or in what they read for a new id."""
    groups: defaultdict[tuple[Client, bool, bool], list[Rows]] = defaultdict(list)
    for rows in missing:
        module, training = rows.request.module, rows.request.training
        groups[module._ps, training, training or module._initial_values].append(rows)
    values: dict[Rows, Floats] = {}
    for (ps, training, initial_values), group in groups.items():
        if training:
            answers = ps.pull([(rows.slot.table, rows.slot.ids) for rows in group])
        else:
            answers = ps.lookup([rows.slot for rows in group], initial_values=initial_values)
        values.update(zip(group, answers, strict=True))
    return [values[rows] for rows in missing]


def _upload(new: Iterable[Rows]) -> None:
    by_device: defaultdict[torch.device, list[Rows]] = defaultdict(list)
    for rows in new:
        by_device[rows.request.device].append(rows)
    for device, group in by_device.items():
        for rows, tensor in zip(group, upload([_padded(rows) for rows in group], device), strict=True):
            rows.tensor = tensor if tensor.dtype == rows.request.dtype else tensor.to(rows.request.dtype)
        numbered = [rows.distinct for rows in group if rows.distinct]
        for distinct, tensor in zip(numbered, upload([each.indices for each in numbered], device), strict=True):
            distinct.device_indices = tensor


def _padded(rows: Rows) -> Floats:
    assert rows.values is not None
    if rows.distinct is None or rows.request.padding is None:
        return rows.values
    return np.concatenate([rows.values, np.zeros((1, rows.values.shape[1]), np.float32)])


def _pool(request: Request, rows: Rows, gathered: Tensor) -> Tensor:
    if request.bags is None or rows.distinct is None:
        return gathered
    assert rows.distinct.device_indices is not None
    padding = None if request.padding is None else len(rows.distinct.ids)
    # Activation checkpointing matches the tensors that two runs save, and may run this on either side of its border.
    with torch.autograd.graph.saved_tensors_hooks(_same, _same):
        return request.bags.pool(rows.distinct.device_indices, gathered, padding)


def _same(tensor: Tensor) -> Tensor:
    return tensor.detach()
