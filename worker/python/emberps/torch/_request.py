"""One call of an embedding module."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from emberps._arrays import as_ids, for_each_id
from emberps._errors import InvalidArgumentError
from emberps._types import Floats, Ids
from emberps.torch._bags import Bags
from emberps.torch._distinct import DistinctIds
from emberps.torch._table_module import TableModule
from emberps.torch._tensors import Input, on_host


class Request:
    """A copy of all that decides a call's output but the rows, so that those may be fetched later."""

    __slots__ = (
        "_clicks",
        "_shows",
        "bags",
        "device",
        "device_ids",
        "dtype",
        "gets_gradient",
        "ids",
        "module",
        "padding",
        "training",
    )

    def __init__(
        self,
        module: TableModule,
        input: Input,
        bags: Bags | None = None,
        shows: Input | None = None,
        clicks: Input | None = None,
    ) -> None:
        self.module = module
        self.bags = bags
        self.padding = module.padding_idx
        self.dtype = module._output_like.dtype
        # Ids on a device come to the host later, together with those of the other requests, and then fill `ids`.
        self.device_ids: Tensor | None = None
        self.ids: Ids
        if not isinstance(input, Tensor):
            self.device, self.ids = module._output_like.device, as_ids(input).copy()
        elif input.is_cpu and input.dtype == torch.int64:
            self.device, self.ids = input.device, input.numpy().copy()
        elif input.dtype in (torch.int64, torch.int32) and not input.is_cpu:
            self.device, self.device_ids = input.device, input.to(torch.int64, copy=True)
        else:
            self.device, self.ids = input.device, as_ids(on_host(input)).copy()
        self.training = self.gets_gradient = False
        self._shows = None if shows is None else np.array(on_host(shows))
        self._clicks = None if clicks is None else np.array(on_host(clicks))

    def begin(self) -> Request:
        """Decides by the module's and autograd's modes how the rows are read, and whether they get gradients."""
        self.training, self.gets_gradient = self.module._begin_lookup(torch.is_grad_enabled())
        return self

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
        for column, what, given in ((1, "shows", self._shows), (2, "clicks", self._clicks)):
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
