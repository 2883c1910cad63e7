"""Notices the uses of an embedding whose result would differ from plain PyTorch's, and warns."""

from __future__ import annotations

import copy
import uuid

from emberps.torch._warnings import warn

# Looking at gradients takes a pass or two, and accumulating them seldom takes this many.
_PASSES_WITHOUT_OPTIMIZER = 3
_PASSES_WITHOUT_STEP = 257


class _History:
    """Names the state of a table's rows, for a module and its copies."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        self.changes = 0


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

    def of_copy(self) -> Usage:
        usage = copy.copy(self)
        usage._doubts, usage._passes, usage._called_in_eval = self._doubts.copy(), 0, False
        return usage

    @property
    def version(self) -> str:
        return f"{self._history.name}-{self._history.changes}"

    def doubt(self, message: str) -> None:
        """Warns at the next lookup, unless the rows are replaced first."""
        if message not in self._doubts:
            self._doubts.append(message)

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
        self._passes = 0
        if trained:
            self._change(restored=False)
        if self._called_in_eval:
            self._called_in_eval = False
            warn(
                f"{self._table!r} was called in eval() before this step, so its rows got no gradient from that call. "
                "Pass train_in_eval=True to train them as PyTorch would, or else freeze them or use torch.no_grad()"
            )

    def on_rows_replaced(self) -> None:
        self._doubts.clear()
        self._change(restored=True)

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

    def _change(self, *, restored: bool) -> None:
        self._history.changes += 1
        self._changes_seen = self._history.changes
        self._restored = restored
