"""A process's connection to the servers, and its place in a job."""

from __future__ import annotations

import logging
import os
import sys
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Literal, NoReturn, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from emberps import _native
from emberps._arrays import as_floats, as_numbers, as_path
from emberps._connection import Connection
from emberps._errors import Error, InvalidArgumentError, NotFoundError
from emberps._lookup import Slot, as_slot
from emberps._specs import (
    FileFormat,
    IdKind,
    IfExists,
    InitializerSpec,
    OptimizerSpec,
    Progress,
    ServingType,
    Sharing,
    TableInfo,
    TableOptions,
    any_option,
)
from emberps._tables import DenseTable, SparseTable, prepare_read, pull_rows
from emberps._trainer import Trainer
from emberps._types import Floats, Mask, Path

if TYPE_CHECKING:
    from typing_extensions import Unpack

logger = logging.getLogger("emberps")

Reads = Iterable[Slot | tuple[SparseTable, ArrayLike]]

# The tables in which emberps.torch.save keeps bytes. A loop that exports or shrinks every table must pass them by.
RESERVED_PREFIX = "emberps.torch/"

_clients: weakref.WeakSet[Client] = weakref.WeakSet()


def open_clients() -> list[Client]:
    return [client for client in list(_clients) if client._finalizer.alive]


def connect(
    servers: str | Sequence[str] | None = None,
    *,
    mode: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    job_id: str | None = None,
    read_only: bool = False,
    **settings: bool | int | float | str | None,
) -> Client:
    """Reaches every server and joins the job. Whatever is None comes from the environment.

    `servers` is a list of `host:port` in shard order, or one string with commas. Of a cluster under etcd, any
    servers in any order will do. `mode` is "sync", "half_async", "async" or "geo". Other keywords are communicator
    flags without their prefix, such as `send_queue_size=4`. A `read_only` client joins no job and changes nothing, and
    may give a shard's replicas as "a|b".
    """
    addresses = [servers] if isinstance(servers, str) else [] if servers is None else servers
    chosen = {name: value for name, value in {"mode": mode, **settings}.items() if value is not None}
    worker = _native.Worker(addresses, rank, world_size, job_id, bool(read_only), chosen)
    return Client(worker, ",".join(addresses) or os.environ.get("EMBERPS_SERVERS", ""), bool(read_only))


@dataclass(frozen=True)
class Checkpoint:
    """A complete checkpoint, with the rows that it restores and the bytes that it added to the disk."""

    name: str
    time: datetime
    incremental: bool
    rows: int
    bytes: int
    serving_copy: ServingType | None


@dataclass(frozen=True)
class Stats:
    """Totals since the client connected, except for `queue_depth`: the stepped batches that wait for a sender.

    `sends` counts the merged batches that were sent, or in GEO the rounds. Times are summed over the threads.
    `clamped_values` counts the values of pushes, pulls and lookups that were beyond the range of `wire_type`.
    `pulls` counts the reads of sparse tables, by pulls and lookups, once per table or slot of a call.
    `pull_round_trips` counts how often those calls waited for the servers.
    """

    queue_depth: int
    batches: int
    sends: int
    merge_ratio: float
    seconds_in_pull: float
    seconds_in_step: float
    clamped_values: int = 0
    pulls: int = 0
    pull_round_trips: int = 0


class ClientListener(Protocol):
    """Holds values that it read through a client, and must learn when they are out of date.

    The client calls it on the caller's thread, after a call has succeeded.
    """

    def on_flush(self) -> None:
        """`flush`, `barrier` or `save` has refreshed the worker's copies of the dense tables."""

    def on_restore(self) -> None:
        """`restore` has replaced every table."""


class Client:
    """What `connect` returns. Any thread may call it, but a forked child may not.

    It closes at the end of its `with` block or of the program. If an exception ends either, it is abandoned instead.
    """

    def __init__(self, worker: _native.Worker, servers: str, read_only: bool) -> None:
        self._worker = worker
        self._servers = servers
        self._owner_pid = os.getpid()
        self._connection = Connection(worker)
        self._listeners: list[ClientListener] = []
        self._finalizer = weakref.finalize(self, _end_unclosed, worker, self._owner_pid)
        self.rank: int = worker.rank()
        self.world_size: int = worker.world_size()
        self.mode: str = worker.mode()
        self.read_only: bool = read_only
        _clients.add(self)

    def describe_settings(self) -> str:
        """The table of the settings in force, with the source of each."""
        return self._worker.describe_settings()

    def sparse_table(
        self,
        name: str,
        dim: int | None = None,
        optimizer: OptimizerSpec | None = None,
        initializer: InitializerSpec | None = None,
        *,
        if_exists: IfExists = "resume",
        **options: Unpack[TableOptions],
    ) -> SparseTable:
        """Opens a table, creating it if need be, by default with `Adagrad()` and `Uniform()`.

        A name alone opens a table that exists. Another definition than the stored one is an error. `if_exists` says
        what to do with a table that an earlier job left. `options` are `value_type`, `average_occurrences`,
        `min_weight`, `max_weight`, `keep_counts`, `admission` and `expire_after`.
        """
        if dim is not None:
            native = self._worker.open_sparse(name, dim, optimizer, initializer, if_exists, options)
            return SparseTable(self._connection, native, owner=self)
        if (optimizer, initializer, if_exists) != (None, None, "resume") or any_option(options):
            raise InvalidArgumentError(f"table {name!r}: a definition needs dim")
        return SparseTable(self._connection, self._worker.find_sparse(name), owner=self)

    def dense_table(
        self,
        name: str,
        initial_values: ArrayLike | None = None,
        optimizer: OptimizerSpec | None = None,
        *,
        if_exists: IfExists = "resume",
        root_rank: int = 0,
        sharing: Sharing = "all",
        group_size: int = 0,
    ) -> DenseTable:
        """Opens a table, creating it if need be from the root rank's values, by default with `Adam()`.

        A name alone opens a table that exists. With `sharing`, each group of `group_size` workers trains its own copy.
        """
        definition = (optimizer, if_exists, root_rank, sharing, group_size)
        if initial_values is not None:
            values = as_floats(initial_values, f"initial values for table {name!r}")
            return DenseTable(self._connection, self._worker.open_dense(name, values, *definition), owner=self)
        if definition != (None, "resume", 0, "all", 0):
            raise InvalidArgumentError(f"table {name!r}: a definition needs initial values")
        return DenseTable(self._connection, self._worker.find_dense(name), owner=self)

    def tables(self) -> list[TableInfo]:
        """Every table on the servers but those that Ember keeps for itself, in order of name. It does not flush."""
        return [table for table in self._worker.tables() if not table.name.startswith(RESERVED_PREFIX)]

    def drop(self, name: str) -> None:
        """Flushes, then deletes the table and its rows. Handles to it fail from then on."""
        self._worker.drop(name)

    def pull(self, reads: Iterable[tuple[SparseTable, ArrayLike]]) -> list[Floats]:
        """`SparseTable.pull` for several pairs of a table and its ids, in one round trip."""
        with self._connection.for_pull() as trainer:
            return pull_rows(trainer, reads)

    @overload
    def lookup(
        self,
        reads: Reads,
        timeout: float | None = ...,
        *,
        initial_values: bool = ...,
        return_found: Literal[False] = ...,
    ) -> list[Floats]: ...
    @overload
    def lookup(
        self, reads: Reads, timeout: float | None = ..., *, initial_values: bool = ..., return_found: Literal[True]
    ) -> list[tuple[Floats, Mask]]: ...
    def lookup(
        self, reads: Reads, timeout: float | None = None, *, initial_values: bool = False, return_found: bool = False
    ) -> list[Floats] | list[tuple[Floats, Mask]]:
        """Reads slots, or pairs of a table and its ids, in one round trip and from one checkpoint. Nothing changes.

        An id that is not stored gives zeros, or with `initial_values` what a pull would. With `return_found`, each
        result comes with a mask in the shape of its ids. `timeout` is seconds.
        """
        if return_found:
            slots = [as_slot(each)._prepare(with_found=True) for each in reads]
            self._worker.lookup(slots, timeout, bool(initial_values))
            return [(slot.rows, slot.found) for slot in slots]
        parts = [each._prepare(with_found=False) if isinstance(each, Slot) else prepare_read(each) for each in reads]
        self._worker.lookup(parts, timeout, bool(initial_values))
        return [part[2] for part in parts]

    def step(self) -> None:
        """Hands over what has been pushed since the last step, even nothing. What it waits for depends on the mode."""
        with self._connection.for_push(ends_step=True) as trainer:
            trainer.step()

    def trainers(self, count: int | None = None) -> list[Trainer]:
        """Handles for `count` training threads, by default CPU_NUM. Take new ones for each epoch."""
        handles = self._connection.open_handles(count)
        return [Trainer(self._connection, handle, index) for index, handle in enumerate(handles)]

    def flush(self) -> None:
        """Returns when everything that this worker has stepped is applied, and its dense copies are fresh."""
        self._worker.flush()
        self._notify_flushed()

    def barrier(self) -> None:
        """Every worker calls this. It flushes, then waits for the other workers, whose steps go on without it."""
        self._worker.barrier()
        self._notify_flushed()

    def sum(self, values: ArrayLike) -> NDArray[np.float64]:
        """Every worker calls this, like a barrier, and gets the element-wise sum of their values."""
        array = np.require(as_numbers(values, "values"), np.float64, ["C", "A"])
        return np.array(self._worker.sum(array), np.float64).reshape(array.shape)

    def save(
        self,
        name: str,
        extra: bytes = b"",
        *,
        overwrite: bool = False,
        incremental: bool = False,
        keep: int = 0,
        serving_copy: ServingType | None = None,
    ) -> None:
        """Every worker calls this, like a barrier. It writes every table to a checkpoint, with rank 0's `extra`.

        `incremental` writes only what has changed. If `keep` is not 0, only the newest `keep` checkpoints of the same
        kind are kept afterwards. `serving_copy` writes only the weights, for `ps_server --serve`, and names the type
        in which the sparse tables' weights are stored.
        """
        if not isinstance(extra, bytes | bytearray | memoryview):
            raise InvalidArgumentError(f"extra must be bytes, not {type(extra).__name__}")
        self._worker.save(name, bytes(extra), bool(overwrite), bool(incremental), keep, serving_copy)
        self._notify_flushed()

    def restore(self, name: str | None) -> bytes:
        """Every worker calls this, like a barrier. It replaces every table by the checkpoint's, and returns `extra`."""
        if name is None:
            raise NotFoundError("there is no checkpoint to restore")
        extra = self._worker.restore(name)
        for listener in self._listeners:
            listener.on_restore()
        return extra

    def checkpoints(self) -> list[Checkpoint]:
        """The complete checkpoints, oldest first."""
        return [
            Checkpoint(name, datetime.fromtimestamp(time, timezone.utc), incremental, rows, size, serving_copy)
            for name, time, incremental, rows, size, serving_copy in self._worker.checkpoints()
        ]

    def latest_checkpoint(self) -> str | None:
        """The name of the newest complete checkpoint that is not a serving copy, if there is one."""
        return self._worker.latest_checkpoint()

    def serve(self, name: str) -> None:
        """Switches servers that run under `--serve` to a checkpoint, with every listed replica. No lookup fails."""
        self._worker.serve(name)

    def read_extra(self, name: str | None = None) -> bytes:
        """The `extra` bytes of a checkpoint, by default of the one being served."""
        return self._worker.read_extra(name)

    @property
    def model_version(self) -> int:
        """Goes up when this client finds the servers on another checkpoint.

        Reads that are made while it has one value all come from the same checkpoint.
        """
        return self._worker.model_version()

    def import_table(
        self,
        name: str,
        path: Path,
        format: FileFormat | None = None,
        *,
        progress: Progress | None = None,
        ids: IdKind | None = None,
        id_column: str | int | None = None,
        header: bool | None = None,
    ) -> SparseTable:
        """Assigns the rows of a text, safetensors or .npy file to a table, which is created if need be.

        One worker calls it. An error in the file is found before anything changes. `ids`, `id_column` and `header` say
        what the file leaves open, as the flags of `ps_ctl import` that such an error names do.
        """
        column = None if id_column is None else str(id_column)
        for notice in self._worker.import_table(name, as_path(path), format, progress, ids, column, header):
            logger.warning("import: %s", notice)
        return self.sparse_table(name)

    def import_paddle(
        self,
        name: str,
        path: Path,
        embedx_dim: int,
        *,
        rule: str = "adagrad",
        embedx_rule: str | None = None,
        lr: float | None = None,
        initial_g2sum: float = 3.0,
        embedx_threshold: float = 10.0,
        progress: Progress | None = None,
    ) -> tuple[SparseTable, SparseTable | None]:
        """Imports a table that PaddlePaddle saved. Returns the tables `name`.embed_w and `name`.embedx_w.

        The keywords are the settings of Paddle's accessor, which its files do not record. A rule is "naive", "adagrad",
        "std_adagrad", "adam" or "shared_adam". With an `embedx_dim` of 0 there is no second table.
        """
        accessor = (embedx_dim, rule, embedx_rule, lr, initial_g2sum, embedx_threshold)
        for notice in self._worker.import_paddle(name, as_path(path), *accessor, progress):
            logger.warning("import: %s", notice)
        return self.sparse_table(f"{name}.embed_w"), self.sparse_table(f"{name}.embedx_w") if embedx_dim else None

    def stats(self) -> Stats:
        """What this client's communicator has done, and how long its callers have waited."""
        return Stats(*self._worker.stats())

    def close(self) -> None:
        """Flushes and leaves the job."""
        self._finalizer.detach()
        self._worker.close()

    def abandon(self) -> None:
        """Ends the client as a crash would: it sends nothing more, and a restarted worker can take its rank."""
        self._finalizer.detach()
        self._worker.abandon()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._end(cleanly=error is None or (isinstance(error, SystemExit) and not error.code))

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Ember client cannot be pickled or copied: connect in each process")

    def _end(self, *, cleanly: bool) -> None:
        if not self._finalizer.alive or os.getpid() != self._owner_pid:
            return
        if cleanly:
            self.close()
        else:
            self.abandon()

    def _notify_flushed(self) -> None:
        for listener in self._listeners:
            listener.on_flush()


def _end_unclosed(worker: _native.Worker, owner_pid: int) -> None:
    """Ends a client that is still open when it is collected, or when the program exits."""
    if os.getpid() != owner_pid:
        return
    # `sys.last_value` is the exception that ended the program. An interactive prompt, which has `sys.ps1`, sets it for
    # every exception that it prints, so there it is no sign of a crash.
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        worker.abandon()
        return
    try:
        worker.close()
    except Error as error:
        print(f"emberps: the client did not close cleanly: {error}", file=sys.stderr)
