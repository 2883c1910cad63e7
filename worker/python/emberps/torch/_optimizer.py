"""The optimizer, which hands a model's gradients to the servers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from emberps._client import Client
from emberps._errors import FailedPreconditionError, InvalidArgumentError
from emberps._specs import IfExists, OptimizerSpec
from emberps.torch._fusion import fuse_lookups
from emberps.torch._local_optimizer import LocalOptimizer, StateDict
from emberps.torch._replica import Replica
from emberps.torch._server_group import Group
from emberps.torch._stepper import Stepper
from emberps.torch._usage import end_watches
from emberps.torch._warnings import warn

Method = TypeVar("Method")


def _not_compiled(method: Method) -> Method:
    """Keeps torch.compile from tracing into the method, when it is given a whole training step."""
    return cast(Method, getattr(torch, "_disable_dynamo", lambda each: each)(method))


class Optimizer(torch.optim.Optimizer):
    """Trains a model's Ember embeddings on the servers, and with `dense` its other parameters too.

    If `dense` is one of Ember's optimizers, such as `emberps.Adam()`, each parameter that requires a gradient becomes a
    dense table of its name, and takes that table's values: rank 0's if the table is new. `if_exists` is for those
    tables. If `dense` is a `torch.optim.Optimizer`, it trains its parameters in this process, and is stepped, saved and
    loaded through this one. Without `dense` they are left to another optimizer.

    `param_groups` has a group for each embedding, and then one for the dense tables or those of the local optimizer.
    Of a group that the servers train, only "lr" can change.
    """

    _leaves_dense = False

    # Lightning calls the methods on a proxy, which would keep what they assign. So what changes is in other objects.

    def __init__(
        self,
        ps: Client,
        model: nn.Module,
        dense: OptimizerSpec | torch.optim.Optimizer | None = None,
        *,
        if_exists: IfExists = "resume",
    ) -> None:
        replica = Replica.of(ps)
        if not isinstance(model, nn.Module):
            raise InvalidArgumentError(f"the optimizer takes the model itself, not a {type(model).__name__}")
        if ps.read_only:
            raise FailedPreconditionError("a read-only client cannot train")
        rule, local = _rule_or_local(dense)
        stepper = Stepper(ps, model, rule, if_exists)
        if not stepper.groups and local is None:
            raise InvalidArgumentError("the model has no Ember embedding, and no dense parameter for the servers")

        self._stepper: Stepper | None = None
        self._local: LocalOptimizer | None = None
        entries = stepper.make_entries()
        super().__init__(entries or [{"params": []}], {})
        self._groups = entries
        self._leaves_dense = rule is None and local is None
        self._stepper = stepper
        self._server_parameter_ids = [id(each) for entry in entries for each in entry["params"]]
        # The embeddings' usage records that the first step checks.
        self._watched = [module._usage for module in stepper.embeddings]
        if local is None:
            self.defaults = {**asdict(stepper.groups[-1].rule), "lr": entries[-1]["lr"]}
        else:
            self._local = LocalOptimizer(ps, local, stepper.embeddings)
            self.defaults = local.defaults
        # A scheduler that cycles momentum reads this from every group.
        for entry in entries if "betas" in self.defaults else ():
            entry.setdefault("betas", self.defaults["betas"])
        # With this, GradScaler leaves skipping to step(), so that other sync workers get their empty step. But then
        # Lightning refuses to clip. Before PyTorch 2, GradScaler would pass an argument instead of attributes.
        self._step_supports_amp_scaling = not torch.__version__.startswith("1.") and (
            not dense or (ps.mode == "sync" and ps.world_size > 1)
        )
        replica.optimizers.add(self)
        for module in stepper.embeddings:
            module._optimizers.add(self)
            module._has_other_optimizer = self._leaves_dense
            module._usage.watch(module._gradients)
        fuse_lookups(model)

    @property
    def param_groups(self) -> list[Group]:
        if self._local:
            self._local.share_groups(self._groups)
        return self._groups

    @param_groups.setter
    def param_groups(self, groups: list[Group]) -> None:
        self._groups = groups

    @property
    def state(self) -> Any:
        """The local optimizer's state. That of the tables is on the servers."""
        return self._local.optimizer.state if self._local else self._state

    @state.setter
    def state(self, state: Any) -> None:
        if self._local:
            self._local.optimizer.state = state
        else:
            self._state = state
        if self._stepper and any(group.has_state for group in self._stepper.groups):
            warn("setting an optimizer's state leaves that of the tables as it is. To clear it, use warm_start")

    @_not_compiled
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Pushes the gradients, steps, and refreshes the dense parameters. It uses the embeddings' gradients up.

        If a gradient is not finite, the step is taken with none at all and InvalidArgumentError is raised.
        """
        stepper, local = self._stepper, self._local
        if stepper is None:
            raise FailedPreconditionError(
                "a copied or unpickled optimizer cannot step, nor one whose model has been through to_plain: make a "
                "new one, and load this one's state_dict() into it if the model is the same"
            )
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        local_step = partial(local.step, closure, loss) if local else None
        if self._is_probe(stepper):
            if local_step:
                local_step()
            return loss
        stepper.check_model()
        self._check_groups(len(stepper.groups))
        if self._watched:
            end_watches(self._watched, has_gradients=bool(self._gradients()))
            self._watched.clear()
        if local:
            local.check_first_step()
        # GradScaler sets these two attributes.
        if getattr(self, "found_inf", False):
            stepper.skip(self.param_groups)
            return loss
        if (scale := getattr(self, "grad_scale", None)) is not None:
            divisor = float(scale)
            for gradient in self._gradients():
                gradient.div_(divisor)
        stepper.step(self.param_groups, local.gradients() if local else [], local_step)
        return loss

    @_not_compiled
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients. In sync mode, if they were never stepped, it takes the empty step that others await."""
        if self._stepper:
            self._stepper.zero_grad(self.param_groups, self._has_gradients)
        if self._local:
            self._local.optimizer.zero_grad(set_to_none)
        elif not set_to_none:
            super().zero_grad(set_to_none)
        else:
            for parameter in self._groups[-1]["params"] if self._stepper else self._parameters():
                parameter.grad = None

    def add_param_group(self, param_group: Group) -> None:
        """Adds the group to the local optimizer."""
        if self._local:
            self._local.add_param_group(param_group)
        elif self._stepper:
            raise FailedPreconditionError(
                "the optimizer's groups are fixed: make a new one for the larger model, or give it a local optimizer "
                "as dense="
            )
        else:
            super().add_param_group(param_group)

    def state_dict(self) -> StateDict:
        """The groups, and the local optimizer's state. The tables' state is in the servers' checkpoints."""
        if not self._local:
            state_dict = super().state_dict()
            # Once another optimizer has state, torch.distributed.checkpoint wants some for every parameter.
            if self._leaves_dense:
                state_dict["state"] = {index: {} for index in range(len(self._groups))} | state_dict["state"]
            return state_dict
        for hook in self._hooks("state_dict_pre"):
            hook(self)
        return self._through_hooks("state_dict_post", self._local.state_dict(self.param_groups))

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Loads the learning rates and the local optimizer's state. The rest is in the servers' checkpoints."""
        if self._local:
            self._local.load_state_dict(self._through_hooks("load_state_dict_pre", dict(state_dict)), self.param_groups)
            for hook in self._hooks("load_state_dict_post"):
                hook(self)
        else:
            super().load_state_dict(state_dict)
        if self._stepper:
            self._stepper.on_load_state_dict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`load_state_dict` calls this, and so do copying and unpickling, whose result has no servers behind it."""
        if not hasattr(self, "_stepper"):
            self._stepper = self._local = None
        self._state = state["state"]
        if hasattr(self, "_groups"):
            self._groups[:] = state["param_groups"]
        else:
            self._groups = state["param_groups"]
        super().__setstate__({key: value for key, value in state.items() if key not in ("state", "param_groups")})

    def _leave_servers(self) -> None:
        """The model has become a plain one, whose dense parameters a step would overwrite."""
        self._stepper = None

    def _on_restore(self) -> None:
        if self._stepper:
            self._stepper.on_restore(self.param_groups)

    def _check_groups(self, count: int) -> None:
        if [id(each) for group in self._groups[:count] for each in group["params"]] != self._server_parameter_ids:
            warn(
                "the groups that the servers train have been removed, moved or given other parameters. The same tables "
                "are trained as before, each at the rate of whichever group is now in its place. Leave the groups as "
                "they were, and freeze with requires_grad_(False)"
            )

    def _hooks(self, kind: str) -> list[Callable[..., Any]]:
        return list(getattr(self, f"_optimizer_{kind}_hooks", {}).values())

    def _through_hooks(self, kind: str, state_dict: StateDict) -> StateDict:
        for hook in self._hooks(kind):
            if (result := hook(self, state_dict)) is not None:
                state_dict = result
        return state_dict

    def _parameters(self) -> list[Tensor]:
        return [each for group in self.param_groups for each in group["params"]]

    def _gradients(self) -> list[Tensor]:
        return [each.grad for each in self._parameters() if each.grad is not None]

    def _has_gradients(self) -> bool:
        """Whether any is not zero. It waits for each device once."""
        flags: dict[torch.device, list[Tensor]] = {}
        for gradient in self._gradients():
            flags.setdefault(gradient.device, []).append((gradient._values() if gradient.is_sparse else gradient).any())
        return any(torch.stack(each).any() for each in flags.values())

    def _is_probe(self, stepper: Stepper) -> bool:
        """Whether this is the step with which torch.distributed.checkpoint makes an optimizer allocate its state."""
        if any(group.get("lr") for group in self._groups) or stepper.received_gradients():
            return False
        all_set = all(each.grad is not None for each in self._parameters() if each.requires_grad)
        return all_set and not self._has_gradients()


def _rule_or_local(dense: object) -> tuple[OptimizerSpec | None, torch.optim.Optimizer | None]:
    if isinstance(dense, torch.optim.Optimizer) and not isinstance(dense, Optimizer):
        return None, dense
    if isinstance(dense, OptimizerSpec):
        return dense, None
    if dense is None or dense is False:
        return None, None
    given = f"the class {dense.__name__}" if isinstance(dense, type) else f"an object of type {type(dense).__name__}"
    raise InvalidArgumentError(
        "dense must be an optimizer for the servers, such as emberps.Adam(), or a local one, such as "
        f"torch.optim.Adam(model.parameters()), but is {given}"
    )
