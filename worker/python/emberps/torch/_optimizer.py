"""The optimizer, which hands a model's gradients to the servers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from emberps._client import Client
from emberps._errors import FailedPreconditionError, InvalidArgumentError
from emberps._specs import IfExists, OptimizerSpec
from emberps._tables import DenseTable, SparseTable, Table
from emberps._types import Floats, Ids
from emberps.torch._replica import DenseParameter, Replica
from emberps.torch._table_module import dense_parameters, table_modules
from emberps.torch._tensors import to_numpy


class Optimizer(torch.optim.Optimizer):
    """Trains a model's Ember embeddings, and with `dense` its other parameters, on the servers.

    With `dense`, each parameter that requires a gradient becomes a dense table of its name, and takes that table's
    values: rank 0's if the table is new. `if_exists` is for those tables. Without `dense` they are left to another
    optimizer.

    `param_groups` has a group for each embedding, and a last one for the dense parameters. Of a group, only "lr" acts.
    """

    # GradScaler then leaves skipping to step(). Before PyTorch 2 it would pass an argument instead of attributes.
    _step_supports_amp_scaling = not torch.__version__.startswith("1.")

    def __init__(
        self, ps: Client, model: nn.Module, dense: OptimizerSpec | None = None, *, if_exists: IfExists = "resume"
    ) -> None:
        self._replica = Replica.of(ps)
        if not isinstance(model, nn.Module):
            raise InvalidArgumentError(f"the optimizer takes the model itself, not a {type(model).__name__}")
        if ps.read_only:
            raise FailedPreconditionError("a read-only client cannot train")
        self._ps = ps
        self._embeddings = list(table_modules(model).values())
        groups: list[dict[str, Any]] = []
        self._tables: list[list[Table]] = []
        for module in self._embeddings:
            if module._ps is not ps:
                raise InvalidArgumentError(f"embedding {module.table.name!r} was made with another client")
            module._optimizers.add(self)
            # The definition's rate is preferred, since a faster worker's scheduler may have changed the stored one.
            lr = module.table.lr if module._first_lr is None else module._first_lr
            groups.append({"params": [module._gradients.parameter], "lr": lr, "name": module.table.name})
            self._tables.append([module.table])

        parameters = dense_parameters(model) if dense else {}
        trained = {name: each for name, each in parameters.items() if each.requires_grad}
        self._frozen = {name: each for name, each in parameters.items() if not each.requires_grad}
        self._dense: list[DenseParameter] = []
        if dense and trained:
            self._dense = self._replica.mirror(trained, dense, if_exists)
            groups.append({"params": list(trained.values()), "lr": dense.lr, "name": "dense"})
            self._tables.append([each.table for each in self._dense])
        if not groups:
            raise InvalidArgumentError("the model has no Ember embedding, and no dense parameter for the servers")
        super().__init__(groups, {"lr": groups[-1]["lr"]})

        self._sent_rates: list[float | None] = [group["lr"] for group in groups]
        self._began_training = False
        self._stepped_since_zero_grad = False
        self._replica.optimizers.add(self)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Pushes the gradients, steps, and refreshes the dense parameters. It uses the embeddings' gradients up.

        If a gradient is not finite, the step is taken with none at all and InvalidArgumentError is raised.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for name, parameter in self._frozen.items():
            if parameter.grad is not None and parameter.requires_grad:
                raise FailedPreconditionError(f"{name} was frozen when the optimizer was made: make a new one")
        # GradScaler sets these two attributes.
        if getattr(self, "found_inf", False):
            self._take_step([], [])
            return loss
        if (scale := getattr(self, "grad_scale", None)) is not None:
            for gradient in self._gradients():
                gradient.div_(float(scale))

        sparse = [
            (module.table, pending[0], to_numpy(pending[1]), module._gradients.counts())
            for module in self._embeddings
            if (pending := module._gradients.get())
        ]
        dense = [(each.table, to_numpy(each.parameter.grad)) for each in self._dense if each.parameter.grad is not None]
        # All gradients are checked before any is pushed, so that a step is never applied in part.
        for table, gradients in [*((table, rows) for table, _, rows, _ in sparse), *dense]:
            if not np.isfinite(gradients).all():
                self._take_step([], [])
                raise InvalidArgumentError(f"the gradient of {table.name!r} is not finite, so the step was skipped")
        self._take_step(sparse, dense)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients. In sync mode, if they were never stepped, it takes the empty step that others await."""
        if self._ps.mode == "sync" and (
            any(module._gradients.received for module in self._embeddings)
            or (not self._stepped_since_zero_grad and any(gradient.any() for gradient in self._gradients()))
        ):
            self._take_step([], [])
        self._stepped_since_zero_grad = False
        for module in self._embeddings:
            module._drop_gradients()
        super().zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) == len(self._tables):
            raise FailedPreconditionError("the optimizer's groups are fixed: make a new one for the larger model")
        super().add_param_group(param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads the learning rates. The rest of the state is in the servers' checkpoints."""
        super().load_state_dict(state_dict)
        self._sent_rates = [None] * len(self._tables)

    def _gradients(self) -> list[torch.Tensor]:
        return [each.grad for group in self.param_groups for each in group["params"] if each.grad is not None]

    def _take_step(
        self, sparse: list[tuple[SparseTable, Ids, Floats, dict[str, Floats]]], dense: list[tuple[DenseTable, Floats]]
    ) -> None:
        if not self._began_training:
            self._begin_training()
        self._send_rates()
        for module in self._embeddings:
            module._before_step()
        with self._ps._connection.for_push(ends_step=True) as trainer:
            for table, ids, rows, counts in sparse:
                table._push(trainer, ids, rows, **counts)
            for dense_table, gradients in dense:
                dense_table._push(trainer, gradients)
            trainer.step()
        self._stepped_since_zero_grad = True
        for each in self._dense:
            each.load()

    def _begin_training(self) -> None:
        # The first step needs no barrier, and a worker that restarts alone would wait at one in vain.
        for each in self._dense:
            if self._ps.rank == 0 and each.edited():
                each.table.assign(to_numpy(each.parameter))
            self._replica.claim_broadcast(each.parameter)
            each.stop_tracking_edits()
        # A scheduler decides the rate from the start, whatever an earlier job left on the servers.
        for index, group in enumerate(self.param_groups):
            if "initial_lr" in group:
                self._sent_rates[index] = None
        self._began_training = True

    def _send_rates(self) -> None:
        for index, group in enumerate(self.param_groups):
            if (lr := float(group["lr"])) != self._sent_rates[index]:
                for table in self._tables[index]:
                    table.lr = lr
                self._sent_rates[index] = lr

    def _on_restore(self) -> None:
        for index, group in enumerate(self.param_groups):
            group["lr"] = self._sent_rates[index] = self._tables[index][0].lr
        for module in self._embeddings:
            module._drop_gradients()
