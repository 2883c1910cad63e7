"""The base class of the embedding modules, which holds their table and their state between steps."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from emberps._arrays import as_ids, for_each_id
from emberps._client import Client
from emberps._errors import InvalidArgumentError, NotFoundError
from emberps._lookup import Slot
from emberps._specs import IfExists, InitializerSpec, OptimizerSpec, TableOptions, any_option
from emberps._tables import SparseTable
from emberps._types import Floats, Ids
from emberps.torch._gradients import PendingGradients
from emberps.torch._prefetch import Prefetched
from emberps.torch._replica import Replica
from emberps.torch._tensors import Input, on_host

if TYPE_CHECKING:
    from typing_extensions import Unpack

_STAND_IN = "pending_rows"


class TableModule(nn.Module):
    """What Embedding and EmbeddingBag share."""

    def __init__(
        self,
        ps: Client,
        name: str,
        dim: int | None = None,
        optimizer: OptimizerSpec | None = None,
        initializer: InitializerSpec | None = None,
        *,
        padding_idx: int | None = None,
        freeze: bool = False,
        if_exists: IfExists = "resume",
        **options: Unpack[TableOptions],
    ) -> None:
        super().__init__()
        replica = Replica.of(ps)
        self.padding_idx = None if padding_idx is None else int(as_ids(padding_idx))
        self.table = _open(ps, name, dim, optimizer, initializer, if_exists, options)
        self.embedding_dim = self.table.dim
        # Only a converted module knows how many rows it had.
        self.num_embeddings: int | None = None
        self.freeze = freeze
        self._ps = ps
        self._first_lr = optimizer.lr if optimizer else None
        self._gradients = PendingGradients(self.table.dim)
        self._prefetched = Prefetched()
        # This empty tensor carries the dtype and the device that `to` and `half` have chosen.
        self._output_like = torch.empty(0)
        replica.embeddings.add(self)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, {self.embedding_dim}{padding}"

    def _compute(self, indices: Tensor, rows: Tensor, padding: int | None, *arguments: Any) -> Tensor:
        raise NotImplementedError

    def _pooled_slot(self, ids: Ids, *arguments: Any) -> Slot | None:
        """The lookup that has the servers compute the output, if there is one."""
        return None

    def _for_each_id(self, values: Input, what: str, ids: Ids, *arguments: Any) -> Floats:
        """Gives each id the value of its sample."""
        return for_each_id(on_host(values), what, ids.shape)

    def _receive_gradients(self, ids: Ids, counts: Floats | None, gradients: Tensor) -> None:
        self._gradients.add(ids, gradients[: len(ids)], counts)
        # The stand-in is listed as a parameter only while it has gradients. So clipping finds it, but other optimizers
        # and DistributedDataParallel, which take their parameters earlier, do not.
        self._parameters[_STAND_IN] = self._gradients.parameter

    def _before_step(self) -> None:
        """An optimizer calls this for each step, even an empty one, once it has read the gradients."""
        self._prefetched.before_step()
        self._drop_gradients()

    def _forget_prefetches(self) -> None:
        self._prefetched.clear()

    def _on_rows_replaced(self) -> None:
        self._forget_prefetches()

    def _drop_gradients(self) -> None:
        self._gradients.clear()
        self._parameters.pop(_STAND_IN, None)

    def _apply(self, fn: Callable[[Tensor], Tensor], *_: Any, **__: Any) -> TableModule:
        """Records the dtype and the device of `to`, `half` and the like, which all call this."""
        self._output_like = fn(self._output_like)
        return self

    def _save_to_state_dict(self, *_: Any, **__: Any) -> None:
        """Saves nothing: the rows belong in the servers' checkpoints, and the stand-in holds only gradients."""

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        self._drop_gradients()
        super()._load_from_state_dict(*arguments, **keywords)


def table_modules(model: nn.Module) -> dict[str, TableModule]:
    return {path: module for path, module in model.named_modules() if isinstance(module, TableModule)}


def dense_parameters(model: nn.Module) -> dict[str, Tensor]:
    stand_ins = {id(module._gradients.parameter) for module in table_modules(model).values()}
    return {name: each for name, each in model.named_parameters() if id(each) not in stand_ins and each.numel() > 0}


def _open(
    ps: Client,
    name: str,
    dim: int | None,
    optimizer: OptimizerSpec | None,
    initializer: InitializerSpec | None,
    if_exists: IfExists,
    options: TableOptions,
) -> SparseTable:
    if dim is not None and (optimizer, initializer, if_exists) == (None, None, "resume") and not any_option(options):
        with contextlib.suppress(NotFoundError):
            table = ps.sparse_table(name)
            if table.dim != dim:
                raise InvalidArgumentError(f"table {name!r} exists with dim {table.dim}, but was asked for with {dim}")
            return table
    return ps.sparse_table(name, dim, optimizer, initializer, if_exists=if_exists, **options)
