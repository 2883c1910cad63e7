"""One call of an embedding module."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from emberps._arrays import as_ids, for_each_id
from emberps._errors import InvalidArgumentError
from emberps._types import Floats, Ids
from emberps.torch._bags import Bags
from emberps.torch._distinct import DistinctIds
from emberps.torch._table_module import TableModule
from emberps.torch._tensors import CPU, Input, on_host

_NO_COUNTS = (None, None)


class Request:
    """A copy of all that decides a call's output but the rows, so that those may be fetched later.

    Requests with equal keys read the same rows. There is no key while the ids are on a device.
    """

    __slots__ = (
        "_counts",
        "bags",
        "device",
        "device_ids",
        "dtype",
        "gets_gradient",
        "ids",
        "key",
        "module",
        "padding",
        "training",
    )

    def __init__(
        self,
        module: TableModule,
        input: Input,
        bags: Bags | None,
        shows: Input | None,
        clicks: Input | None,
        training: bool,
        gets_gradient: bool,
    ) -> None:
        self.module = module
        self.bags = bags
        self.padding = module.padding_idx
        self.dtype = module._output_like.dtype
        self.training = training
        self.gets_gradient = gets_gradient
        self._counts = _NO_COUNTS if shows is None and clicks is None else (_copy(shows), _copy(clicks))
        self.device = CPU
        if isinstance(input, Tensor) and input.is_cpu:
            self.take_ids(input.numpy().copy() if input.dtype is torch.int64 else as_ids(on_host(input)).copy())
        elif isinstance(input, Tensor) and input.dtype in (torch.int64, torch.int32):
            # These come to the host later, together with those of the other requests.
            self.device = input.device
            self.key: Hashable = None
            self.device_ids: Tensor | None = input.to(torch.int64, copy=True)
        else:
            like = input if isinstance(input, Tensor) else module._output_like
            self.device = CPU if like.is_cpu else like.device
            self.take_ids(as_ids(on_host(input)).copy())

    def take_ids(self, ids: Ids) -> None:
        self.ids = ids
        self.device_ids = None
        # Outside training, the servers may pool each request's bags.
        own = None if self.training else self.bags
        self.key = self.module, self.training, self.padding, self.device, self.dtype, own, ids.shape, ids.tobytes()

    def output_shape(self) -> tuple[int, ...] | None:
        """None if the arguments will be refused."""
        shape = self.ids.shape if self.device_ids is None else self.device_ids.shape
        if self.bags is None:
            return (*shape, self.module.embedding_dim)
        count = self.bags.count(shape)
        return None if count is None else (count, self.module.embedding_dim)

    def counts(self, distinct: DistinctIds) -> Floats | None:
        """The occurrences, shows and clicks of the distinct ids as columns, if the table uses them."""
        if not self.module.table._uses_counts:
            return None
        columns = np.zeros((self.ids.size, 3), np.float32)
        columns[:, :2] = 1
        for column, what, given in zip((1, 2), ("shows", "clicks"), self._counts, strict=True):
            if given is None:
                continue
            spread = (
                self.bags.for_each_id(given, what, self.ids) if self.bags else for_each_id(given, what, self.ids.shape)
            )
            # The counts are checked now, so that a step is never refused halfway.
            if not (np.isfinite(spread) & (spread >= 0)).all():
                raise InvalidArgumentError(f"{what} must be finite and not negative")
            columns[:, column] = spread.ravel()
        return distinct.sum_array(columns)


def _copy(values: Input | None) -> NDArray[Any] | None:
    return None if values is None else np.array(on_host(values))
