"""Fills a table from a module's weight: rank 0 uploads, and the other workers wait."""

import time

from torch import Tensor

from emberps._errors import DeadlineExceededError
from emberps._tables import SparseTable
from emberps.torch._weights import row_blocks

# How long the other workers wait for rank 0's upload to make progress.
_UPLOAD_STALL_TIMEOUT_S = 600


def upload_missing(table: SparseTable, weight: Tensor) -> None:
    stored = len(table)
    if stored >= len(weight):
        return
    for ids, rows in row_blocks(weight):
        missing = ~table.lookup(ids, return_found=True)[1] if stored else slice(None)
        table.assign(ids[missing], rows[missing])


def await_upload(table: SparseTable, rows: int) -> None:
    # This polls, because a worker that restarts alone would wait at a barrier in vain.
    seen, deadline = -1, 0.0
    while (stored := len(table)) < rows:
        if stored > seen:
            seen, deadline = stored, time.monotonic() + _UPLOAD_STALL_TIMEOUT_S
        elif time.monotonic() > deadline:
            raise DeadlineExceededError(f"rank 0 has uploaded only {stored} of the {rows} rows of {table.name!r}")
        time.sleep(0.02)
