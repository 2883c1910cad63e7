"""Inference on servers that may switch to another checkpoint at any time."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from emberps._client import Client
from emberps._errors import UnavailableError
from emberps.torch._replica import Replica
from emberps.torch._weights import client_of, load_parameters

_MOST_ATTEMPTS = 20


class Predictor:
    """Calls a model for inference, with dense parameters and rows that are always of one checkpoint.

    It puts the model in `eval()` and loads its dense parameters from the servers. If it finds that they have switched,
    it loads again and repeats the call. `load_extra` gets each served checkpoint's `extra`, for buffers such as
    BatchNorm's. Any thread may call it.
    """

    def __init__(
        self, model: nn.Module, *, ps: Client | None = None, load_extra: Callable[[bytes], object] | None = None
    ) -> None:
        self._model = model.eval()
        self._ps = client_of(model, ps)
        self._load_extra = load_extra
        self._lock = threading.Lock()
        self._loaded: int | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        for _ in range(_MOST_ATTEMPTS):
            version = self._load()
            with torch.no_grad():
                output = self._model(*arguments, **keywords)
            if self._ps.model_version == version:
                return output
        raise UnavailableError(f"the servers switched checkpoints during each of {_MOST_ATTEMPTS} attempts")

    def _load(self) -> int:
        """Returns the version from before the load, which is outdated if the servers switched during it."""
        with self._lock:
            version = self._ps.model_version
            if version != self._loaded:
                Replica.of(self._ps).forget_prefetches()
                load_parameters(self._model, ps=self._ps)
                if self._load_extra:
                    self._load_extra(self._ps.read_extra())
                self._loaded = version
            return version
