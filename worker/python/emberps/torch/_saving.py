"""Saves and loads everything that training needs to go on, in one call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from emberps._client import Client
from emberps._errors import InvalidArgumentError
from emberps._specs import ServingType
from emberps.torch._collectives import all_or_none
from emberps.torch._model_state import ModelState
from emberps.torch._outline import describe_optimizers
from emberps.torch._random_state import set_random_state
from emberps.torch._snapshot import Scheduler, check_can_train, new_id, read_outline, restore_snapshot, write_snapshot

Optimizers = torch.optim.Optimizer | Sequence[torch.optim.Optimizer] | None
Schedulers = Scheduler | Sequence[Scheduler] | None


def save(
    ps: Client,
    name: str,
    model: nn.Module,
    optimizer: Optimizers = None,
    *,
    scheduler: Schedulers = None,
    overwrite: bool = False,
    incremental: bool = False,
    keep: int = 0,
    serving_copy: ServingType | None = None,
    **extras: Any,
) -> None:
    """Every worker calls this. It writes a checkpoint of the servers that also holds what only the workers have.

    That is each worker's `state_dict()` of the model, optimizers and schedulers, its global random generators, and its
    `extras`, which are tensors or plain data. The other options are those of `ps.save`. A serving copy holds only what
    `Predictor` needs.
    """
    check_can_train(ps, "save")
    with all_or_none(ps, "saving"):
        optimizers, schedulers = _checked(model, optimizer, scheduler)
        if serving_copy is not None and extras:
            raise InvalidArgumentError(f"a serving copy holds no extras, but was given {', '.join(extras)}")
    write_snapshot(
        *(ps, name, new_id(ps), model, optimizers, schedulers, extras),
        overwrite=overwrite,
        incremental=incremental,
        keep=keep,
        serving_copy=serving_copy,
    )


def load(
    ps: Client, name: str | None, model: nn.Module, optimizer: Optimizers = None, *, scheduler: Schedulers = None
) -> dict[str, Any]:
    """Every worker calls this. It goes back to a checkpoint of `save`, and returns this worker's extras.

    If the checkpoint does not fit the model, optimizers and schedulers, nothing changes. The random generators go back
    only if an optimizer is given. A rank that did not save gets rank 0's state, but keeps its generators.
    """
    check_can_train(ps, "load")
    with all_or_none(ps, "loading"):
        optimizers, schedulers = _checked(model, optimizer, scheduler)
        outline, source = read_outline(ps, name), f"checkpoint {name!r}"
        outline.check_tables(ps, model, source)
        outline.check_state(ModelState(ps, model), source)
        outline.check_training(describe_optimizers(optimizers, model), [type(s).__name__ for s in schedulers], source)
    assert name is not None
    parts = restore_snapshot(ps, name, outline, with_model=True)
    with all_or_none(ps, "loading"):
        state = ModelState(ps, model)
        state.load({**parts.get("parameters", {}), **parts.get("buffers", {})}, state.read_dense())
        for each, saved in zip(optimizers, parts["optimizers"], strict=False):
            each.load_state_dict(saved)
        for schedule, saved in zip(schedulers, parts["schedulers"], strict=False):
            schedule.load_state_dict(saved)
        if optimizers and "random" in parts:
            set_random_state(parts["random"])
    return parts["extras"]


def _checked(
    model: nn.Module, optimizer: Optimizers, scheduler: Schedulers
) -> tuple[list[torch.optim.Optimizer], list[Scheduler]]:
    if not isinstance(model, nn.Module):
        raise InvalidArgumentError(f"model must be the nn.Module itself, not a {type(model).__name__}")
    optimizers: list[torch.optim.Optimizer] = _as_list(optimizer, "optimizer", "param_groups")
    schedulers: list[Scheduler] = _as_list(scheduler, "scheduler", "load_state_dict")
    return optimizers, schedulers


def _as_list(given: Any, what: str, attribute: str) -> list[Any]:
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for each in items:
        if not hasattr(each, attribute):
            raise InvalidArgumentError(f"{what} must be one {what}, a list of them or None, not {type(each).__name__}")
    return items
