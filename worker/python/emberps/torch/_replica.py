"""What a worker's models hold of the servers' state, and how it is kept in line with them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable
from typing import Protocol

import torch

from emberps._client import Client, ClientListener
from emberps._errors import InvalidArgumentError, NotFoundError
from emberps._specs import IfExists, OptimizerSpec
from emberps._tables import DenseTable
from emberps.torch._tensors import fill, to_numpy


def _unless_dropped() -> contextlib.suppress:
    """A model whose table is gone fails when it is next used, and not in the client's other calls."""
    return contextlib.suppress(NotFoundError)


class DenseParameter:
    """A model's parameter and the table that it mirrors."""

    def __init__(self, parameter: torch.Tensor, table: DenseTable) -> None:
        self.parameter = parameter
        self.table = table
        # Until the first step, `_own` keeps this worker's initial values, for a broadcast. `_loaded` keeps the values
        # that were last loaded from the table, so that an edit by the user can be detected.
        self._own: torch.Tensor | None = parameter.detach().clone()
        self._loaded: torch.Tensor | None = self._own
        self.load()

    def load(self) -> None:
        fill(self.parameter, self.table.pull())
        if self._loaded is not None:
            self._loaded = self.parameter.detach().clone()

    def edited(self) -> bool:
        """Whether the user has set the parameter between making the optimizer and its first step."""
        return self._loaded is not None and not torch.equal(self.parameter, self._loaded.to(self.parameter))

    def own_values(self) -> torch.Tensor:
        return self.parameter if self._own is None or self.edited() else self._own

    def load_overwritten(self) -> None:
        """Loads a table that was overwritten on purpose, and forgets this worker's initial values."""
        self._own = None
        self.load()

    def stop_tracking_edits(self) -> None:
        self._own = self._loaded = None


class RestorableOptimizer(Protocol):
    def _on_restore(self) -> None:
        """Takes the restored tables' learning rates, and drops the gradients from before the restore."""


class RowReader(Protocol):
    def _forget_prefetches(self) -> None:
        """Drops the rows that were fetched ahead."""

    def _on_rows_replaced(self) -> None:
        """A restore or a warm start has given the table the rows that the user asked for."""


class Replica(ClientListener):
    """Keeps the dense parameters, learning rates and prefetched rows of a client's models up to date."""

    def __init__(self, ps: Client) -> None:
        self._ps = ps
        # Tensors compare by value, so the keys are id()s. Each entry holds its tensor, so that the id is not reused.
        self._dense: dict[int, DenseParameter] = {}
        self._to_overwrite: dict[int, torch.Tensor] = {}
        self._broadcast: dict[int, torch.Tensor] = {}
        self.optimizers: weakref.WeakSet[RestorableOptimizer] = weakref.WeakSet()
        self.embeddings: weakref.WeakSet[RowReader] = weakref.WeakSet()
        # These restore the rows when a framework loads the model's state dict, before or after it.
        self.checkpointers: weakref.WeakSet[object] = weakref.WeakSet()

    @staticmethod
    def of(ps: Client) -> Replica:
        """Returns the client's one replica, which the first call makes."""
        if not isinstance(ps, Client):
            raise InvalidArgumentError(f"ps must be what emberps.connect() returns, not {type(ps).__name__}")
        for listener in ps._listeners:
            if isinstance(listener, Replica):
                return listener
        replica = Replica(ps)
        ps._listeners.append(replica)
        return replica

    def mirror(
        self, parameters: dict[str, torch.Tensor], optimizer: OptimizerSpec, if_exists: IfExists
    ) -> list[DenseParameter]:
        """Opens a table for each parameter, and gives the parameter the table's values."""
        tables = {
            name: self._ps.dense_table(name, to_numpy(parameter), optimizer, if_exists=if_exists)
            for name, parameter in parameters.items()
        }
        # A newer model takes its tables over from an older one.
        self._dense = {key: dense for key, dense in self._dense.items() if dense.table.name not in tables}
        to_assign = [(tables[name], each) for name, each in parameters.items() if id(each) in self._to_overwrite]
        if to_assign:
            self._assign(to_assign)
        for name, parameter in parameters.items():
            self._to_overwrite.pop(id(parameter), None)
            self._dense[id(parameter)] = DenseParameter(parameter, tables[name])
        return [self._dense[id(parameter)] for parameter in parameters.values()]

    def overwrite(self, parameters: Iterable[torch.Tensor]) -> None:
        """Every worker calls this, with equal values. They overwrite the tables, now or when those are opened."""
        mirrored = []
        for parameter in parameters:
            if dense := self._dense.get(id(parameter)):
                mirrored.append(dense)
            else:
                self._to_overwrite[id(parameter)] = parameter
        self._assign([(dense.table, dense.parameter) for dense in mirrored])
        for dense in mirrored:
            dense.load_overwritten()
        self.forget_prefetches()

    def claim_broadcast(self, parameter: torch.Tensor) -> torch.Tensor | None:
        """The values that this worker would broadcast, unless the parameter has had its one broadcast."""
        if id(parameter) in self._broadcast:
            return None
        self._broadcast[id(parameter)] = parameter
        dense = self._dense.get(id(parameter))
        return dense.own_values() if dense else parameter

    def on_flush(self) -> None:
        for dense in self._dense.values():
            if not dense.edited():
                with _unless_dropped():
                    dense.load()

    def on_restore(self) -> None:
        self._to_overwrite.clear()
        for dense in self._dense.values():
            with _unless_dropped():
                dense.load_overwritten()
        for optimizer in self.optimizers:
            with _unless_dropped():
                optimizer._on_restore()
        for embedding in self.embeddings:
            embedding._on_rows_replaced()

    def forget_prefetches(self) -> None:
        for embedding in self.embeddings:
            embedding._forget_prefetches()

    def _assign(self, changes: list[tuple[DenseTable, torch.Tensor]]) -> None:
        # The barriers let earlier pushes be applied first, and keep workers from reading or pushing until rank 0 is
        # done. They bypass Client.barrier, whose refresh would overwrite the new values in the parameters.
        self._ps._worker.barrier()
        if self._ps.rank == 0:
            for table, values in changes:
                table.assign(to_numpy(values))
        self._ps._worker.barrier()
