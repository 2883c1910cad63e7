"""A tensor whose values are fetched when something first computes on it."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from emberps.torch._compile_support import is_compiling

# Models apply these to each lookup before they join the results. None changes its input, so they can wait with it.
RESHAPES = (
    "flatten",
    "float",
    "mean",
    "permute",
    "reshape",
    "squeeze",
    "sum",
    "transpose",
    "unsqueeze",
    "view",
    "__getitem__",
)
_RESHAPES = {
    getattr(owner, name) for name in RESHAPES for owner in (Tensor, torch) if callable(getattr(owner, name, 0))
}
_SEQUENCES = (tuple, list)
_PROPERTIES = ("device", "dtype", "is_cpu", "is_cuda", "is_sparse", "layout", "ndim", "requires_grad", "shape")
_DESCRIPTIONS = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(Tensor.__len__, Tensor.dim, Tensor.is_floating_point, Tensor.numel, Tensor.size),
}

# With this, C++ code that asks for the memory gets an exception instead of a null pointer. PyTorch 1.13 lacks it.
_refuse_raw_access: Callable[[Tensor], object] = getattr(torch._C, "_set_throw_on_mutable_data_ptr", id)


class Source(Protocol):
    """What gives promises their tensors."""

    def settle(self) -> None:
        """Gives each of its promises a tensor or an error."""

    def derive(self, promise: Promise, reshape: Reshape) -> bool:
        """Takes on the promise of the reshape's result, if that can wait."""


class Promise:
    """A tensor to come, with what is known of it."""

    __slots__ = ("device", "dtype", "error", "requires_grad", "shape", "source", "tensor")

    def __init__(
        self,
        source: Source | None,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
        requires_grad: bool,
    ) -> None:
        self.source = source
        self.shape, self.dtype, self.device, self.requires_grad = shape, dtype, device, requires_grad
        self.tensor: Tensor | None = None
        self.error: BaseException | None = None

    def result(self) -> Tensor:
        if self.source is not None:
            self.source.settle()
        if self.tensor is None:
            assert self.error
            raise self.error
        return self.tensor

    def pass_gradient_on(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.result().backward(gradient, retain_graph=True)


# A promise, and the function with its further arguments that is to be applied to its tensor.
Reshape = tuple[Promise, Callable[..., Tensor], tuple[Any, ...], dict[str, Any]]


class DeferredTensor(Tensor):
    """Has no memory of its own. Each operation on it runs on the promised tensor instead, and gives ordinary tensors.

    TorchScript bypasses `__torch_function__`. It reaches the values through `__torch_dispatch__`, and records this
    tensor as a leaf, which passes its gradient on.
    """

    __slots__ = ("_promise",)
    _promise: Promise

    @staticmethod
    def of(promise: Promise) -> Tensor:
        tensor = Tensor._make_wrapper_subclass(
            DeferredTensor,
            promise.shape,
            dtype=promise.dtype,
            device=promise.device,
            requires_grad=promise.requires_grad,
        )
        tensor._promise = promise
        _refuse_raw_access(tensor)
        if promise.requires_grad:
            with torch._C.DisableTorchFunction():
                # This is register_hook without its costly handle.
                tensor._backward_hooks = {0: promise.pass_gradient_on}
        return tensor

    @classmethod
    def __torch_function__(
        cls, function: Any, _: object, arguments: Any = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        keywords = keywords or {}
        if is_compiling():
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **keywords)
        if arguments and type(first := arguments[0]) is cls and first._promise.source is not None:
            if function in _DESCRIPTIONS:
                with torch._C.DisableTorchFunction():
                    return function(*arguments, **keywords)
            if function in _RESHAPES and (later := first._reshape_later(function, arguments[1:], keywords)):
                return cls.of(later)
        return function(*resolve(arguments), **resolve(keywords))

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, _: object, arguments: Any = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        # PyTorch has switched autograd off by now, but the promised tensors need their graph.
        with torch.overrides.enable_reentrant_dispatch():
            arguments, keywords = resolve(arguments), resolve(keywords or {})
        return function(*arguments, **keywords)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self._promise.result())

    @functools.cached_property
    def _tensor(self) -> Tensor:
        return self._promise.result().detach().requires_grad_(self._promise.requires_grad)

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        """With this and the next method, a function that is compiled by itself can take a deferred tensor."""
        return ["_tensor"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], *_: object) -> Tensor:
        tensor = inner["_tensor"]
        promise = Promise(None, tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad)
        promise.tensor = tensor
        outer = DeferredTensor.of(promise)
        outer.__dict__["_tensor"] = tensor
        return outer

    def _stable_hash_for_caching(self) -> str:
        """The compiler's cache would otherwise try to pickle the promise."""
        tensor = self._tensor
        return repr((self.shape, self.requires_grad, tensor.shape, tensor.stride(), tensor.dtype, tensor.device))

    def _reshape_later(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Promise | None:
        base = self._promise
        try:
            shape, dtype = _outcome(function, base.shape, base.dtype, *arguments, **keywords)
        except (TypeError, RuntimeError, IndexError):
            # Slices and lists cannot be cached. Any other error is PyTorch's to raise on the real tensor.
            try:
                shape, dtype = _outcome.__wrapped__(function, base.shape, base.dtype, *arguments, **keywords)
            except (TypeError, RuntimeError, IndexError):
                return None
        source = base.source
        later = Promise(source, shape, dtype, base.device, base.requires_grad)
        return later if source and source.derive(later, (base, function, arguments, keywords)) else None


def resolve(value: Any) -> Any:
    """Replaces each deferred tensor, also within tuples, lists and plain dictionaries. It copies only those."""
    kind = type(value)
    if kind is DeferredTensor:
        return value._promise.result()
    if kind is dict or isinstance(value, _SEQUENCES):
        old = value.values() if kind is dict else value
        new = [resolve(each) for each in old]
        if any(map(operator.is_not, old, new)):
            return dict(zip(value, new, strict=True)) if kind is dict else getattr(kind, "_make", kind)(new)
    return value


def resolve_for_custom_functions() -> None:
    """Wraps `Function.apply`, which has no hook. It would record a deferred tensor as a leaf, apart from its graph."""
    method = inspect.getattr_static(torch.autograd.Function, "apply")
    # PyTorch 1.13 inherits it from a class in C++, where it takes the class itself.
    inner = getattr(method, "__func__", method)

    def apply(cls: Any, /, *arguments: Any, **keywords: Any) -> Any:
        # The compiler's own functions insist on the classes that they were traced with.
        if DeferredTensor in map(type, arguments) and not cls.__module__.startswith("torch._functorch"):
            arguments = resolve(arguments)
        return inner(cls, *arguments, **keywords)

    torch.autograd.Function.apply = classmethod(apply)


@functools.lru_cache(maxsize=1024, typed=True)
def _outcome(
    function: Any, shape: tuple[int, ...], own_dtype: torch.dtype, /, *arguments: Any, **keywords: Any
) -> tuple[torch.Size, torch.dtype]:
    """The shape and type that a reshape gives. It raises TypeError unless the arguments are constants."""
    if not _is_constant((*arguments, *keywords.values())):
        raise TypeError
    result = function(torch.zeros(shape, dtype=own_dtype, device="cpu"), *arguments, **keywords)
    if not result.is_floating_point():
        raise TypeError
    return result.shape, result.dtype


def _is_constant(value: object) -> bool:
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or value is Ellipsis or isinstance(value, int)
