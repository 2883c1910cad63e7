"""Notices when parts of a model are replaced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from torch import Tensor, nn


class ModelWatch:
    """Watches some modules and parameters of a model, cheaply enough to be asked at every step."""

    def __init__(self, model: nn.Module, parts: Sequence[nn.Module | Tensor]) -> None:
        self._model = model
        paths = self._paths()
        self._parts = {paths[id(part)]: part for part in parts}
        self._links = self._find_links()

    def replaced(self) -> list[str]:
        """The former paths of the parts that have left the model since the last call."""
        for holder, key, held in self._links:
            if holder.get(key) is not held:
                break
        else:
            return []
        # A part may only have moved, as under a wrapper.
        paths = self._paths()
        gone = [path for path, part in self._parts.items() if id(part) not in paths]
        self._parts = {path: part for path, part in self._parts.items() if id(part) in paths}
        self._links = self._find_links()
        return gone

    def _paths(self) -> dict[int, str]:
        return {id(part): path for path, part in (*self._model.named_modules(), *self._model.named_parameters())}

    def _find_links(self) -> list[tuple[Mapping[str, object], str, object]]:
        watched = set(map(id, self._parts.values()))
        links: list[tuple[Mapping[str, object], str, object]] = []
        for module in self._model.modules():
            links += [(module._modules, key, child) for key, child in module._modules.items()]
            links += [
                (module._parameters, key, each) for key, each in module._parameters.items() if id(each) in watched
            ]
        return links
