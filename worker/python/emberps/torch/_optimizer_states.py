"""Keeps PyTorch's optimizers working beside Ember's as they did with release 0.1.0.

`parameters()` lists an empty weight for each embedding, which such an optimizer is given. Release 0.1.0 lists none.
"""

import functools
import itertools
import sys
from typing import Any

import torch

from emberps.torch._gradients import is_empty_weight


def accept_states_without_weights() -> None:
    """A state dict from that release has no entry for the empty weights.

    This wraps PyTorch's method, which has no global hook. Only a load that would have failed is affected.
    """
    load = torch.optim.Optimizer.load_state_dict

    @functools.wraps(load)
    def load_state_dict(self: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
        load(self, _with_weights(self, state_dict))

    torch.optim.Optimizer.load_state_dict = load_state_dict  # type: ignore[method-assign]
    # PyTorch 1.13 has neither this hook nor the optimizers that need it.
    if register := getattr(sys.modules["torch.optim.optimizer"], "register_optimizer_step_pre_hook", None):
        register(_skip_empty_weights)


def _skip_empty_weights(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """Ember's step leaves a gradient on an empty weight, and these optimizers would divide by its size."""
    if type(optimizer).__name__ in ("Adafactor", "Muon"):
        for group in optimizer.param_groups:
            for each in filter(is_empty_weight, group["params"]):
                each.grad = None


def _with_weights(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> dict[str, Any]:
    groups, states = list(state_dict.get("param_groups", ())), {}
    unused_keys = itertools.count(-1, -1)
    for index, (group, saved) in enumerate(zip(optimizer.param_groups, groups, strict=False)):
        weights = {place: next(unused_keys) for place, each in enumerate(group["params"]) if is_empty_weight(each)}
        if not weights or len(saved["params"]) + len(weights) != len(group["params"]):
            continue
        keys = list(saved["params"])
        for place, key in weights.items():
            keys.insert(place, key)
            # Adagrad makes each parameter's state in its constructor, and never again.
            states[key] = optimizer.state.get(group["params"][place], {})
        groups[index] = {name: value for name, value in saved.items() if name != "param_names"} | {"params": keys}
    return {**state_dict, "state": state_dict["state"] | states, "param_groups": groups} if states else state_dict
