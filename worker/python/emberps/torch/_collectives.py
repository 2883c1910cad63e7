"""What the workers of a job do together in a save or a load. Every worker makes the same calls."""

import contextlib
from collections.abc import Iterator

import numpy as np

from emberps._client import Client
from emberps._errors import Error, FailedPreconditionError


@contextlib.contextmanager
def all_or_none(ps: Client, doing: str) -> Iterator[None]:
    """Ends in a barrier. If the block raises on any worker then it raises on all, and none waits for that worker."""
    failed = np.zeros(ps.world_size)
    try:
        yield
    except Exception:
        failed[ps.rank] = 1
        # A client that has failed cannot tell the others, and its first error says why.
        with contextlib.suppress(Error):
            ps.sum(failed)
        raise
    if ranks := np.flatnonzero(ps.sum(failed)).tolist():
        raise FailedPreconditionError(f"{doing} failed on rank {ranks[0]}, whose error says why")


def broadcast(ps: Client, data: bytes) -> bytes:
    """Returns rank 0's bytes. All workers pass equally many, at most 4,096."""
    return ps.sum(np.frombuffer(data, np.uint8) * (ps.rank == 0)).astype(np.uint8).tobytes()
