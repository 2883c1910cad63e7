"""A model's state dict, under names that wrappers do not change, and the part of it that dense tables hold."""

import contextlib
import hashlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from emberps._client import Client
from emberps._errors import InvalidArgumentError, NotFoundError
from emberps._types import Floats
from emberps.torch._names import table_names
from emberps.torch._replica import Replica
from emberps.torch._tensors import fill, refuse_meta

Shape = list[int] | None


class ModelState:
    """A model's state dict at one moment. Its tensors are the model's own, not copies."""

    def __init__(self, ps: Client, model: nn.Module) -> None:
        self._ps = ps
        self._model = model
        self._names = table_names(model)
        # A wrapper's hook may have taken its part out of the keys already.
        self._names |= {each.key: each for each in self._names.values() if each.key not in self._names}
        self._state_dict = model.state_dict(keep_vars=True)
        self._keys: dict[str, str] = {}
        for key in self._state_dict:
            # A deep copy within the model, such as a moving average, has the prefix and so the names of its original.
            name = self._name_of(key)
            while name in self._keys:
                name += " (copy)"
            self._keys[name] = key
        self.entries: dict[str, Any] = {name: self._state_dict[key] for name, key in self._keys.items()}
        refuse_meta({key: each for key, each in self._state_dict.items() if isinstance(each, Tensor)})

    def check_shapes(self, saved: Mapping[str, Shape], source: str) -> None:
        for name, shape in shapes_of(self.entries).items():
            if shape is not None and saved.get(name) not in (None, shape):
                raise InvalidArgumentError(f"{name} has shape {saved[name]} in {source}, but {shape} in the model")

    def read_dense(self) -> dict[str, Floats]:
        """What the servers hold for each parameter that has a table, under the parameter's name."""
        values = {}
        for path, _ in self._model.named_parameters():
            name = self._names[path]
            with contextlib.suppress(NotFoundError):
                if name.name in self.entries:
                    values[name.name] = self._ps.dense_table(name.stored(self._ps.dense_table)).lookup()
        return values

    def without(self, names: set[str]) -> dict[str, Any]:
        """The entries other than these, and than those that are tied to them."""
        tensors = {id(self.entries[name]) for name in names if isinstance(self.entries[name], Tensor)}
        return {name: each for name, each in self.entries.items() if name not in names and id(each) not in tensors}

    def beyond(self, dense: Mapping[str, Floats]) -> dict[str, Any]:
        """The entries that `dense` does not give. A table may be left from a job that trained it on the servers."""
        return self.without({name for name, values in dense.items() if self._is_given(self.entries[name], values)})

    def load(self, saved: Mapping[str, Any], dense: Mapping[str, Floats]) -> None:
        """Gives the model those of the entries that it has. `saved` prevails, as `beyond` implies."""
        dense = {name: values for name, values in dense.items() if name not in saved}
        for name, values in dense.items():
            if _is_shaped(entry := self.entries[name]) and values.shape != (shape := tuple(entry.shape) or (1,)):
                raise InvalidArgumentError(f"{name} has shape {values.shape} on the servers, but {shape} in the model")
        for name, values in dense.items():
            if not _is_shaped(entry := self.entries[name]):
                entry.materialize(values.shape)
            fill(entry, values)
        Replica.of(self._ps).on_loaded(self.entries[name] for name in dense)
        chosen = {self._keys[name]: value for name, value in saved.items() if name in self._keys}
        if not chosen:
            return
        # The model's own metadata tells each embedding that its rows are the ones that go with this state.
        state = OrderedDict(chosen)
        state._metadata = self._state_dict._metadata  # type: ignore[attr-defined]
        self._model.load_state_dict(state, strict=False)

    def _is_given(self, parameter: Tensor, values: Floats) -> bool:
        # In geo, a worker's values differ from the table's even after a barrier, and the table's are the model.
        if mirror := Replica.of(self._ps)._dense.get(id(parameter)):
            return not mirror.edited()
        stored = torch.from_numpy(values)
        same_shape = values.shape == (tuple(parameter.shape) or (1,))
        return same_shape and torch.equal(parameter.detach().cpu(), stored.view(parameter.shape).to(parameter.dtype))

    def _name_of(self, key: str) -> str:
        if key in self._names:
            return self._names[key].name
        owner, _, last = key.rpartition(".")
        return f"{self._names[owner].key}.{last}".lstrip(".") if owner in self._names else key


def shapes_of(entries: Mapping[str, Any]) -> dict[str, Shape]:
    """Extra state has no shape, even as a tensor, and nor has a lazy module's tensor before its first call."""
    return {
        name: list(each.shape) if _is_shaped(each) and not name.endswith("_extra_state") else None
        for name, each in entries.items()
    }


def digests(dense: Mapping[str, Floats]) -> dict[str, bytes]:
    return {name: hashlib.sha256(values.data).digest() for name, values in dense.items()}


def _is_shaped(value: object) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, nn.UninitializedParameter | nn.UninitializedBuffer)
