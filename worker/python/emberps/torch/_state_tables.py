"""The two reserved tables that carry a model's local state into checkpoints, as bytes.

They are sparse, since every worker would fetch a dense one again at each step. docs/formats.md has their layouts.
"""

import base64
import contextlib
import hashlib
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emberps._client import RESERVED_PREFIX, Client
from emberps._errors import DataLossError, FailedPreconditionError, NotFoundError
from emberps._specs import SGD, Zeros
from emberps._tables import SparseTable
from emberps._types import Ids

FORMAT_VERSION = 1

_DIM = 1024
_ROWS_PER_CALL = 4096


def check_version(version: int, what: str) -> None:
    if version != FORMAT_VERSION:
        raise FailedPreconditionError(
            f"{what} has format {version}, but this release of Ember reads {FORMAT_VERSION}: upgrade emberps"
        )


def _blocks(part: int, size: int, bytes_per_row: int) -> Iterator[tuple[Ids, slice]]:
    """Cuts `size` bytes into the rows of one call at a time. An id holds the part, then the row's number."""
    rows = -(-size // bytes_per_row)
    for start in range(0, rows, _ROWS_PER_CALL):
        end = min(rows, start + _ROWS_PER_CALL)
        yield np.arange(start, end, dtype=np.int64) + (part << 32), slice(start * bytes_per_row, end * bytes_per_row)


class _Header(NamedTuple):
    version: int
    part: int
    size: int
    digest: bytes


class ModelTable:
    """Holds what inference needs. It stays on the servers, so that followers and every later checkpoint have it.

    A value is one character of base64. Such small integers survive every type that a serving copy or the wire has.
    """

    NAME = f"{RESERVED_PREFIX}model"

    _HEADER = struct.Struct("<IIQ32s")
    # The rest of each row is 127, which makes its scale in int8 very nearly 1.
    _CHARACTERS = _DIM - 4
    _BYTES = _CHARACTERS // 4 * 3
    # How long a reader waits for the followers of different shards to agree, or for a pause between saves.
    _READ_TIMEOUT_S = 10

    def __init__(self, ps: Client) -> None:
        self._ps = ps

    def exists(self) -> bool:
        return self._find() is not None

    def write(self, data: bytes) -> None:
        """One worker calls it. The new bytes go beside the old, so readers and crashes always find one of them."""
        table = self._ps.sparse_table(self.NAME, _DIM, SGD(), Zeros(), value_type="fp16")
        old = self._read_header(table)
        new = _Header(FORMAT_VERSION, 2 if old and old.part == 1 else 1, len(data), hashlib.sha256(data).digest())
        self._write_part(table, new.part, data)
        self._write_part(table, 0, self._HEADER.pack(*new))
        for ids, _ in _blocks(old.part, old.size, self._BYTES) if old else ():
            table.remove(ids)

    def read(self) -> bytes | None:
        """Returns None if nothing has been written."""
        deadline = None
        while (table := self._find()) and (header := self._read_header(table)):
            data = self._read_part(table, header.part, header.size)
            if data is not None and hashlib.sha256(data).digest() == header.digest:
                return data
            deadline = deadline or time.monotonic() + self._READ_TIMEOUT_S
            if time.monotonic() > deadline:
                raise DataLossError(
                    f"table {self.NAME!r} does not hold a whole state of the model: wait until followers have caught "
                    "up and saves have paused, or call emberps.torch.save again"
                )
            time.sleep(0.02)
        return None

    def _find(self) -> SparseTable | None:
        with contextlib.suppress(NotFoundError):
            return self._ps.sparse_table(self.NAME)
        return None

    def _read_header(self, table: SparseTable) -> _Header | None:
        if (data := self._read_part(table, 0, self._HEADER.size)) is None:
            return None
        header = _Header(*self._HEADER.unpack(data))
        check_version(header.version, "the model's state on the servers")
        return header

    def _write_part(self, table: SparseTable, part: int, data: bytes) -> None:
        for ids, span in _blocks(part, len(data), self._BYTES):
            text = base64.b64encode(data[span].ljust(len(ids) * self._BYTES, b"\0"))
            rows = np.full((len(ids), _DIM), 127, np.float32)
            rows[:, : self._CHARACTERS] = np.frombuffer(text, np.uint8).reshape(len(ids), -1)
            table.assign(ids, rows)

    def _read_part(self, table: SparseTable, part: int, size: int) -> bytes | None:
        pieces = []
        for ids, _ in _blocks(part, size, self._BYTES):
            rows, found = table.lookup(ids, return_found=True)
            if not found.all():
                return None
            text = np.rint(rows[:, : self._CHARACTERS]).astype(np.uint8).tobytes()
            try:
                pieces.append(base64.b64decode(text, validate=True))
            except ValueError:
                raise DataLossError(f"table {self.NAME!r} has been changed: drop it, and save again") from None
        return b"".join(pieces)[:size]


class TrainingTable:
    """Holds what only a resumed job needs, for each rank. It exists only during a save and a load.

    A value is three bytes, as a fraction. Rows are read by a scan, which `wire_type` does not round.
    """

    NAME = f"{RESERVED_PREFIX}training"

    _BYTES = 3 * _DIM
    _SCALE = np.float32(1 << 24)

    def __init__(self, ps: Client) -> None:
        self._ps = ps

    def write(self, data: bytes) -> None:
        """Stores this rank's bytes."""
        table = self._ps.sparse_table(self.NAME, _DIM, SGD(), Zeros())
        for ids, span in _blocks(self._ps.rank, len(data), self._BYTES):
            padded = data[span].ljust(len(ids) * self._BYTES, b"\0")
            words = np.zeros((len(ids), _DIM, 4), np.uint8)
            words[..., :3] = np.frombuffer(padded, np.uint8).reshape(len(ids), _DIM, 3)
            table.assign(ids, words.view("<i4")[..., 0].astype(np.float32) / self._SCALE)

    def read(self, ranks: set[int]) -> dict[int, bytes]:
        """Returns the bytes of those of the ranks that stored any, padded with zeros."""
        found: dict[int, dict[int, bytes]] = {}
        for batch in self._ps.sparse_table(self.NAME).batches(_ROWS_PER_CALL):
            words = (batch.rows * self._SCALE).astype("<i4").view(np.uint8).reshape(-1, _DIM, 4)
            for key, row in zip(batch.ids.tolist(), words, strict=True):
                if key >> 32 in ranks:
                    found.setdefault(key >> 32, {})[key] = row[:, :3].tobytes()
        return {rank: b"".join(rows[key] for key in sorted(rows)) for rank, rows in found.items()}

    def drop(self) -> None:
        """Rank 0 drops the table, if there is one."""
        if self._ps.rank == 0:
            with contextlib.suppress(NotFoundError):
                self._ps.drop(self.NAME)
