"""Notices the uses of an embedding whose result would differ from plain PyTorch's, and warns."""

from __future__ import annotations

import copy
import sys
import uuid
from collections.abc import Sequence

from torch import Tensor, nn

from emberps.torch._gradients import PendingGradients
from emberps.torch._names import listed
from emberps.torch._warnings import warn

# Looking at gradients takes a pass or two, and accumulating them seldom takes this many.
_PASSES_WITHOUT_OPTIMIZER = 3
_PASSES_WITHOUT_STEP = 257

# What a program may do to the empty weight that `parameters()` lists, in the belief that it holds the rows.
_PENALTY = (
    "the loss has a term over parameters(), which leaves out the rows of {}. Give their optimizer weight_decay, or put "
    "the penalty on the lookups' outputs"
)
_CLIPPING = (
    "the gradients of {} were not clipped, since the list of parameters was made before backward(). Call "
    "model.parameters() anew each time"
)
_NO_GRADIENT = (
    "only dense parameters got gradients, and not the rows of {}. torch.autograd.grad and backward(inputs=) leave the "
    "rows out: use a plain backward(), or freeze the embeddings"
)
_HOOKS = "the hooks on parameters() never see the gradients of {}. Register them on the lookups' outputs"


class _Watched(nn.Parameter):
    """Notes that PyTorch's clipping has come by. A parameter has this base class only until its first step."""

    @property
    def grad(self) -> Tensor | None:
        if sys._getframe(1).f_globals.get("__name__") == "torch.nn.utils.clip_grad":
            self.__dict__["clipped"] = True
        return super().grad

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        Tensor.grad.__set__(self, gradient)


def _start_watching(parameter: Tensor) -> None:
    parameter.__dict__.pop("clipped", None)
    if _Watched not in type(parameter).__bases__:
        parameter.__class__ = type(type(parameter).__name__, (_Watched, type(parameter)), {})


def _stop_watching(parameter: Tensor) -> bool:
    """Returns whether it was clipped."""
    if _Watched in type(parameter).__bases__:
        parameter.__class__ = type(parameter).__bases__[1]
    return parameter.__dict__.pop("clipped", False)


class _History:
    """Names the state of a table's rows, for a module and its copies."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        self.changes = 0
        self.last_replacement: object = None


class Usage:
    """One module's record. The module reports each event to it."""

    def __init__(self, table: str) -> None:
        self._table = table
        self._history = _History()
        self._changes_seen = 0
        self._restored = False
        self._doubts: list[str] = []
        self._called_in_eval = False
        self._passes = 0
        self._awaits_backward = False
        self._stepped = False
        # An optimizer sets this until its first step.
        self._watched: PendingGradients | None = None

    def of_copy(self) -> Usage:
        usage = copy.copy(self)
        usage._doubts, usage._passes, usage._called_in_eval = self._doubts.copy(), 0, False
        usage._watched, usage._stepped = None, False
        return usage

    @property
    def version(self) -> str:
        return f"{self._history.name}-{self._history.changes}"

    @property
    def trained_since_restore(self) -> bool:
        return self._history.changes > 0 and not self._restored

    def doubt(self, message: str) -> None:
        """Warns at the next lookup, unless the rows are replaced first."""
        if message not in self._doubts:
            self._doubts.append(message)

    def watch(self, gradients: PendingGradients) -> None:
        """Watches the parameters until `end_watches`, unless a step has already given the empty weight a gradient."""
        if not self._stepped:
            self._watched = gradients

    def on_lookup(self, wants_gradient: bool, gets_gradient: bool) -> None:
        if wants_gradient:
            self._called_in_eval = not gets_gradient
            self._awaits_backward = gets_gradient
        if self._changes_seen != self._history.changes:
            self._changes_seen = self._history.changes
            warn(
                f"a model and its deep copies share the rows of {self._table!r}, which another of them has trained "
                "since the copy. For a snapshot, use emberps.torch.save, or emberps.torch.to_plain on the copy"
            )
        while self._doubts:
            warn(self._doubts.pop())

    def on_gradient(self, *, has_optimizer: bool) -> None:
        # This waits for the backward pass, since torch.compile would compile again for a weight of another class.
        if self._watched:
            _start_watching(self._watched.empty)
            _start_watching(self._watched.parameter)
        if not self._awaits_backward:
            return
        self._awaits_backward = False
        self._passes += 1
        if self._passes == (_PASSES_WITHOUT_STEP if has_optimizer else _PASSES_WITHOUT_OPTIMIZER):
            warn(
                f"the rows of {self._table!r} have had {self._passes} backward passes and no step. Only "
                "emberps.torch.Optimizer trains them: call its step(), or freeze the embedding"
            )

    def on_step(self, *, trained: bool) -> None:
        # In sync mode zero_grad() takes an empty step, which must not hide that step() is never called.
        if self._stepped:
            self._passes = 0
        if trained:
            self._history.changes += 1
            self._changes_seen, self._restored = self._history.changes, False
        if self._called_in_eval:
            self._called_in_eval = False
            warn(
                f"{self._table!r} was called in eval() before this step, so its rows got no gradient from that call. "
                "Pass train_in_eval=True to train them as PyTorch would, or else freeze them or use torch.no_grad()"
            )

    def on_rows_replaced(self, event: object) -> None:
        """One `event` may be reported to a module and its copies, and is one change."""
        self._doubts.clear()
        self._history.changes += event is not self._history.last_replacement
        self._history.last_replacement = event
        self._changes_seen, self._restored = self._history.changes, True

    def on_state_dict_loaded(self, version: object, *, frozen: bool, restore_may_follow: bool) -> None:
        """`version` is what the state dict says of the rows that it went with."""
        if version == self.version or self._restored or (frozen and self._history.changes == 0):
            return
        message = (
            f"a state dict holds no rows, so load_state_dict has left those of {self._table!r} as they are. Use "
            "emberps.torch.save and load to go back to a whole model, or warm_start for a plain model's state dict"
        )
        if restore_may_follow:
            self.doubt(message)
        else:
            warn(message)

    def _end_watch(self) -> list[str]:
        gradients, self._watched, self._stepped = self._watched, None, True
        if gradients is None:
            return []
        empty = gradients.empty
        clipped_empty, clipped_rows = _stop_watching(empty), _stop_watching(gradients.parameter)
        found = {
            _PENALTY: empty.grad is not None,
            _CLIPPING: clipped_empty and not clipped_rows and gradients.parameter.grad is not None,
            _HOOKS: empty._backward_hooks or getattr(empty, "_post_accumulate_grad_hooks", None),
        }
        return [message for message, applies in found.items() if applies]


def end_watches(usages: Sequence[Usage], *, has_gradients: bool) -> None:
    """Warns at an optimizer's first step of what has reached the empty weights instead of the rows."""
    awaiting = [usage._table for usage in usages if usage._awaits_backward]
    if has_gradients and awaiting and not any(usage._passes for usage in usages):
        warn(_NO_GRADIENT.format(listed(awaiting)))
    tables: dict[str, list[str]] = {}
    for usage in usages:
        for message in usage._end_watch():
            tables.setdefault(message, []).append(usage._table)
    for message, names in tables.items():
        warn(message.format(listed(names)))
