"""What a worker's models hold of the servers' state, and how it is kept in line with them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from emberps._client import Client, ClientListener
from emberps._errors import InvalidArgumentError, NotFoundError
from emberps._specs import IfExists, OptimizerSpec
from emberps._tables import DenseTable, Table
from emberps.torch._dense import DenseParameter, warn_of_lost_edits
from emberps.torch._names import TableName
from emberps.torch._tensors import to_numpy


def _unless_dropped() -> contextlib.suppress:
    """A model whose table is gone fails when it is next used, and not in the client's other calls."""
    return contextlib.suppress(NotFoundError)


@dataclass(eq=False)
class TableHistory:
    """What this client's models have done with a table."""

    table: Table
    # It holds a model's weights, which `if_exists="reset"` must drop.
    filled: bool = False
    # The stored learning rate, as far as this client knows it.
    rate: float | None = None
    # The rate that an optimizer of this client began with, if that optimizer has changed the stored rate.
    chosen_rate: float | None = None


class RestorableOptimizer(Protocol):
    @property
    def param_groups(self) -> list[dict[str, Any]]: ...

    def _on_restore(self) -> None:
        """Takes the restored tables' learning rates, and drops the gradients from before the restore."""


class RowReader(Protocol):
    def _forget_prefetches(self) -> None:
        """Drops the rows that were fetched ahead."""

    def _on_rows_replaced(self, event: object) -> None:
        """A restore or a warm start has given the table the rows that the user asked for."""


@dataclass
class Mirrored:
    """The result of `Replica.mirror`. The lists of names are of tables that held another model's values."""

    mirrors: list[DenseParameter]
    taken: list[str]
    overwritten: list[str]


class Replica(ClientListener):
    """Keeps the dense parameters, learning rates and prefetched rows of a client's models up to date."""

    def __init__(self, ps: Client) -> None:
        self._ps = ps
        # Tensors compare by value, so the keys are id()s. Each entry holds its tensor, so that the id is not reused.
        self._dense: dict[int, DenseParameter] = {}
        self._to_overwrite: dict[int, torch.Tensor] = {}
        self._broadcast: dict[int, torch.Tensor] = {}
        self._histories: dict[str, TableHistory] = {}
        self.optimizers: weakref.WeakSet[RestorableOptimizer] = weakref.WeakSet()
        self.embeddings: weakref.WeakSet[RowReader] = weakref.WeakSet()
        # These restore the rows when a framework loads the model's state dict, before or after it.
        self.checkpointers: weakref.WeakSet[object] = weakref.WeakSet()
        # The names of the tables that hold the state of an optimizer of this client.
        self.stepped: set[str] = set()
        # Whether no step has been taken since a restore.
        self.just_restored = False
        # Stands for the optimizer that took the last step.
        self.last_stepper: object = None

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

    def history_of(self, table: Table) -> TableHistory:
        """Every worker must ask for the same tables, since `start_afresh` is collective for those."""
        history = self._histories.get(table.name)
        if history is None or (history.table is not table and not exists(history.table)):
            history = self._histories[table.name] = TableHistory(table)
            self.stepped.discard(table.name)
        return history

    def start_afresh(self, names: Iterable[str]) -> None:
        """Every worker calls this before it opens tables with `if_exists="reset"`, which resets only earlier jobs'.

        It drops those that this client's models have filled. If they have used none, it waits for nobody.
        """
        known = [self._histories[name] for name in dict.fromkeys(names) if name in self._histories]
        if not known:
            return
        self._ps._worker.barrier()
        # A worker that had no data has taken no step, so the workers agree on what to drop.
        votes = self._ps.sum([float(history.filled) for history in known])
        dropped = [history.table.name for history, vote in zip(known, votes, strict=True) if vote]
        # A worker that still refreshed its copy of a table would fail when another drops it.
        for name in dropped:
            self._ps._worker.forget(name)
        self._ps._worker.barrier()
        # Rank 0 may have left the job, so each worker tries.
        for name in dropped:
            with _unless_dropped():
                self._ps.drop(name)
            del self._histories[name]
        self._dense = {key: dense for key, dense in self._dense.items() if dense.table.name not in dropped}
        self.forget_prefetches()
        self._ps._worker.barrier()

    def mirror(
        self, parameters: dict[TableName, torch.Tensor], optimizer: OptimizerSpec, if_exists: IfExists
    ) -> Mirrored:
        """Opens a table for each parameter, and gives the parameter the table's values."""
        stored = {name: name.stored(self._ps.dense_table) for name in parameters}
        if if_exists == "reset":
            self.start_afresh(stored.values())
        tables = {
            name: self._ps.dense_table(stored[name], to_numpy(parameter), optimizer, if_exists=if_exists)
            for name, parameter in parameters.items()
        }
        result = Mirrored([], [], [])
        contested = set()
        for name, parameter in parameters.items():
            history = self.history_of(tables[name])
            dense = self._dense.get(id(parameter))
            if dense and dense.table.name == stored[name]:
                dense.table = tables[name]
            else:
                dense = DenseParameter(parameter, tables[name], name)
                if history.filled and not self.just_restored:
                    contested.add(dense)
            history.filled = True
            result.mirrors.append(dense)
        # A newer model takes its tables over from an older one.
        names = set(stored.values())
        self._dense = {key: dense for key, dense in self._dense.items() if dense.table.name not in names}
        self._dense |= {id(dense.parameter): dense for dense in result.mirrors}

        to_assign = [each for each in result.mirrors if self._to_overwrite.pop(id(each.parameter), None) is not None]
        result.overwritten = [each.table.name for each in to_assign if each in contested]
        if to_assign:
            self._assign([(each.table, each.parameter) for each in to_assign])
        edited = []
        for dense in result.mirrors:
            # An edit that an earlier optimizer would have sent at its first step is left for this one's.
            if dense.edited():
                continue
            dense.accept_edits()
            if dense.load():
                edited.append(dense)
            if dense in contested and not torch.equal(dense.parameter, dense.own_values()):
                result.taken.append(dense.table.name)
        warn_of_lost_edits(edited, result.mirrors)
        return result

    def stop_mirroring(self, parameters: Iterable[torch.Tensor]) -> None:
        """The parameters keep their values from now on, whatever happens to their tables."""
        for parameter in parameters:
            for entries in (self._dense, self._to_overwrite, self._broadcast):
                entries.pop(id(parameter), None)

    def on_loaded(self, parameters: Iterable[torch.Tensor]) -> None:
        """The parameters were read from the servers in another way, which is no edit."""
        for parameter in parameters:
            if dense := self._dense.get(id(parameter)):
                dense.written = None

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
        edited = []
        for dense in self._dense.values():
            with _unless_dropped():
                if not dense.edited() and dense.load():
                    edited.append(dense)
        warn_of_lost_edits(edited, list(self._dense.values()))

    def on_restore(self) -> None:
        self._to_overwrite.clear()
        self.just_restored = True
        self.stepped.clear()
        for history in self._histories.values():
            history.rate = history.chosen_rate = None
        for dense in self._dense.values():
            with _unless_dropped():
                if dense.name.legacy is not None and not exists(dense.table):
                    dense.table = self._ps.dense_table(dense.name.stored(self._ps.dense_table))
                dense.load_overwritten()
        for optimizer in self.optimizers:
            with _unless_dropped():
                optimizer._on_restore()
        event = object()
        for embedding in self.embeddings:
            embedding._on_rows_replaced(event)

    def forget_prefetches(self) -> None:
        for embedding in self.embeddings:
            embedding._forget_prefetches()

    def _assign(self, changes: list[tuple[DenseTable, torch.Tensor]]) -> None:
        # The barriers let earlier pushes be applied first, and keep workers from reading or pushing until rank 0 is
        # done. They bypass Client.barrier, whose refresh would overwrite the new values in the parameters.
        self._ps._worker.barrier()
        for table, values in changes:
            if self._ps.rank == 0:
                table.assign(to_numpy(values))
            self.stepped.discard(table.name)
        self._ps._worker.barrier()


def exists(table: Table) -> bool:
    """Whether the handle still works. It does not after a drop, even if a new table has taken the name."""
    try:
        table._table.lr()
    except NotFoundError:
        return False
    return True
