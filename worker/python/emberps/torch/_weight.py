"""What an embedding gives for `weight`, since its rows are not in this process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from emberps._errors import FailedPreconditionError
from emberps.torch._warnings import warn


class NoSuchAttributeError(FailedPreconditionError, AttributeError):
    """`hasattr` answers no, and any other caller learns the remedy."""


def warn_of_unchanged_rows(table: str, how: str) -> None:
    warn(
        f"{how} leaves the rows of {table!r} as they are, because they are on the servers. Set the weights before "
        "convert, pass an initializer, or call emberps.torch.warm_start"
    )


class RemoteWeight:
    """Freezes and describes the rows. Writing to it warns, and computing on it is an error."""

    ndim = 2

    def __init__(self, table: str, empty: torch.Tensor, shape: tuple[int, int]) -> None:
        self._table, self._empty, self._shape = table, empty, shape

    @property
    def requires_grad(self) -> bool:
        return self._empty.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self._empty.requires_grad = requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> RemoteWeight:
        self.requires_grad = requires_grad
        return self

    def detach_(self) -> RemoteWeight:
        return self.requires_grad_(False)

    @property
    def dtype(self) -> torch.dtype:
        return self._empty.dtype

    @property
    def device(self) -> torch.device:
        return self._empty.device

    @property
    def shape(self) -> torch.Size:
        """A table that was not converted has no fixed number of rows, and gives 0."""
        return torch.Size(self._shape)

    def size(self, dim: int | None = None) -> torch.Size | int:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.shape.numel()

    def __len__(self) -> int:
        return self._shape[0]

    @property
    def data(self) -> RemoteWeight:
        return RemoteWeight(self._table, self._empty.detach(), self._shape)

    @data.setter
    def data(self, values: object) -> None:
        self._write(values)

    def __getitem__(self, _: object) -> RemoteWeight:
        return self

    def __setattr__(self, name: str, value: object) -> None:
        # Each use of `weight` makes a new object, so an assignment such as `weight.grad = None` would be lost.
        if name == "grad":
            self._read()
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Callable[..., RemoteWeight]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name.endswith("_"):
            return self._write
        raise NoSuchAttributeError(self._refusal())

    @classmethod
    def __torch_function__(
        cls, function: Any, _: object, arguments: Any = (), keywords: dict[str, Any] | None = None
    ) -> RemoteWeight:
        flat, _ = torch.utils._pytree.tree_flatten((arguments, keywords))
        # The functions of nn.init write to their first argument.
        if isinstance(flat[0], cls) and function.__name__.endswith("_") and not function.__name__.endswith("__"):
            return flat[0]._write()
        next(each for each in flat if isinstance(each, cls))._read()

    def __repr__(self) -> str:
        return f"<the rows of {self._table!r}, on Ember's servers>"

    def _refusal(self) -> str:
        return (
            f"the weight of {self._table!r} is on Ember's servers: call the module with the ids that you need, leave "
            "it local with convert(skip=), or go back with emberps.torch.to_plain"
        )

    def _read(self, *_: object, **__: object) -> NoReturn:
        raise FailedPreconditionError(self._refusal())

    def _write(self, *_: object, **__: object) -> RemoteWeight:
        warn_of_unchanged_rows(self._table, "writing to `weight`")
        return self

    __setitem__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = _write
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __pow__ = __matmul__ = _read
    __neg__ = __abs__ = __array__ = __iter__ = _read
