"""Puts one module in another's place in a model, with what the user had attached to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TypeVar, cast

from torch import nn

from emberps.torch._names import listed
from emberps.torch._warnings import warn

Model = TypeVar("Model", bound=nn.Module)

_BOOKKEEPING = frozenset(vars(nn.Module()))
# These differ between releases of PyTorch. They include the flags that go with the hooks.
_CALL_HOOKS = [name for name in _BOOKKEEPING if "forward" in name or "backward" in name]
_STATE_DICT_HOOKS = [name for name in _BOOKKEEPING if "state_dict" in name]
# A model may hold a whole vocabulary or data set, so the search for references is bounded.
_SEARCH_DEPTH = 4
_SEARCH_WIDTH = 1000


def replace_modules(model: Model, replacements: Mapping[nn.Module, nn.Module]) -> Model:
    """Returns the model, or its own replacement. Hooks on calls move to the new modules."""
    for old, new in replacements.items():
        # The dictionaries themselves move, so that a hook's handle still removes it.
        vars(new).update({name: vars(old)[name] for name in _CALL_HOOKS})
    for parent in list(model.modules()):
        # named_children would list a child that is there twice only once.
        for name, child in list(parent._modules.items()):
            if child is not None and child in replacements:
                setattr(parent, name, replacements[child])
    return cast(Model, replacements.get(model, model))


def warn_of_leftovers(model: nn.Module, leaving: Mapping[str, nn.Module], remedy: str) -> None:
    """Warns of all that will stay with the modules that are about to be replaced, which `leaving` has by path."""
    for path, module in leaving.items():
        if lost := ", ".join(_attachments(module)):
            warn(f"{path or 'the model'} is replaced, and loses {lost}. {remedy}")
    old = {id(each) for module in leaving.values() for each in (module, *module.parameters())}
    holders = [
        f"{path}.{name}".lstrip(".")
        for path, module in model.named_modules()
        if id(module) not in old and not isinstance(module, nn.parallel.DistributedDataParallel)
        for name, value in vars(module).items()
        if name not in _BOOKKEEPING and _refers_to(value, old, _SEARCH_DEPTH)
    ]
    if holders:
        warn(
            f"{listed(holders)} will still refer to a replaced embedding or its weight, which the model's training no "
            f"longer changes. Keep modules in an nn.ModuleList or nn.ModuleDict. {remedy}"
        )


def _attachments(module: nn.Module) -> Iterator[str]:
    weight = module._parameters["weight"]
    if any(vars(module)[name] for name in _STATE_DICT_HOOKS):
        yield "its state-dict hooks"
    # PyTorch's optimizer-in-backward is the last of these.
    if any(
        getattr(weight, name, None) for name in ("_backward_hooks", "_post_accumulate_grad_hooks", "_optimizer_classes")
    ):
        yield "the hooks on its weight"
    if "forward" in vars(module):
        yield "the forward that was assigned to it"
    for name in (*module._parameters, *module._buffers, *module._modules):
        if name != "weight":
            yield f"its {name!r}"


def _refers_to(value: object, ids: set[int], depth: int) -> bool:
    if id(value) in ids:
        return True
    if depth == 0 or not isinstance(value, list | tuple | set | dict):
        return False
    members = value.values() if isinstance(value, dict) else value
    return any(_refers_to(member, ids, depth - 1) for member in islice(members, _SEARCH_WIDTH))
