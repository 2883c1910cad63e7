"""Writes a model's whole state into a checkpoint of the servers, and reads it back. Every worker makes each call."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import nn

from emberps._client import Client
from emberps._errors import DataLossError, Error, FailedPreconditionError, InvalidArgumentError, NotFoundError
from emberps._specs import ServingType
from emberps.torch._collectives import all_or_none, broadcast
from emberps.torch._model_state import ModelState, digests, shapes_of
from emberps.torch._outline import Outline, describe_optimizers, describe_tables
from emberps.torch._random_state import random_state
from emberps.torch._replica import Replica
from emberps.torch._serialization import dumps, loads
from emberps.torch._state_tables import ModelTable, TrainingTable
from emberps.torch._warnings import warn

# The parts that inference needs. Rank 0's are in the model table.
_MODEL_PARTS = ("parameters", "buffers")


class Scheduler(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: dict[str, Any], /) -> object: ...


def new_id(ps: Client) -> str:
    """Tells a checkpoint from a later one of the same name. It draws on no generator that training uses."""
    return broadcast(ps, os.urandom(8)).hex()


def check_can_train(ps: Client, doing: str) -> None:
    Replica.of(ps)
    if ps.read_only:
        raise FailedPreconditionError(f"a read-only client cannot {doing}: for inference, use emberps.torch.Predictor")


def write_snapshot(
    ps: Client,
    name: str,
    snapshot_id: str,
    model: nn.Module | None,
    optimizers: Sequence[torch.optim.Optimizer] = (),
    schedulers: Sequence[Scheduler] = (),
    extras: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
    incremental: bool = False,
    keep: int = 0,
    serving_copy: ServingType | None = None,
) -> None:
    """Without a model, the model table stays as it is."""
    training = TrainingTable(ps)
    _gather_savers(ps)
    with all_or_none(ps, "saving"):
        state = ModelState(ps, nn.Module() if model is None else model)
        dense = state.read_dense()
        local = state.beyond(dense)
        parameters = {key: each for key, each in local.items() if isinstance(each, nn.Parameter)}
        parts = {
            "parameters": dumps(parameters, "the model's parameters"),
            "buffers": dumps({key: local[key] for key in local if key not in parameters}, "the model's state"),
        }
        if serving_copy is None:
            parts["optimizers"] = dumps([each.state_dict() for each in optimizers], "the optimizer")
            parts["schedulers"] = dumps([_without_code(each.state_dict()) for each in schedulers], "the scheduler")
            parts["extras"] = dumps(dict(extras or {}), "the extras")
        described = describe_optimizers(optimizers, model) if model is not None else []
        # A save that was killed may have left the training table behind.
        training.drop()

    own = _without_copies_of_rank_0(ps, parts)
    try:
        with all_or_none(ps, "saving"):
            if ps.rank == 0:
                served = {"name": name, "dense": digests(dense), **{part: own.pop(part) for part in _MODEL_PARTS}}
                if local or (model is not None and ModelTable(ps).exists()):
                    ModelTable(ps).write(dumps({"id": snapshot_id, **served}, "the model"))
            if serving_copy is None:
                own["random"] = dumps(random_state(), "the random generators")
                training.write(dumps({"id": snapshot_id, "has_model": bool(local), **own}, "the training state"))
            kinds = [type(each).__name__ for each in schedulers]
            shapes = shapes_of(state.entries)
            outline = Outline(snapshot_id, bool(serving_copy), describe_tables(ps), shapes, described, kinds)
        ps.save(
            name, outline.encode(), overwrite=overwrite, incremental=incremental, keep=keep, serving_copy=serving_copy
        )
    except Exception:
        # The next save drops it otherwise.
        with contextlib.suppress(Error):
            training.drop()
        raise
    with all_or_none(ps, "saving"):
        training.drop()


def read_outline(ps: Client, name: str | None, snapshot_id: str | None = None) -> Outline:
    """Reads and checks a checkpoint's outline. Unlike the other calls here, one worker may make it alone."""
    if name is None:
        raise NotFoundError("there is no checkpoint to load")
    outline = Outline.decode(ps.read_extra(name), f"checkpoint {name!r}")
    if outline.serving_copy:
        raise InvalidArgumentError(f"checkpoint {name!r} is a serving copy: serve it, and use emberps.torch.Predictor")
    if snapshot_id not in (None, outline.id):
        raise FailedPreconditionError(
            f"checkpoint {name!r} on the servers has been overwritten, so the rows that went with this state are gone"
        )
    return outline


def restore_snapshot(ps: Client, name: str, outline: Outline, *, with_model: bool) -> dict[str, Any]:
    """Restores the tables, and returns this rank's parts. "random" is absent for a rank that did not save."""
    training = TrainingTable(ps)
    restored = ps.restore(name)
    with all_or_none(ps, "loading"):
        if Outline.decode(restored, f"checkpoint {name!r}").id != outline.id:
            raise FailedPreconditionError(f"checkpoint {name!r} was overwritten during the load: load it again")
        ranks = {rank: loads(data) for rank, data in training.read({0, ps.rank}).items()}
        # Later sources override earlier ones.
        sources = [ranks.get(0, {}), ranks.get(ps.rank)]
        if with_model and ranks.get(0, {}).get("has_model"):
            sources.insert(0, loads(data) if (data := ModelTable(ps).read()) else {})
        stored: dict[str, Any] = {}
        for source in sources:
            if source is not None and source.get("id") != outline.id:
                raise DataLossError(f"checkpoint {name!r} lacks part of its state, since two jobs were saving at once")
            stored |= source or {}
        if ps.rank not in ranks:
            del stored["random"]
        wanted = (*(_MODEL_PARTS if with_model else ()), "optimizers", "schedulers", "extras", "random")
        parts = {part: loads(stored[part]) for part in wanted if part in stored}
    with all_or_none(ps, "loading"):
        training.drop()
    return parts


def restore_beside_framework(ps: Client, name: str, outline: Outline) -> dict[str, Any] | None:
    """For a framework that loads the model and optimizers itself. Returns this rank's random state, if it saved one."""
    # The framework may have loaded the rates already. They are newer than the tables' if a scheduler has just stepped.
    rates = [(group, group["lr"]) for each in Replica.of(ps).optimizers for group in each.param_groups]
    parts = restore_snapshot(ps, name, outline, with_model=False)
    for group, lr in rates:
        group["lr"] = lr
    return parts.get("random")


def _gather_savers(ps: Client) -> None:
    """A barrier, which passes without the workers that have left the job."""
    ps.barrier()
    workers, has_rank_0 = ps.sum([1, ps.rank == 0])
    if not has_rank_0:
        raise FailedPreconditionError("rank 0 has left the job, and a save needs its state: have every worker save")
    if workers < ps.world_size:
        warn(
            f"only {workers:.0f} of {ps.world_size} workers take part in this save. It waited for the others to leave "
            "the job, and they trained on meanwhile. Have every worker make each save"
        )


def _without_copies_of_rank_0(ps: Client, parts: dict[str, bytes]) -> dict[str, bytes]:
    """Under DistributedDataParallel most parts are the same on every rank, and are stored once."""
    own = [hashlib.sha256(data).digest() for data in parts.values()]
    first = [broadcast(ps, digest) for digest in own]
    return {part: parts[part] for part, a, b in zip(parts, own, first, strict=True) if ps.rank == 0 or a != b}


def _without_code(state: Any) -> Any:
    """Some schedulers put their own functions into their state. Their constructors make those again."""
    if type(state) is dict:
        return {key: _without_code(value) for key, value in state.items() if not callable(value)}
    return [_without_code(each) for each in state] if type(state) is list else state
