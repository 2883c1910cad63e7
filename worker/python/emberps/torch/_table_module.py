"""The base class of the embedding modules, which holds their table and their state between steps."""

from __future__ import annotations

import contextlib
import copy
import itertools
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor, nn

from emberps import _native
from emberps._arrays import as_ids
from emberps._client import Client
from emberps._errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from emberps._specs import IfExists, InitializerSpec, OptimizerSpec, TableOptions, any_option
from emberps._tables import SparseTable
from emberps._types import Floats, Ids
from emberps.torch._gradients import PendingGradients
from emberps.torch._prefetch import Prefetched
from emberps.torch._replica import Replica
from emberps.torch._tensors import refuse_meta
from emberps.torch._usage import Usage
from emberps.torch._warnings import warn
from emberps.torch._weight import RemoteWeight, warn_of_unchanged_rows

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The state dict's metadata says under this key which rows it went with.
_VERSION_KEY = "emberps_rows"

_numbers = itertools.count()
_by_number: weakref.WeakValueDictionary[int, TableModule] = weakref.WeakValueDictionary()


class TableModule(nn.Module):
    """What Embedding and EmbeddingBag share."""

    # These attributes of nn.Embedding can only be read.
    max_norm = None
    norm_type = 2.0
    scale_grad_by_freq = False
    # Whether an optimizer of PyTorch's may hold the empty weight, and write to it after each step.
    _has_other_optimizer = False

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
        train_in_eval: bool = False,
        if_exists: IfExists = "resume",
        **options: Unpack[TableOptions],
    ) -> None:
        super().__init__()
        Replica.of(ps)
        self.padding_idx = None if padding_idx is None else int(as_ids(padding_idx))
        self.table = _open(ps, name, dim, optimizer, initializer, if_exists, options)
        self.embedding_dim = self.table.dim
        # Only a converted module knows how many rows it had.
        self.num_embeddings: int | None = None
        self.train_in_eval = train_in_eval
        self._ps = ps
        self._read_only = ps.read_only
        self._first_lr = optimizer.lr if optimizer else None
        # Whether eval() reads the initializer's value for an id that is not stored.
        self._initial_values = False
        # The attributes that convert took over from PyTorch's module, and that to_plain gives back.
        self._plain_attributes: list[str] = []
        self._warned_of_range = False
        self._usage = Usage(self.table.name)
        self.__dict__.update(self._own_state())
        self._enrol(requires_grad=not freeze, like=torch.empty(0, device="cpu"))

    @property
    def weight(self) -> RemoteWeight:
        return RemoteWeight(self.table.name, self._gradients.empty, (self.num_embeddings or 0, self.embedding_dim))

    @property
    def freeze(self) -> bool:
        return not self._gradients.empty.requires_grad

    @freeze.setter
    def freeze(self, freeze: bool) -> None:
        self._gradients.empty.requires_grad = not freeze

    def reset_parameters(self) -> None:
        warn_of_unchanged_rows(self.table.name, "reset_parameters")

    def apply(self, fn: Callable[[nn.Module], None]) -> TableModule:
        # A function that picks modules by isinstance passes this one by, and only its code can tell.
        names = getattr(getattr(fn, "__code__", None), "co_names", ())
        if self.num_embeddings is not None and type(self).__name__ in names and "emberps" not in names:
            warn(f"{self.table.name!r} is no nn.{type(self).__name__} since convert, so call apply before convert")
        return super().apply(fn)

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        return super().parameters()

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, *arguments: Any, **keywords: Any
    ) -> Iterator[tuple[str, nn.Parameter]]:
        # DistributedDataParallel asks without `recurse`, and would wait in vain for the gradient of a `weight`.
        listed = recurse or _checkpoint_names_parameters()
        return super().named_parameters(prefix, True, *arguments, **keywords) if listed else iter(())

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, {self.embedding_dim}{padding}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise FailedPreconditionError(
                f"the weight of {self.table.name!r} is on Ember's servers, and cannot be replaced or tied: set it "
                "before convert, or call emberps.torch.warm_start"
            )
        if name in ("max_norm", "scale_grad_by_freq") and value:
            raise InvalidArgumentError(f"Ember has no {name}: leave {self.table.name!r} local with convert(skip=)")
        super().__setattr__(name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> TableModule:
        """The copy shares the table, and has no gradients."""
        twin = memo[id(self)] = type(self).__new__(type(self))
        own = {"table": self.table, "_ps": self._ps, "_usage": self._usage.of_copy(), **self._own_state()}
        own["_parameters"] = type(self._parameters)()
        twin.__dict__.update(copy.deepcopy({k: v for k, v in self.__dict__.items() if k not in own}, memo), **own)
        for name, parameter in self._parameters.items():
            twin._parameters[name] = None if name == "weight" else copy.deepcopy(parameter, memo)
        twin._enrol(requires_grad=not self.freeze, like=self._output_like)
        return twin

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise _NotPicklableError(
            f"Ember's embedding {self.table.name!r} cannot be pickled: save it with emberps.torch.save, build the "
            "model in each process, or go back with emberps.torch.to_plain"
        )

    def _own_state(self) -> dict[str, Any]:
        """The attributes that a copy takes anew."""
        return {
            "_gradients": PendingGradients(),
            "_prefetched": Prefetched(),
            "_optimizers": weakref.WeakSet(),
            # A compiled graph knows the module by this. As a constant it would be compiled again for each model.
            "_number": torch.tensor([next(_numbers)], device="cpu"),
        }

    _gradients: PendingGradients
    _prefetched: Prefetched
    _optimizers: weakref.WeakSet[torch.optim.Optimizer]
    _number: Tensor

    def _enrol(self, *, requires_grad: bool, like: Tensor) -> None:
        self._parameters["weight"] = self._gradients.empty.requires_grad_(requires_grad)
        self._follow(like)
        self.__dict__["_weight_version"] = self._gradients.empty._version
        _by_number[int(self._number)] = self
        Replica.of(self._ps).embeddings.add(self)

    def _follow(self, like: Tensor) -> None:
        # This empty tensor carries the dtype and the device that `to` and `half` have chosen.
        self._output_like = like
        if not like.is_meta:
            self._gradients.empty.follow(like)

    def _reads(self, grad_enabled: bool) -> tuple[bool, bool]:
        """Whether a lookup reads as in training, and whether its rows get gradients."""
        training = (self.training or self.train_in_eval) and not self._read_only
        return training, training and grad_enabled and self._gradients.empty.requires_grad

    def _begin_lookup(self, grad_enabled: bool) -> tuple[bool, bool]:
        """As `_reads`, with the warnings that are due."""
        empty = self._gradients.empty
        if empty._version != self._weight_version:
            # The writer may be another optimizer after a step, or DistributedDataParallel with its broadcast.
            distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
            if self._weight_version is not None and not distributed:
                warn_of_unchanged_rows(self.table.name, "writing to each of parameters()")
            self.__dict__["_weight_version"] = empty._version
        training, gets_gradient = self._reads(grad_enabled)
        self._usage.on_lookup(grad_enabled and empty.requires_grad, gets_gradient)
        return training, gets_gradient

    def _check_range(self, ids: Ids) -> None:
        if self.num_embeddings is None or self._warned_of_range or _native.all_below(ids, self.num_embeddings):
            return
        self._warned_of_range = True
        warn(
            f"{self.table.name!r} was called with an id outside its {self.num_embeddings} rows. PyTorch would raise an "
            "IndexError, but a table takes any id. If you mean that, set the module's num_embeddings to None"
        )

    def _warn_at_next_lookup(self, message: str) -> None:
        """A restore or a warm start before then cancels the warning."""
        self._usage.doubt(message)

    def _receive_gradients(self, ids: Ids, rows: Tensor, counts: Floats | None) -> None:
        if self.freeze:
            return
        self._gradients.add(ids, rows, counts)
        if self._gradients.parameter.grad is not None:
            self._parameters["weight"] = self._gradients.parameter
        self._usage.on_gradient(has_optimizer=bool(self._optimizers))

    def _before_step(self) -> None:
        """An optimizer calls this for each step, even an empty one, once it has read the gradients."""
        trained = self._gradients.received
        self._prefetched.before_step()
        self._drop_gradients()
        if trained:
            # A loop over parameters() may read every gradient until zero_grad.
            self._gradients.empty.grad = torch.empty_like(self._gradients.empty)
        if self._has_other_optimizer:
            self.__dict__["_weight_version"] = None
        self._usage.on_step(trained=trained)

    def _forget_prefetches(self) -> None:
        self._prefetched.clear()

    def _on_rows_replaced(self, event: object) -> None:
        self._forget_prefetches()
        self._usage.on_rows_replaced(event)

    def _drop_gradients(self) -> None:
        self._gradients.clear()
        self._gradients.empty.grad = None
        self._parameters["weight"] = self._gradients.empty

    def _apply(self, fn: Callable[[Tensor], Tensor], *_: Any, **__: Any) -> TableModule:
        """Records the dtype and the device of `to`, `half` and the like, which all call this."""
        self._follow(fn(self._output_like))
        return self

    def _slow_forward(self, *_: Any, **__: Any) -> NoReturn:
        """torch.jit.trace calls this, and would keep the rows of its example as constants."""
        raise FailedPreconditionError(
            f"Ember's embedding {self.table.name!r} cannot be traced: use emberps.torch.to_plain"
        )

    def _save_to_state_dict(self, destination: Any, prefix: str, *_: Any, **__: Any) -> None:
        """Saves no tensor, since the rows belong in the servers' checkpoints."""
        if hasattr(destination, "_metadata"):
            destination._metadata.setdefault(prefix[:-1], {})[_VERSION_KEY] = self._usage.version

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *arguments: Any, **keywords: Any
    ) -> None:
        self._drop_gradients()
        listed = self._parameters.pop("weight")
        try:
            super()._load_from_state_dict(state_dict, prefix, local_metadata, *arguments, **keywords)
        finally:
            self._parameters["weight"] = listed
        if f"{prefix}weight" in state_dict:
            warn_of_unchanged_rows(self.table.name, "load_state_dict")
        elif not self._read_only:
            self._usage.on_state_dict_loaded(
                local_metadata.get(_VERSION_KEY),
                frozen=self.freeze,
                restore_may_follow=bool(Replica.of(self._ps).checkpointers),
            )


class _NotPicklableError(FailedPreconditionError, TypeError):
    """TypeError is what pickle raises for an object that it cannot take."""


def module_numbered(number: Tensor) -> TableModule:
    """The module whose `_number` that is."""
    if (module := _by_number.get(number.tolist()[0])) is None:
        raise FailedPreconditionError("a compiled graph has outlived its Ember embedding")
    return module


def table_modules(model: nn.Module) -> dict[str, TableModule]:
    return {path: module for path, module in model.named_modules() if isinstance(module, TableModule)}


def dense_parameters(model: nn.Module) -> dict[str, Tensor]:
    stand_ins = {id(module._gradients.parameter) for module in table_modules(model).values()}
    dense = {name: each for name, each in model.named_parameters() if id(each) not in stand_ins and each.numel() > 0}
    refuse_meta(dense)
    return dense


def _checkpoint_names_parameters() -> bool:
    """Whether torch.distributed.checkpoint is collecting the names by which it loads an optimizer's parameters.

    It makes the same call to learn which keys a model's state dict must have, so only the caller tells the two apart.
    """
    callers = ((frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in traceback.walk_stack(None))
    return ("torch.distributed.checkpoint.state_dict", "_verify_options") in callers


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
