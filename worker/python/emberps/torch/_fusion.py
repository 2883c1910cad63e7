"""Fuses the lookups within one call of a model into as few round trips as their uses allow.

Lookups wait only inside such a call, and only until the thread next calls Ember. So nothing that the program does can
come between a lookup and the reading of its rows.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from emberps import _native
from emberps.torch._compile_support import is_compiling, old_compiler_in_use
from emberps.torch._deferred import DeferredTensor, Promise, Reshape, resolve
from emberps.torch._fetch import Fetched, outputs_of
from emberps.torch._request import Request
from emberps.torch._table_module import TableModule


def _autograd_mode() -> tuple[bool, bool]:
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled()


class FusedLookups:
    """The lookups of one call: those that wait, and the rows that have been read, which a repeated lookup reuses."""

    def __init__(self) -> None:
        # The model may hand a deferred tensor to another thread, which then settles.
        self._lock = threading.RLock()
        self._requests: dict[Promise, Request] = {}
        self._derived: dict[Promise, Reshape] = {}
        self._mode = _autograd_mode()
        self._fetched: Fetched = {}

    def defer(self, request: Request) -> Tensor:
        if self._fetched and (rows := self._fetched.get(request.key)) and (output := rows.output(request)) is not None:
            return output
        if (shape := request.output_shape()) is None:
            return self.outputs_of([request])[0]
        weights = request.bags.weights if request.bags else None
        requires_grad = request.gets_gradient or (weights is not None and weights.requires_grad)
        promise = Promise(self, shape, request.dtype, request.device, requires_grad)
        with self._lock:
            if (mode := _autograd_mode()) != self._mode:
                self.settle()
                self._mode = mode
            if not self._requests:
                _native.before_next_call(self._before_other_call)
            self._requests[promise] = request
        return DeferredTensor.of(promise)

    def outputs_of(self, requests: Sequence[Request]) -> list[Tensor]:
        """Fetches at once."""
        with self._lock:
            self.settle()
            return self._fetch(requests)

    def derive(self, promise: Promise, reshape: Reshape) -> bool:
        with self._lock:
            if waits := reshape[0].source is not None and _autograd_mode() == self._mode:
                self._derived[promise] = reshape
            return waits

    def settle(self) -> None:
        with self._lock:
            if not self._requests:
                return
            requests, derived = self._requests, self._derived
            self._requests, self._derived = {}, {}
            try:
                if _autograd_mode() == self._mode:
                    self._fulfil(requests, derived)
                else:
                    with torch.inference_mode(self._mode[1]), torch.set_grad_enabled(self._mode[0]):
                        self._fulfil(requests, derived)
            except BaseException as error:
                _end([*requests, *derived], error)
                raise

    def abandon(self, error: BaseException) -> None:
        """The call has failed. Whatever still waits gets its error."""
        with self._lock:
            _end([*self._requests, *self._derived], error)
            self._requests, self._derived = {}, {}

    def _fulfil(self, requests: dict[Promise, Request], derived: dict[Promise, Reshape]) -> None:
        for promise, tensor in zip(requests, self._fetch(list(requests.values())), strict=True):
            promise.tensor, promise.source = tensor, None
        for promise, (base, function, arguments, keywords) in derived.items():
            promise.tensor, promise.source = function(base.tensor, *arguments, **keywords), None

    def _fetch(self, requests: Sequence[Request]) -> list[Tensor]:
        if _calls.current is not self:
            return outputs_of(requests, self._fetched)
        _native.before_next_call(None)
        try:
            return outputs_of(requests, self._fetched)
        finally:
            _native.before_next_call(self._before_other_call)

    def _before_other_call(self) -> None:
        """The call may change rows, or let another worker change them."""
        self.settle()
        self._fetched.clear()


def _end(promises: list[Promise], error: BaseException) -> None:
    for promise in promises:
        promise.error, promise.source = error, None


class _Calls(threading.local):
    current: FusedLookups | None = None


_calls = _Calls()


def output_of(request: Request) -> Tensor:
    """Within a fused call, the output may be deferred."""
    lookups = _calls.current
    return lookups.defer(request) if lookups else outputs_of([request], {})[0]


def immediate_outputs_of(requests: Sequence[Request]) -> list[Tensor]:
    lookups = _calls.current
    return lookups.outputs_of(requests) if lookups else outputs_of(requests, {})


class FusedForward:
    """A module's `forward` attribute. Hooks would not do, since an exception skips the one that ends the call."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        # Another library may have wrapped `forward` in the same way.
        self.inner: Callable[..., Any] | None = module.__dict__.get("forward")

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.inner or functools.partial(type(self.module).forward, self.module)

    def __getattr__(self, name: str) -> Any:
        # Tools such as torch.export look at a method's code.
        if name in ("__code__", "__name__", "__qualname__"):
            return getattr(type(self.module).forward, name)
        raise AttributeError(name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if is_compiling():
            return self.__wrapped__(*arguments, **keywords)
        forward = self.__wrapped__
        # A shallow copy of the module, such as a replica of DataParallel's, has this same attribute.
        caller = sys._getframe(1).f_locals.get("self")
        if caller is not self.module and type(caller) is type(self.module) and vars(caller).get("forward") is self:
            forward = self.inner or functools.partial(type(self.module).forward, caller)
        if _calls.current is not None or old_compiler_in_use():
            return forward(*arguments, **keywords)
        lookups = _calls.current = FusedLookups()
        try:
            output = forward(*arguments, **keywords)
            lookups.settle()
            return resolve(output)
        except BaseException as error:
            lookups.abandon(error)
            raise
        finally:
            _calls.current = None
            _native.before_next_call(None)


def fuse_lookups(model: nn.Module) -> None:
    """Has every module that holds an embedding fuse the lookups within its calls."""
    for module in model.modules():
        computes = type(module).forward is not nn.Module.forward and not _is_wrapper(module)
        holds = any(isinstance(each, TableModule) for child in module.children() for each in child.modules())
        if computes and holds and not isinstance(module.__dict__.get("forward"), FusedForward):
            module.__dict__["forward"] = FusedForward(module)


def unfuse_lookups(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(forward := module.__dict__.get("forward"), FusedForward):
            del module.__dict__["forward"]
            if forward.inner:
                module.__dict__["forward"] = forward.inner


def _is_wrapper(module: nn.Module) -> bool:
    """These look into their model's output, which must be settled by then."""
    return isinstance(module, nn.parallel.DistributedDataParallel) or "_orig_mod" in module._modules
