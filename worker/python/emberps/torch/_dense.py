"""Dense parameters that mirror tables on the servers."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from emberps import _native
from emberps._tables import DenseTable
from emberps.torch._names import TableName, listed
from emberps.torch._staging import HostBuffer, by_device, flatten, own_array
from emberps.torch._warnings import warn


class DenseParameter:
    """A model's parameter and the table that it mirrors."""

    def __init__(self, parameter: Tensor, table: DenseTable, name: TableName) -> None:
        self.parameter = parameter
        self.table = table
        self.name = name
        self.warned_of_edit = False
        # What the last refresh wrote: a hash if it wrote straight into the parameter, and otherwise a copy.
        self.written: int | Tensor | None = None
        # Until the first step, `_own` keeps this worker's initial values, for a broadcast. `_loaded` keeps the values
        # that were last loaded from the table, so that an edit by the user can be kept.
        self._own: Tensor | None = None
        self._loaded: Tensor | None = None

    def accept_edits(self) -> None:
        """Until `refuse_edits`, what the user writes to the parameter is meant for the table."""
        self._own = self._loaded = self.parameter.detach().clone()

    def refuse_edits(self) -> None:
        self._own = self._loaded = self.written = None

    def load(self) -> bool:
        """Returns whether that overwrote an edit."""
        with self.table._connection.for_pull() as trainer:
            return bool(refresh(trainer, [self]))

    def edited(self) -> bool:
        """Whether the user has set the parameter between making the optimizer and its first step."""
        return self._loaded is not None and not torch.equal(self.parameter, self._loaded.to(self.parameter))

    def own_values(self) -> Tensor:
        return self.parameter if self._own is None or self.edited() else self._own

    def load_overwritten(self) -> None:
        """Loads a table that was overwritten on purpose, and forgets this worker's initial values."""
        self._own = None
        self.load()


def refresh(trainer: _native.Trainer, mirrors: Sequence[DenseParameter]) -> list[DenseParameter]:
    """Gives the parameters their tables' values. Returns those that the user had edited since the last refresh."""
    parameters = [each.parameter for each in mirrors]
    arrays = {index: array for index, each in enumerate(parameters) if (array := own_array(each)) is not None}
    reads = [(mirrors[index].table._table, array, True) for index, array in arrays.items()]
    edited = []
    staged = []
    for device, indices in by_device(parameters, skip=arrays).items():
        group = [mirrors[index] for index in indices]
        buffer = HostBuffer([each.parameter for each in group], device)
        reads += [(each.table._table, array, False) for each, array in zip(group, buffer.arrays, strict=True)]
        edited += _differing_from_their_copies(group)
        staged.append((group, buffer))

    for index, (before, after) in zip(arrays, trainer.refresh_dense(reads), strict=True):
        each = mirrors[index]
        if isinstance(each.written, int) and each.written != before:
            edited.append(each)
        each.written = after
    for group, buffer in staged:
        for each, copy in zip(group, buffer.write_back(), strict=True):
            each.written = copy
    for each in mirrors:
        if each._loaded is not None:
            each._loaded = each.parameter.detach().clone()
    return edited


def warn_of_lost_edits(edited: Sequence[DenseParameter], mirrors: Sequence[DenseParameter]) -> None:
    """Warns once for all of `mirrors`."""
    if names := [each.name.key for each in edited if not each.warned_of_edit]:
        for each in mirrors:
            each.warned_of_edit = True
        warn(
            f"a change to {listed(names)} was lost, since the servers train the dense parameters and their values "
            "replace the model's. Set weights with emberps.torch.warm_start, or train the dense parameters locally "
            "with Optimizer(ps, model, dense=torch.optim.Adam(model.parameters()))"
        )


def _differing_from_their_copies(mirrors: Sequence[DenseParameter]) -> list[DenseParameter]:
    copies = {each: each.written.to(each.parameter) for each in mirrors if isinstance(each.written, Tensor)}
    # One comparison of everything waits for the device only once.
    if not copies or torch.equal(flatten([each.parameter for each in copies]), flatten(list(copies.values()))):
        return []
    return [each for each, copy in copies.items() if not torch.equal(each.parameter, copy)]
