"""An optimizer of PyTorch that trains the dense parameters in this process, behind Ember's."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from emberps._client import Client
from emberps.torch._names import listed
from emberps.torch._replica import Replica
from emberps.torch._server_group import Group
from emberps.torch._table_module import TableModule
from emberps.torch._warnings import warn

StateDict = dict[str, Any]

# Classes go by name, since PyTorch 1.13 lacks some of them.
_DATA_PARALLEL = {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule", "DDP"}


class LocalOptimizer:
    """In the outer optimizer, its groups and its parameters' numbers follow those of the embeddings."""

    def __init__(self, ps: Client, optimizer: torch.optim.Optimizer, embeddings: Sequence[TableModule]) -> None:
        self.optimizer = optimizer
        self._replica = Replica.of(ps)
        self._stand_ins = [module._gradients.parameter for module in embeddings]
        self._may_drift = ps.world_size > 1
        self._stepped = False
        given = set(self._parameters())
        omitted = [each for each in embeddings if each._gradients.parameter not in given]
        self._was_given_rows = len(omitted) < len(embeddings)
        if self._was_given_rows and (trained := [each.table.name for each in omitted if not each.freeze]):
            warn(
                f"the servers train {listed(trained)}, although the local optimizer was given only the other "
                "embeddings. To freeze an embedding, call its requires_grad_(False)"
            )
        for group in list(optimizer.param_groups):
            self._adopt(group)
        self._shared_groups: list[Group] = []

    def share_groups(self, groups: list[Group]) -> None:
        """Makes the end of the outer optimizer's `groups` the same as this one's, whichever of the two has changed."""
        own, first = self.optimizer.param_groups, len(self._stand_ins)
        if list(map(id, own)) != list(map(id, self._shared_groups)):
            groups[first:] = own
        else:
            own[:] = groups[first:]
        self._shared_groups = list(own)

    def add_param_group(self, group: Group) -> None:
        self.optimizer.add_param_group(group)
        self._adopt(self.optimizer.param_groups[-1])

    def gradients(self) -> list[Tensor]:
        return [each.grad for each in self._parameters() if each.grad is not None]

    def step(self, closure: Callable[[], Any] | None, loss: Any) -> None:
        """`closure` has just returned `loss`, so it is called only if the optimizer wants a second evaluation."""
        if closure is None:
            self.optimizer.step()
            return
        losses = [loss]
        self.optimizer.step(lambda: losses.pop() if losses else closure())

    def check_first_step(self) -> None:
        """These checks wait for a step, since a wrapper or a scheduler may be made after the optimizer."""
        if self._stepped:
            return
        self._stepped = True
        if self._was_given_rows and _has_scheduler(self.optimizer):
            warn(
                "a scheduler of the local optimizer does not change the embeddings' learning rates. Make it for "
                "emberps.torch.Optimizer instead, or if you mean that, give the local one only the dense parameters"
            )
        trained = {id(each) for each in self._parameters() if each.requires_grad}
        if self._may_drift and trained - _data_parallel_parameters():
            warn(
                "each worker's local optimizer trains its own copy of the dense parameters, so unless you average "
                "their gradients, the copies drift apart. Wrap the model in DistributedDataParallel, or train them on "
                "the servers with dense=emberps.Adam() or the like"
            )

    def state_dict(self, entries: Sequence[Group]) -> StateDict:
        """The outer optimizer's state dict, given its `param_groups`."""
        self._forget_stand_ins()
        own = self.optimizer.state_dict()
        count = len(self._stand_ins)
        groups = [{**entry, "params": [index]} for index, entry in enumerate(entries[:count])]
        groups += [
            {**group, "params": [_shift(key, count) for key in group["params"]]} for group in own["param_groups"]
        ]
        # torch.distributed.checkpoint wants state for every parameter that has a gradient, or else for none.
        state: dict[Any, Any] = {index: {} for index in range(count)} if own["state"] else {}
        state |= {_shift(key, count): value for key, value in own["state"].items()}
        return {**own, "state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: StateDict, entries: Sequence[Group]) -> None:
        count, saved = len(self._stand_ins), state_dict["param_groups"]
        if len(saved) != count + len(self.optimizer.param_groups):
            raise ValueError("loaded state dict has a different number of parameter groups")
        theirs = {key for group in saved[:count] for key in group["params"]}
        state = {_shift(key, -count): value for key, value in state_dict["state"].items() if key not in theirs}
        groups = [{**group, "params": [_shift(key, -count) for key in group["params"]]} for group in saved[count:]]
        self.optimizer.load_state_dict({**state_dict, "state": state, "param_groups": groups})
        for entry, values in zip(entries[:count], saved, strict=False):
            parameters = entry["params"]
            entry.clear()
            entry.update(values, params=parameters)

    def _parameters(self) -> Iterable[Tensor]:
        return (each for group in self.optimizer.param_groups for each in group["params"])

    def _adopt(self, group: Group) -> None:
        """Takes the embeddings out of a group that was made from `model.parameters()`."""
        stand_ins = set(self._stand_ins)
        kept = [index for index, each in enumerate(group["params"]) if each not in stand_ins]
        only_embeddings = group["params"] and not kept
        for key in group.keys() & {"params", "param_names"}:
            group[key][:] = [group[key][index] for index in kept]
        self._forget_stand_ins()
        self._replica.stop_mirroring(group["params"])
        if only_embeddings:
            self.optimizer.param_groups[:] = [each for each in self.optimizer.param_groups if each is not group]
            warn(
                "a group of the local optimizer holds only embeddings, which the servers train, so it is ignored. Give "
                "their optimizer to convert() or to the embedding"
            )

    def _forget_stand_ins(self) -> None:
        for each in self._stand_ins:
            self.optimizer.state.pop(each, None)


def _shift(key: Any, by: int) -> Any:
    """torch.distributed.checkpoint uses names instead of numbers."""
    return key + by if isinstance(key, int) else key


def _has_scheduler(optimizer: torch.optim.Optimizer) -> bool:
    # An optimizer does not know its schedulers. A referrer is an object or, in some versions of Python, its dictionary.
    holders = [each if type(each) is dict else getattr(each, "__dict__", {}) for each in gc.get_referrers(optimizer)]
    return any(each.get("optimizer") is optimizer and "last_epoch" in each for each in holders)


def _data_parallel_parameters() -> set[int]:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return set()
    # A module does not know its wrapper, and frameworks such as Lightning make the optimizer from the bare model.
    objects = gc.get_objects()
    kinds = {
        kind
        for kind in set(map(type, objects))
        if issubclass(kind, torch.nn.Module) and any(base.__name__ in _DATA_PARALLEL for base in kind.__mro__)
    }
    return {id(parameter) for each in objects if type(each) in kinds for parameter in each.parameters()}
