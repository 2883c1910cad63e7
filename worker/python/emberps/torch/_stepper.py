"""The part of an optimizer's step that runs on the servers."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence

from torch import Tensor, nn

from emberps import _native
from emberps._arrays import for_each_id
from emberps._client import Client
from emberps._errors import FailedPreconditionError, InvalidArgumentError
from emberps._specs import IfExists, OptimizerSpec
from emberps._tables import Table
from emberps._types import Counts, Ids
from emberps.torch._dense import DenseParameter, refresh, warn_of_lost_edits
from emberps.torch._model_watch import ModelWatch
from emberps.torch._names import TableName, listed, table_names
from emberps.torch._replica import Replica, exists
from emberps.torch._server_group import Group, ServerGroup
from emberps.torch._staging import finiteness_of, to_host
from emberps.torch._table_module import TableModule, dense_parameters, table_modules
from emberps.torch._tensors import to_numpy
from emberps.torch._warnings import warn


class Stepper:
    """Trains a model's embeddings, and with `dense` its other parameters, on the servers.

    `groups` has one entry for each embedding and one for the dense parameters. The methods take the optimizer's
    `param_groups`, which begin with these.
    """

    def __init__(self, ps: Client, model: nn.Module, dense: OptimizerSpec | None, if_exists: IfExists) -> None:
        self._ps = ps
        self._replica = Replica.of(ps)
        names = table_names(model)
        modules = table_modules(model)
        self.embeddings = list(modules.values())
        self._embedding_names = [names[path] for path in modules]
        for module in self.embeddings:
            if module._ps is not ps:
                raise InvalidArgumentError(f"embedding {module.table.name!r} was made with another client")
        # A module that opened a shared table by its name alone takes the rate that another was given.
        rates = {module.table.name: module._first_lr for module in self.embeddings if module._first_lr is not None}
        self.groups = []
        for module in self.embeddings:
            rate = rates.get(module.table.name) if module._first_lr is None else module._first_lr
            self.groups.append(ServerGroup(self._replica, module.table.name, [module.table], rate))

        parameters = {names[path]: each for path, each in dense_parameters(model).items()} if dense else {}
        trained = {name: each for name, each in parameters.items() if each.requires_grad}
        self._frozen = {name.key: each for name, each in parameters.items() if not each.requires_grad}
        self._dense: list[DenseParameter] = []
        if dense and trained:
            self._dense = self._mirror(trained, dense, if_exists)
            self.groups.append(ServerGroup(self._replica, "dense", [each.table for each in self._dense], dense.lr))
        self._watch = ModelWatch(model, [*self.embeddings, *trained.values()])

        # This stands for the stepper in the replica, which must not keep it alive.
        self._token = object()
        self._restored = self._replica.just_restored
        self._state_is_wanted = False
        self._began = False
        self._stepping = False
        self._stepped_since_zero_grad = False
        self._last_gradient: weakref.ref[Tensor] | None = None
        self._warned: set[str] = set()

    def make_entries(self) -> list[Group]:
        parameters: list[list[Tensor]] = [[module._gradients.parameter] for module in self.embeddings]
        parameters.append([each.parameter for each in self._dense])
        return [group.make_entry(its) for group, its in zip(self.groups, parameters, strict=False)]

    def check_model(self) -> None:
        for name, parameter in self._frozen.items():
            if parameter.grad is not None and parameter.requires_grad:
                raise FailedPreconditionError(f"{name} was frozen when the optimizer was made: make a new one")
        if replaced := self._watch.replaced():
            warn(
                f"{listed(replaced)} left the model after the optimizer was made, so it does not train what took their "
                "place, and the servers keep the old weights. Make a new optimizer"
            )

    def received_gradients(self) -> bool:
        return any(module._gradients.received for module in self.embeddings)

    def step(
        self, entries: Sequence[Group], local_gradients: list[Tensor], local_step: Callable[[], None] | None
    ) -> None:
        """Takes both the step on the servers and `local_step`, or neither.

        If a gradient is not finite, it takes an empty step and raises InvalidArgumentError.
        """
        sparse = [(module, *pending) for module in self.embeddings if (pending := module._gradients.get())]
        dense = [(each.table, gradient) for each in self._dense if (gradient := each.parameter.grad) is not None]
        gradients = [rows for _, _, rows in sparse] + [gradient for _, gradient in dense]
        self._check_zeroed([gradient for _, gradient in dense] or local_gradients)
        arrays = iter(to_host(gradients + finiteness_of(local_gradients)))
        sparse_pushes = [(module.table._table, ids, next(arrays), _counts(module, ids)) for module, ids, _ in sparse]
        dense_pushes = [(table._table, next(arrays)) for table, _ in dense]
        with self._step_on_servers(entries) as trainer:
            # Pushes wait in the handle until its step, and are dropped with it if the local optimizer fails.
            not_finite = trainer.push_all(sparse_pushes, dense_pushes, list(arrays))
            if not_finite is None and local_step:
                self._step_locally(local_step)
        pushed = [module.table.name for module, _, _ in sparse] + [table.name for table, _ in dense]
        if not_finite is not None:
            name = repr(pushed[not_finite]) if not_finite < len(pushed) else "a parameter of the local optimizer"
            raise InvalidArgumentError(f"the gradient of {name} is not finite, so the step was skipped")
        self._replica.stepped.update(pushed)

    def skip(self, entries: Sequence[Group]) -> None:
        """Takes a step with no gradients, for which other sync workers may be waiting."""
        with self._step_on_servers(entries):
            pass

    def zero_grad(self, entries: Sequence[Group], has_gradients: Callable[[], bool]) -> None:
        """Drops the embeddings' gradients. In sync mode, it first skips the step if that was never taken."""
        awaited = self._ps.mode == "sync" and not self._stepping
        if awaited and (self.received_gradients() or (not self._stepped_since_zero_grad and has_gradients())):
            self.skip(entries)
        self._stepped_since_zero_grad = False
        for module in self.embeddings:
            module._drop_gradients()

    def on_load_state_dict(self) -> None:
        self._state_is_wanted = True
        for group in self.groups:
            group.resend_rate()

    def on_restore(self, entries: Sequence[Group]) -> None:
        self._restored = True
        for module, name in zip(self.embeddings, self._embedding_names, strict=True):
            module._drop_gradients()
            if name.legacy is not None and module.table.name in (name.name, name.legacy) and not exists(module.table):
                module.table = self._ps.sparse_table(name.stored(self._ps.sparse_table))
        tables: list[list[Table]] = [[module.table] for module in self.embeddings]
        tables.append([each.table for each in self._dense])
        for group, entry, its in zip(self.groups, entries, tables, strict=False):
            group.on_restore(entry, its)

    def _mirror(
        self, parameters: dict[TableName, Tensor], rule: OptimizerSpec, if_exists: IfExists
    ) -> list[DenseParameter]:
        owners: dict[str, TableName] = {}
        for name in parameters:
            if (other := owners.setdefault(name.name, name)) != name:
                raise InvalidArgumentError(
                    f"{other.key} and {name.key} would share the table {name.name!r}: give each part its own prefix"
                )
        result = self._replica.mirror(parameters, rule, if_exists)
        remedy = (
            'Give each model its own names with convert(prefix=) or an nn.ModuleDict, or pass if_exists="reset" to '
            "the optimizer to start afresh"
        )
        if result.overwritten:
            warn(f"this model has overwritten {listed(result.overwritten)}, which held another's values. {remedy}")
        if result.taken:
            message = f"this model's {listed(result.taken)} took the values that this client stored before. {remedy}"
            # A program that goes on to restore a checkpoint does not need the warning.
            if self.embeddings:
                self.embeddings[0]._warn_at_next_lookup(message)
            else:
                warn(message)
        return result.mirrors

    def _check_zeroed(self, dense_gradients: list[Tensor]) -> None:
        """Warns if the dense gradients of the last step are used again, since the rows' are not."""
        last = self._last_gradient() if self._last_gradient else None
        self._last_gradient = weakref.ref(dense_gradients[0]) if dense_gradients else None
        reused = last is not None and any(each is last for each in dense_gradients)
        if reused and any(module._gradients.never_zeroed for module in self.embeddings):
            self._warn_once(
                "zero_grad",
                "step() uses the rows' gradients up, so unlike the dense ones they do not carry over to the next step. "
                "Call zero_grad() between steps, or backward() again for each",
            )

    def _step_locally(self, local_step: Callable[[], None]) -> None:
        # An optimizer such as L-BFGS calls its closure again, and so zero_grad() and backward().
        self._stepping = True
        try:
            local_step()
        finally:
            for module in self.embeddings:
                if module._gradients.received:
                    module._drop_gradients()
            self._stepping = False

    @contextlib.contextmanager
    def _step_on_servers(self, entries: Sequence[Group]) -> Iterator[_native.Trainer]:
        """Yields the handle for the step's pushes. The embeddings' gradients must have been read by then."""
        if not self._began:
            self._begin(entries)
        self._replica.just_restored = False
        self._follow_groups(entries)
        for module in self.embeddings:
            module._before_step()
        with self._ps._connection.for_push(ends_step=True) as trainer:
            yield trainer
            trainer.step()
            self._stepped_since_zero_grad = True
            edited = refresh(trainer, self._dense) if self._dense else []
        warn_of_lost_edits(edited, self._dense)

    def _follow_groups(self, entries: Sequence[Group]) -> None:
        """Sends the rates that have changed, and warns of changes that cannot be sent."""
        if self._replica.last_stepper is not self._token:
            self._replica.last_stepper = self._token
            for group in self.groups:
                group.recheck_rate()
        changed = False
        for group, entry in zip(self.groups, entries, strict=False):
            changed |= group.send_rate(entry)
            for key in group.ignored_options(entry):
                self._warn_once(
                    key,
                    f"the servers train {group.name!r} with {group.rule}, of which only lr can change, so the {key} of "
                    "its parameter group is ignored. Put it in the table's definition, give a scheduler "
                    "cycle_momentum=False, or set it only in the groups of a local optimizer (dense=)",
                )
        for group, entry in zip(self.groups, entries, strict=False) if changed else ():
            if group.histories[0].rate != float(entry["lr"]):
                self._warn_once(
                    "lr",
                    f"the modules that share table {group.name!r} share its learning rate, but their groups have "
                    "different ones. Give them the same",
                )

    def _begin(self, entries: Sequence[Group]) -> None:
        # The first step needs no barrier, and a worker that restarts alone would wait at one in vain.
        for each in self._dense:
            if each.edited():
                if self._ps.rank == 0:
                    each.table.assign(to_numpy(each.parameter))
                self._replica.stepped.discard(each.table.name)
            self._replica.claim_broadcast(each.parameter)
            each.refuse_edits()
        kept = [group.name for group, entry in zip(self.groups, entries, strict=False) if group.begin(entry)]
        inherited = []
        for group in self.groups:
            for history in group.histories:
                history.filled = True
                if history.table.name in self._replica.stepped and group.has_state:
                    inherited.append(history.table.name)
        self._began = True
        if kept and not self._restored:
            warn(
                f"the learning rate of {listed(kept)} was changed on the servers, so training goes on at that rate, "
                'which param_groups now shows, and not at the given one. To choose the rate, set each group\'s "lr" or '
                'use a scheduler; to start afresh, pass if_exists="reset"'
            )
        if inherited and not self._state_is_wanted:
            warn(
                f"unlike a new optimizer in PyTorch, this one goes on from the state that an earlier one left in "
                f"{listed(inherited)}. If that is wanted, load the earlier one's state_dict() into it. Otherwise clear "
                'the state with emberps.torch.warm_start, or for dense parameters with if_exists="reset"'
            )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)


def _counts(module: TableModule, ids: Ids) -> Counts:
    if not (counts := module._gradients.counts()):
        return None, None, None
    return tuple(for_each_id(counts[kind], kind, ids.shape) for kind in ("occurrences", "shows", "clicks"))
