"""Gives a model for inference what the servers hold for it, and finds what they lack."""

import torch
from torch import nn

from emberps._client import Client
from emberps._errors import FailedPreconditionError, NotFoundError
from emberps.torch._model_state import ModelState, digests, shapes_of
from emberps.torch._names import listed
from emberps.torch._outline import Outline, is_outline
from emberps.torch._replica import Replica
from emberps.torch._serialization import loads
from emberps.torch._state_tables import ModelTable
from emberps.torch._table_module import table_modules


def load_served_state(ps: Client, model: nn.Module, *, has_hook: bool) -> list[str]:
    """Returns the warnings that are due. With `has_hook`, the caller loads whatever is not a trained parameter."""
    state = ModelState(ps, model)
    dense = state.read_dense()
    if _is_trained_here(ps, model):
        # Its other state is newer than any that was saved.
        state.load({}, dense)
        return []

    stored = loads(data) if (data := ModelTable(ps).read()) else None
    saved = {**loads(stored["parameters"]), **loads(stored["buffers"])} if stored else {}
    saved = {name: value for name, value in saved.items() if name in state.entries}
    changed = {name for name, digest in digests(dense).items() if stored and stored["dense"].get(name) != digest}
    # A table that has changed since the save is newer than the saved parameter of its name.
    saved = {name: value for name, value in saved.items() if name not in changed}
    # A parameter with no values, which some models keep to learn their device, has no table.
    empty = {name for name, shape in shapes_of(state.entries).items() if shape and 0 in shape}
    missing = state.without(saved.keys() | dense.keys() | empty)
    if trained := [name for name, each in missing.items() if isinstance(each, nn.Parameter) and each.requires_grad]:
        raise NotFoundError(
            f"the servers hold no values for {listed(trained)}: save the trained model with emberps.torch.save"
        )
    state.check_shapes(shapes_of(saved), "the saved state")
    state.load(saved, dense)

    doubts = []
    if missing:
        doubts.append(
            f"the servers hold no values for {listed(missing)}, so Predictor uses those that the model was built "
            "with. Save the trained model with emberps.torch.save, or load them with load_extra"
        )
    if stored and saved and (changed or (not dense and _serves_other_than(ps, stored["id"]))):
        doubts.append(
            f"Predictor has {listed(saved)} as they were at the save of {stored['name']!r}, but the servers "
            "may hold a later state of the model. Call emberps.torch.save for each state that you serve"
        )
    return [] if has_hook else doubts


def unloaded_parameters(ps: Client, model: nn.Module) -> list[str]:
    """The names of the parameters for which the servers hold other values than the model."""
    state = ModelState(ps, model)
    dense = state.read_dense()
    saved = loads(loads(data)["parameters"]) if (data := ModelTable(ps).read()) else {}
    return [
        name
        for name, each in state.beyond(dense).items()
        if (not torch.equal(each.cpu(), saved[name].to(each.dtype)) if name in saved else name in dense)
    ]


def _is_trained_here(ps: Client, model: nn.Module) -> bool:
    groups = [group for optimizer in Replica.of(ps).optimizers for group in optimizer.param_groups]
    trained = {id(each) for group in groups for each in group["params"]}
    # The optimizer may be gone by now, as when the function that trained has returned.
    return any(id(each) in trained for each in model.parameters()) or any(
        module._optimizers or module._usage.trained_since_restore for module in table_modules(model).values()
    )


def _serves_other_than(ps: Client, snapshot_id: str) -> bool:
    try:
        extra = ps.read_extra()
    except (FailedPreconditionError, NotFoundError):  # The servers serve no checkpoint, or its folder is gone.
        return False
    return not is_outline(extra) or Outline.decode(extra, "the served checkpoint").id != snapshot_id
