"""The embedding modules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from emberps._arrays import for_each_id
from emberps._client import Client
from emberps._errors import InvalidArgumentError
from emberps._lookup import Slot
from emberps._specs import IfExists, InitializerSpec, OptimizerSpec, Pooling, TableOptions
from emberps._types import Floats, Ids
from emberps.torch._request import Request, outputs_of, start_prefetch
from emberps.torch._table_module import TableModule
from emberps.torch._tensors import Input, on_host

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Embedding(TableModule):
    """`nn.Embedding` over a sparse table, which takes any 64-bit id or string.

    All arguments but `padding_idx` and `freeze` are those of `ps.sparse_table`; with no more of a definition than
    `dim`, an existing table is taken as it is. The id `padding_idx` reads as zeros and is never sent. After `eval()`,
    ids that are not stored read as zeros, and no gradient is kept.

    A call may give `shows` and `clicks`, one per sample, for a table that keeps counts.
    """

    def forward(self, input: Input, *, shows: Input | None = None, clicks: Input | None = None) -> Tensor:
        return outputs_of([Request(self, input, shows=shows, clicks=clicks)])[0]

    def prefetch(self, input: Input, *, fresh: bool = False) -> None:
        """Starts to fetch the rows for a later call with these ids. They miss the one step that may come between.

        With `fresh`, the servers only load the rows into their caches. The later call fetches them, and misses no step.
        """
        start_prefetch([Request(self, input)], fresh)

    def _compute(self, indices: Tensor, rows: Tensor, padding: int | None, *arguments: Any) -> Tensor:
        if arguments:
            raise InvalidArgumentError(f"embedding {self.table.name!r} takes ids alone")
        return nn.functional.embedding(indices, rows, padding)


class EmbeddingBag(TableModule):
    """`nn.EmbeddingBag` over a sparse table. Other arguments are those of `Embedding`. A bag is a sample.

    After `eval()` the servers pool, if the mode is "sum" or "mean" and the output is float32.
    """

    def __init__(
        self,
        ps: Client,
        name: str,
        dim: int | None = None,
        optimizer: OptimizerSpec | None = None,
        initializer: InitializerSpec | None = None,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        freeze: bool = False,
        if_exists: IfExists = "resume",
        **options: Unpack[TableOptions],
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgumentError(f"mode is 'sum', 'mean' or 'max', and cannot be {mode!r}")
        super().__init__(
            ps,
            name,
            dim,
            optimizer,
            initializer,
            padding_idx=padding_idx,
            freeze=freeze,
            if_exists=if_exists,
            **options,
        )
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: Input,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
        *,
        shows: Input | None = None,
        clicks: Input | None = None,
    ) -> Tensor:
        return outputs_of([Request(self, input, offsets, per_sample_weights, shows=shows, clicks=clicks)])[0]

    def prefetch(self, input: Input, *, fresh: bool = False) -> None:
        """As `Embedding.prefetch`."""
        start_prefetch([Request(self, input)], fresh)

    def _pooled_slot(self, ids: Ids, *arguments: Any) -> Slot | None:
        offsets, weights = (None if each is None else torch.as_tensor(each) for each in (*arguments, None, None)[:2])
        # Unusual arguments are pooled locally, so that they get PyTorch's own results and errors.
        if self.mode == "max" or self._output_like.dtype != torch.float32 or ids.ndim != (2 if offsets is None else 1):
            return None
        if weights is not None and (self.mode != "sum" or weights.requires_grad or not weights.isfinite().all()):
            return None
        starts = None if offsets is None else on_host(offsets)
        if offsets is not None and self.include_last_offset:
            if offsets.ndim != 1 or len(offsets) == 0 or offsets[-1] != len(ids):
                return None
            starts = on_host(offsets[:-1])
        factors = None if weights is None else on_host(weights)
        pooling: Pooling = "sum" if self.mode == "sum" else "mean"
        return Slot(self.table, ids, pooling=pooling, offsets=starts, weights=factors, padding_id=self.padding_idx)

    def _for_each_id(self, values: Input, what: str, ids: Ids, *arguments: Any) -> Floats:
        if not arguments or arguments[0] is None:
            return super()._for_each_id(values, what, ids)
        starts = np.asarray(on_host(arguments[0]))[: -1 if self.include_last_offset else None]
        for_each_bag = for_each_id(on_host(values), what, starts.shape)
        return for_each_bag[np.searchsorted(starts, np.arange(ids.size), "right") - 1]

    def _compute(self, indices: Tensor, rows: Tensor, padding: int | None, *arguments: Any) -> Tensor:
        offsets, weights = (*arguments, None, None)[:2]
        # PyTorch 1.13 fails if only the weights need a gradient. The rows' extra gradient is never collected.
        if isinstance(weights, Tensor) and weights.requires_grad:
            rows.requires_grad_()
        return nn.functional.embedding_bag(
            indices,
            rows,
            None if offsets is None else torch.as_tensor(offsets).to(rows.device, torch.int64),
            mode=self.mode,
            per_sample_weights=None if weights is None else torch.as_tensor(weights).to(rows),
            # The flag means nothing for a matrix of ids, where PyTorch 1.13 would lose the last bag or crash.
            include_last_offset=self.include_last_offset and offsets is not None,
            padding_idx=padding,
        )


class EmbeddingCollection(nn.ModuleDict):
    """A dictionary of `Embedding` and `EmbeddingBag` modules that fetches a whole batch in one round trip.

    It maps a dictionary of features to one of outputs. A feature is its module's ids, or a tuple of its arguments.
    `shows` and `clicks`, one per sample, go to every module.
    """

    def forward(
        self, features: Mapping[str, Any], *, shows: Input | None = None, clicks: Input | None = None
    ) -> dict[str, Tensor]:
        return dict(zip(features, outputs_of(self._requests(features, shows, clicks)), strict=True))

    def prefetch(self, features: Mapping[str, Any], *, fresh: bool = False) -> None:
        """As `Embedding.prefetch`."""
        start_prefetch(self._requests(features), fresh)

    def _requests(
        self, features: Mapping[str, Any], shows: Input | None = None, clicks: Input | None = None
    ) -> list[Request]:
        requests = []
        for name, feature in features.items():
            module = self._modules.get(name)
            if not isinstance(module, TableModule):
                raise InvalidArgumentError(f"feature {name!r} has no Ember embedding among {list(self)}")
            arguments = feature if isinstance(feature, tuple) else (feature,)
            requests.append(Request(module, *arguments, shows=shows, clicks=clicks))
        return requests
