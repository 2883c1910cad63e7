"""An embedding's gradients between `backward()` and `step()`, and the parameters that stand for its rows."""

import copy
import functools
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from emberps._types import Floats, Ids
from emberps.torch._distinct import DistinctIds

# Code that initializes matrices takes this shape for one, and PyTorch 1.13 can broadcast it.
_EMPTY_SHAPE = (1, 0)


def is_empty_weight(parameter: Tensor) -> bool:
    return parameter.shape == _EMPTY_SHAPE


class _EmptyWeight(nn.Parameter):
    """Has no values. Even a write through `data` raises its version, by which the embedding notices and warns."""

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, _: Tensor) -> None:
        self.detach().zero_()

    __hash__ = nn.Parameter.__hash__

    def __eq__(self, other: object) -> Any:
        return other.__eq__(self) if isinstance(other, _StandIn) else super().__eq__(other)

    def follow(self, like: Tensor) -> None:
        """Takes the tensor's type and device."""
        self.grad = None
        Tensor.data.__set__(self, like.new_empty(_EMPTY_SHAPE))


# On a GPU, an optimizer that meets a parameter of an unknown class steps all its parameters one by one.
getattr(sys.modules["torch.optim.optimizer"], "_foreach_supported_types", []).append(_EmptyWeight)


class _StandIn(nn.Parameter):
    """Holds the rows' gradients. Whoever freezes it freezes the embedding."""

    empty: nn.Parameter

    @property
    def requires_grad(self) -> bool:
        return self.empty.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.empty.requires_grad = requires_grad

    def requires_grad_(self, mode: bool = True, **keywords: Any) -> Tensor:
        self.empty.requires_grad_(keywords.get("requires_grad", mode))
        return self

    # An optimizer lists this while the module may list `empty`, so as keys the two are one parameter. That is how
    # torch.distributed.checkpoint and Lightning find the name of an optimizer's parameter.
    def __hash__(self) -> int:
        return hash(self.empty)

    def __eq__(self, other: object) -> Any:
        return other is self.empty or super().__eq__(other)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.empty, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.empty.__reduce_ex__(protocol)


class PendingGradients:
    """One summed row for each id that has a gradient.

    The rows are the `.grad` of a stand-in parameter, which is where clipping, loss scaling and `zero_grad` look. The
    module lists the stand-in only while it has gradients, and otherwise `empty`, a parameter with no values. So
    freezing always finds a parameter, and another optimizer, which takes its parameters earlier, takes a harmless one.
    """

    def __init__(self) -> None:
        self.empty = _EmptyWeight(torch.empty(_EMPTY_SHAPE, device="cpu"))
        self.parameter = _StandIn(torch.empty(0, device="cpu"))
        self.parameter.empty = self.empty
        self._ids: Ids | None = None
        self._version = 0
        # If the table uses counts, each forward pass adds its ids, and their occurrences, shows and clicks as columns.
        self._counts: list[tuple[Ids, Floats]] = []

    @property
    def received(self) -> bool:
        """Whether a backward pass has come since `clear`, even if its gradients have been dropped."""
        return self._ids is not None

    @property
    def never_zeroed(self) -> bool:
        """Whether PyTorch would still hold the gradients that the last step used up."""
        left = self.empty.grad
        return left is not None and left._version == 0 and (not self.received or self.get() is not None)

    def get(self) -> tuple[Ids, Tensor] | None:
        if self._ids is None or (rows := self.parameter.grad) is None:
            return None
        # Module.zero_grad may zero in place. Pushing those zeros would store rows and move their momentum.
        if rows._version != self._version and not rows.any():
            return None
        return self._ids, rows

    def counts(self) -> dict[str, Floats]:
        """The occurrences, shows and clicks of the ids that `get` returns, by name. Empty if none were added."""
        if self._ids is None or not self._counts:
            return {}
        # The zeros come first, so that the sums are in the order of the gradients.
        ids, counts = zip((self._ids, np.zeros((len(self._ids), 3), np.float32)), *self._counts, strict=True)
        sums = DistinctIds(np.concatenate(ids)).sum_array(np.concatenate(counts))
        return dict(zip(("occurrences", "shows", "clicks"), sums.T, strict=True))

    def add(self, ids: Ids, rows: Tensor, counts: Floats | None) -> None:
        """Takes distinct ids, and owns their float32 rows from now on.

        A forward pass counts once, however many backward passes go through it.
        """
        earlier = self.get()
        if not earlier:
            self._counts.clear()
            if self.received:
                # The zero_grad that dropped them was meant for both parameters.
                self.empty.grad = None
        if counts is not None and not any(counts is each for _, each in self._counts):
            self._counts.append((ids, counts))
        if earlier and earlier[0] is ids and earlier[1].device == rows.device:
            self._version = earlier[1].add_(rows)._version
            return
        if earlier:
            both = DistinctIds(np.concatenate([earlier[0], ids]))
            ids, rows = both.ids, both.sum(torch.cat([earlier[1].to(rows.device), rows]))
        self.parameter.grad = None
        self._ids = ids
        # Some ways of clipping fail on an empty gradient.
        if len(ids) == 0:
            return
        # A parameter must have its gradient's shape, and an expanded tensor takes no memory.
        self.parameter.data = _zero(rows.device).expand(rows.shape)
        self.parameter.grad = rows
        self._version = rows._version

    def clear(self) -> None:
        self.parameter.grad = None
        self._ids = None
        self._counts.clear()


@functools.cache
def _zero(device: torch.device) -> Tensor:
    return torch.zeros((), dtype=torch.float32, device=device)
