"""Inference on servers that may switch to another checkpoint at any time."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from emberps._client import Client
from emberps._errors import Error, UnavailableError
from emberps.torch._fusion import fuse_lookups
from emberps.torch._replica import Replica
from emberps.torch._served_state import load_served_state
from emberps.torch._warnings import warn
from emberps.torch._weights import client_of

_MOST_ATTEMPTS = 20


@dataclass(frozen=True, eq=False)
class _Load:
    """One load of the model's state, which the client made under this `model_version`."""

    version: int


class Predictor:
    """Calls a model for inference, with parameters, buffers and rows that are always of one checkpoint.

    It puts the model in `eval()`, and at the first call loads its dense parameters from the servers, with whatever else
    `emberps.torch.save` has stored. If it finds that they have switched, it loads again and repeats the call.
    `load_extra` gets each served checkpoint's `extra`, for state that was saved with `ps.save`. Any thread may call it.
    """

    def __init__(
        self, model: nn.Module, *, ps: Client | None = None, load_extra: Callable[[bytes], object] | None = None
    ) -> None:
        self._model = model.eval()
        self._ps = client_of(model, ps)
        self._load_extra = load_extra
        fuse_lookups(model)
        # Calls take no lock. A load sets `_loaded` to None before it touches the model, and to a new object after. So a
        # call that finds the same object at its end as at its start has met no load, and any other is repeated.
        self._lock = threading.Lock()
        self._loaded: _Load | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        loaded = self._loaded
        for _ in range(_MOST_ATTEMPTS):
            loaded = loaded or self._load()
            try:
                with torch.no_grad():
                    output = self._model(*arguments, **keywords)
            except Exception:
                if self._is_current(loaded):
                    raise
            else:
                if self._is_current(loaded):
                    return output
            loaded = None
        raise UnavailableError(f"the model was replaced during each of {_MOST_ATTEMPTS} attempts")

    def refresh(self) -> None:
        """Loads the model's state again, from followers or training servers. No call mixes the old and the new."""
        self._load(again=True)

    def _is_current(self, loaded: _Load) -> bool:
        return self._ps.model_version == loaded.version and self._loaded is loaded

    def _load(self, *, again: bool = False) -> _Load:
        with self._lock:
            if self._loaded and not again and self._is_current(self._loaded):
                return self._loaded
            self._loaded = None
            for _ in range(_MOST_ATTEMPTS):
                version = self._ps.model_version
                Replica.of(self._ps).forget_prefetches()
                try:
                    doubts = load_served_state(self._ps, self._model, has_hook=self._load_extra is not None)
                    if self._load_extra:
                        self._load_extra(self._ps.read_extra())
                except Error:
                    if self._ps.model_version == version:
                        raise
                if self._ps.model_version == version:
                    for doubt in doubts:
                        warn(doubt)
                    self._loaded = _Load(version)
                    return self._loaded
            raise UnavailableError(f"the servers switched checkpoints during each of {_MOST_ATTEMPTS} loads")
