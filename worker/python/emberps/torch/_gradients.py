"""An embedding's gradients between `backward()` and `step()`."""

import numpy as np
import torch

from emberps._types import Floats, Ids


class PendingGradients:
    """One summed row for each id that has a gradient.

    The rows are the `.grad` of a stand-in parameter, which is where clipping, loss scaling and `zero_grad` look.
    """

    def __init__(self, dim: int) -> None:
        self.parameter = torch.nn.Parameter(torch.empty(0, dim))
        self._ids: Ids | None = None
        self._version = 0
        # If the table uses counts, each forward pass adds its ids, and their occurrences, shows and clicks as columns.
        self._counts: list[tuple[Ids, Floats]] = []

    @property
    def received(self) -> bool:
        """Whether a backward pass has come since `clear`, even if its gradients have been dropped."""
        return self._ids is not None

    def get(self) -> tuple[Ids, torch.Tensor] | None:
        rows = self.parameter.grad
        if self._ids is None or rows is None:
            return None
        # Module.zero_grad may zero in place. Pushing those zeros would store rows and move their momentum.
        if rows._version != self._version and not rows.any():
            return None
        return self._ids, rows

    def counts(self) -> dict[str, Floats]:
        """The keywords for the push of what `get` returns."""
        if self._ids is None or not self._counts:
            return {}
        sums = np.zeros((len(self._ids), 3), np.float32)
        for ids, counts in self._counts:
            sums[np.searchsorted(self._ids, ids)] += counts
        return dict(zip(("occurrences", "shows", "clicks"), sums.T, strict=True))

    def add(self, ids: Ids, rows: torch.Tensor, counts: Floats | None) -> None:
        """`ids` are distinct and sorted. A forward pass counts once, however many backward passes go through it."""
        rows = rows.detach().to(torch.float32, copy=True)
        own_ids = ids
        if earlier := self.get():
            ids, indices = np.unique(np.concatenate([earlier[0], ids]), return_inverse=True)
            both = torch.cat([earlier[1].to(rows.device), rows])
            targets = torch.from_numpy(indices).to(both.device)
            rows = both.new_zeros(len(ids), both.shape[1]).index_add_(0, targets, both)
        else:
            self._counts.clear()
        if counts is not None and not any(counts is each for _, each in self._counts):
            self._counts.append((own_ids, counts))
        self.parameter.grad = None
        self._ids = ids
        # Some ways of clipping fail on an empty gradient.
        if len(ids) == 0:
            return
        # A parameter must have its gradient's shape, and an expanded tensor takes no memory.
        self.parameter.data = rows.new_zeros(()).expand(rows.shape)
        self.parameter.grad = rows
        self._version = rows._version

    def clear(self) -> None:
        self.parameter.grad = None
        self._ids = None
        self._counts.clear()
