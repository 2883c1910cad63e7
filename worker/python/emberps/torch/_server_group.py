"""A parameter group whose update runs on the servers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from torch import Tensor

from emberps._specs import SGD
from emberps._tables import Table
from emberps.torch._replica import Replica

# One of `param_groups`.
Group = dict[str, Any]

# These change what an optimizer of PyTorch does unless they are zero, so they matter even to a rule that lacks them.
_SWITCHES = ("weight_decay", "momentum", "dampening", "nesterov", "maximize", "amsgrad", "lr_decay")
_OPTIONS = (*_SWITCHES, "betas", "eps", "initial_accumulator_value", "beta", "l1", "l2", "max_momentum")


class ServerGroup:
    """Some tables with one rule. It keeps their learning rate in line with the "lr" of their entry in `param_groups`.

    The methods take that entry, because `load_state_dict` replaces it.
    """

    def __init__(self, replica: Replica, name: str, tables: Sequence[Table], given_rate: float | None) -> None:
        self.name = name
        self._replica = replica
        self.histories = [replica.history_of(table) for table in tables]
        self.rule = tables[0]._optimizer
        self._rate_was_given = given_rate is not None
        if given_rate is None:
            chosen = self.histories[0].chosen_rate
            given_rate = tables[0].lr if chosen is None else chosen
        # The sum is a new object, so that `begin` can tell whether the user has set the rate, even to the same value.
        self._first_rate = float(given_rate) + 0.0
        self._rate: float | None = None
        self._checked: tuple[Any, ...] | None = None

    @property
    def has_state(self) -> bool:
        return not isinstance(self.rule, SGD) or self.rule.momentum != 0

    def make_entry(self, parameters: list[Tensor]) -> Group:
        return {**asdict(self.rule), "params": parameters, "lr": self._first_rate, "name": self.name}

    def begin(self, group: Group) -> bool:
        """Settles the rate of the first step. Returns whether a stored rate has replaced one that the user gave.

        This cannot be done when the optimizer is made. A faster worker's scheduler may have changed the stored rate
        by then, and this worker's scheduler, which is made later, must start from the given one.
        """
        untouched = group["lr"] is self._first_rate and "initial_lr" not in group
        kept = None
        for history in self.histories:
            history.rate = history.table.lr
            may_keep = not self._rate_was_given or self._first_rate == history.table._optimizer.lr
            if untouched and may_keep and history.chosen_rate is None and history.rate != self._first_rate:
                kept = history.rate
        if kept is None:
            if float(group["lr"]) != self.rule.lr:
                self._mark_chosen()
            return False
        group["lr"] = self._rate = kept
        self._set_rate(kept)
        return self._rate_was_given

    def send_rate(self, group: Group) -> bool:
        """Returns whether the rate has changed."""
        if (rate := float(group["lr"])) == self._rate:
            return False
        if self._set_rate(rate) or self._rate is not None:
            self._mark_chosen()
        self._rate = rate
        return True

    def recheck_rate(self) -> None:
        """Another optimizer of this client may have changed the stored rate."""
        self._rate = None

    def resend_rate(self) -> None:
        self._rate = None
        for history in self.histories:
            history.rate = None

    def on_restore(self, group: Group, tables: Sequence[Table]) -> None:
        self.histories = [self._replica.history_of(table) for table in tables]
        for history in self.histories:
            history.rate = history.table.lr
        group["lr"] = self.histories[0].rate
        self._rate = None

    def ignored_options(self, group: Group) -> list[str]:
        """The keys that ask for something other than the tables' rule. It is empty while they stay as they were."""
        if (options := tuple(map(group.get, _OPTIONS))) == self._checked:
            return []
        self._checked = options
        rule = asdict(self.rule)
        cycled = "max_momentum" in group
        if cycled and (rule.get("momentum") or "betas" in rule):
            return ["momentum"]
        ignored = []
        for key, value in zip(_OPTIONS, options, strict=True):
            if key not in rule:
                differs = key in _SWITCHES and bool(value) and not (cycled and key == "momentum")
            else:
                differs = value is not None and (tuple(value) if key == "betas" else value) != rule[key]
            if differs:
                ignored.append(key)
        return ignored

    def _set_rate(self, rate: float) -> bool:
        outdated = [history for history in self.histories if history.rate != rate]
        for history in outdated:
            history.table.lr = rate
            history.rate = rate
        return bool(outdated)

    def _mark_chosen(self) -> None:
        for history in self.histories:
            history.chosen_rate = self._first_rate
