"""Rows that are fetched before the forward pass that needs them."""

from collections import deque
from concurrent.futures import Future, wait
from dataclasses import dataclass

import numpy as np

from emberps._types import Floats, Ids
from emberps.torch._distinct import DistinctIds

_MAX_BATCHES = 16


@dataclass(eq=False)
class _Batch:
    ids: Ids
    training: bool
    fetch: Future[list[Floats]]
    index: int
    missed_a_step: bool = False


class Prefetched:
    """One module's prefetched batches. Each is used once, and is dropped before it would miss a second step."""

    def __init__(self) -> None:
        self._batches: deque[_Batch] = deque(maxlen=_MAX_BATCHES)

    def __bool__(self) -> bool:
        return bool(self._batches)

    def add(self, ids: Ids, training: bool, fetch: Future[list[Floats]], index: int) -> None:
        """The rows of the distinct `ids` will be at `index` in the result of `fetch`."""
        self._batches.append(_Batch(ids, training, fetch, index))

    def take(self, ids: Ids, training: bool) -> Floats | None:
        """The rows of distinct ids that were prefetched in any order."""
        for batch in self._batches:
            if batch.training != training or len(batch.ids) != len(ids):
                continue
            places: Ids | slice = slice(None)
            if not np.array_equal(batch.ids, ids):
                places = DistinctIds(np.concatenate([batch.ids, ids])).indices[len(ids) :]
                if places.max() >= len(ids):
                    continue
            self._batches.remove(batch)
            return batch.fetch.result()[batch.index][places]
        return None

    def before_step(self) -> None:
        """Waits for the fetches, so that what they read does not depend on a race with the step."""
        if not self._batches:
            return
        wait([batch.fetch for batch in self._batches])
        self._batches = deque((batch for batch in self._batches if not batch.missed_a_step), _MAX_BATCHES)
        for batch in self._batches:
            batch.missed_a_step = True

    def clear(self) -> None:
        self._batches.clear()
