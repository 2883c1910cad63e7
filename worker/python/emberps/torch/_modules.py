"""The embedding modules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn

from emberps._client import Client
from emberps._errors import InvalidArgumentError
from emberps._specs import IfExists, InitializerSpec, OptimizerSpec, TableOptions
from emberps.torch._bags import Bags
from emberps.torch._compile_support import CAN_COMPILE, is_compiling
from emberps.torch._compiled import traced_output
from emberps.torch._fetch import start_prefetch
from emberps.torch._fusion import immediate_outputs_of, output_of
from emberps.torch._request import Request
from emberps.torch._table_module import TableModule
from emberps.torch._tensors import Input

if TYPE_CHECKING:
    from typing_extensions import Unpack

Call = tuple[TableModule, Input, Bags | None]


class Embedding(TableModule):
    """`nn.Embedding` over a sparse table, which takes any 64-bit id or string.

    All arguments but `padding_idx`, `freeze` and `train_in_eval` are those of `ps.sparse_table`; with no more of a
    definition than `dim`, an existing table is taken as it is. The id `padding_idx` reads as zeros and is never sent.
    After `eval()`, ids that are not stored read as zeros and no gradient is kept, unless `train_in_eval` is set.

    A call may give `shows` and `clicks`, one per sample, for a table that keeps counts.
    """

    def forward(self, input: Input, *, shows: Input | None = None, clicks: Input | None = None) -> Tensor:
        return _call(self, input, None, shows, clicks)

    def prefetch(self, input: Input, *, fresh: bool = False) -> None:
        """Starts to fetch the rows for a later call with these ids. They miss the one step that may come between.

        With `fresh`, the servers only load the rows into their caches. The later call fetches them, and misses no step.
        """
        _prefetch([(self, input, None)], fresh)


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
        train_in_eval: bool = False,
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
            train_in_eval=train_in_eval,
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
        return _call(self, input, self._bags(offsets, per_sample_weights), shows, clicks)

    def prefetch(self, input: Input, *, fresh: bool = False) -> None:
        """As `Embedding.prefetch`."""
        _prefetch([(self, input, None)], fresh)

    def _bags(self, offsets: Input | None = None, weights: Input | None = None) -> Bags:
        return Bags(self.mode, self.include_last_offset, _copy_of(offsets), _copy_of(weights))


class EmbeddingCollection(nn.ModuleDict):
    """A dictionary of `Embedding` and `EmbeddingBag` modules that fetches a whole batch in one round trip.

    It maps a dictionary of features to one of outputs. A feature is its module's ids, or a tuple of its arguments.
    `shows` and `clicks`, one per sample, go to every module.
    """

    def forward(
        self, features: Mapping[str, Any], *, shows: Input | None = None, clicks: Input | None = None
    ) -> dict[str, Tensor]:
        return dict(zip(features, _outputs(self._calls(features), shows, clicks), strict=True))

    def prefetch(self, features: Mapping[str, Any], *, fresh: bool = False) -> None:
        """As `Embedding.prefetch`."""
        _prefetch(self._calls(features), fresh)

    def _calls(self, features: Mapping[str, Any]) -> list[Call]:
        calls = []
        for name, feature in features.items():
            module = self._modules.get(name)
            if not isinstance(module, TableModule):
                raise InvalidArgumentError(f"feature {name!r} has no Ember embedding among {list(self)}")
            input, *arguments = feature if isinstance(feature, tuple) else (feature,)
            if arguments and not isinstance(module, EmbeddingBag):
                raise InvalidArgumentError(f"embedding {module.table.name!r} takes ids alone")
            calls.append((module, input, module._bags(*arguments) if isinstance(module, EmbeddingBag) else None))
        return calls


def _call(module: TableModule, input: Input, bags: Bags | None, shows: Input | None, clicks: Input | None) -> Tensor:
    if is_compiling():
        return _outputs([(module, input, bags)], shows, clicks)[0]
    training, gets_gradient = module._begin_lookup(torch.is_grad_enabled())
    return output_of(Request(module, input, bags, shows, clicks, training, gets_gradient))


def _outputs(calls: list[Call], shows: Input | None, clicks: Input | None) -> list[Tensor]:
    if not is_compiling():
        return immediate_outputs_of(_requests(calls, shows, clicks, torch.is_grad_enabled()))
    if CAN_COMPILE and shows is None and clicks is None and all(isinstance(input, Tensor) for _, input, _ in calls):
        return [traced_output(module, cast(Tensor, input), bags) for module, input, bags in calls]
    return torch._dynamo.disable(_outputs)(calls, shows, clicks)  # type: ignore[attr-defined]


def _prefetch(calls: list[Call], fresh: bool) -> None:
    start_prefetch(_requests(calls, None, None, grad_enabled=False), fresh)


def _requests(calls: list[Call], shows: Input | None, clicks: Input | None, grad_enabled: bool) -> list[Request]:
    return [Request(*call, shows, clicks, *call[0]._begin_lookup(grad_enabled)) for call in calls]


def _copy_of(values: Input | None) -> Tensor | None:
    return None if values is None else torch.as_tensor(values).clone()
