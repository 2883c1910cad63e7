"""The names of the tables that hold a model's embeddings and dense parameters."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from torch import nn

from emberps._errors import NotFoundError

_PREFIX = "_emberps_prefix"
_MOST_NAMES_SHOWN = 8
# The attribute under which each wrapper keeps its module. Classes go by name, since PyTorch 1.13 lacks some of them.
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "ActivationWrapper": "_checkpoint_wrapped_module",
    "CheckpointWrapper": "_checkpoint_wrapped_module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
}


@dataclass(frozen=True)
class TableName:
    """How one module, parameter or buffer of a model is named."""

    # The name of its table.
    name: str
    # Its path as if the model had no wrappers, which is its key in a plain model's state dict.
    key: str
    # Its path with the wrappers' parts, which is its table's name in release 0.1.0. None if no such table can exist.
    legacy: str | None

    def stored(self, find: Callable[[str], object]) -> str:
        """The legacy name if `find`, such as `ps.dense_table`, finds a table under it, and otherwise the name."""
        if self.legacy is None:
            return self.name
        try:
            find(self.legacy)
        except NotFoundError:
            return self.name
        return self.legacy


def table_names(model: nn.Module, prefix: str = "") -> dict[str, TableName]:
    """Maps each path of `named_modules`, `named_parameters`, `named_buffers` and extra state to its names.

    Wrappers add nothing to a name, and below a module that has a prefix, names restart from that prefix. The root
    itself is named "embedding", since it has a table only if it is one. `prefix` gives the names that would follow
    from `set_prefix`, for a model that has none yet.
    """
    return {
        path: TableName(start + (name or "embedding"), key, path if path != key and not start else None)
        for path, key, start, name in _walk(model, "", "", prefix, "")
    }


def listed(names: Collection[str]) -> str:
    """The first few names, for a message."""
    shown, more = ", ".join(map(repr, list(names)[:_MOST_NAMES_SHOWN])), len(names) - _MOST_NAMES_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown


def remove_prefixes(model: nn.Module) -> None:
    for module in model.modules():
        vars(module).pop(_PREFIX, None)


def set_prefix(model: nn.Module, prefix: str) -> None:
    """Makes the names below `model` start with `prefix`, wherever it is put later. An empty prefix changes nothing."""
    if prefix:
        vars(_unwrapped(model))[_PREFIX] = prefix


def prefix_of(model: nn.Module) -> str:
    return vars(_unwrapped(model)).get(_PREFIX, "")


def _unwrapped(model: nn.Module) -> nn.Module:
    while (attribute := _wrapped_attribute(model)) is not None:
        model = getattr(model, attribute)
    return model


def _walk(module: nn.Module, path: str, key: str, prefix: str, name: str) -> Iterator[tuple[str, str, str, str]]:
    if _PREFIX in vars(module):
        prefix, name = vars(module)[_PREFIX], ""
    yield path, key, prefix, name
    for part in (*module._parameters, *module._buffers, "_extra_state"):
        yield _join(path, part), _join(key, part), prefix, _join(name, part)
    wrapped = _wrapped_attribute(module)
    for part, child in module._modules.items():
        if child is not None:
            shown = "" if part == wrapped else part
            yield from _walk(child, _join(path, part), _join(key, shown), prefix, _join(name, shown))


def _wrapped_attribute(module: nn.Module) -> str | None:
    for kind in type(module).__mro__:
        if kind.__name__ in _WRAPPERS and kind.__module__.startswith("torch."):
            return _WRAPPERS[kind.__name__]
    return None


def _join(path: str, part: str) -> str:
    return f"{path}.{part}" if path and part else path or part
