"""What a checkpoint of `save` holds, in its `extra`, where it can be read before anything is restored."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from emberps._client import Client
from emberps._errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from emberps._specs import TableInfo
from emberps.torch._model_state import ModelState, Shape
from emberps.torch._names import listed, table_names
from emberps.torch._replica import Replica
from emberps.torch._state_tables import FORMAT_VERSION, check_version
from emberps.torch._table_module import table_modules

_MAGIC = b"emberps.torch\n"


@dataclass(frozen=True)
class Outline:
    """docs/formats.md describes the fields."""

    id: str
    serving_copy: bool
    tables: dict[str, dict[str, str]]
    shapes: dict[str, Shape]
    optimizers: list[dict[str, Any]]
    schedulers: list[str]

    def encode(self) -> bytes:
        return _MAGIC + json.dumps({"version": FORMAT_VERSION, **vars(self)}).encode()

    @staticmethod
    def decode(extra: bytes, source: str) -> Outline:
        if not is_outline(extra):
            raise FailedPreconditionError(
                f"{source} was not made by emberps.torch.save, so it holds only the tables: use ps.restore"
            )
        try:
            fields = json.loads(extra.removeprefix(_MAGIC))
            version = fields.pop("version")
            check_version(version, source)
            return Outline(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataLossError(f"the extra bytes of {source} cannot be read: {error!r}") from None

    def check_tables(self, ps: Client, model: nn.Module, source: str) -> None:
        """A restore would drop a table that the checkpoint lacks or defines otherwise."""
        modules = table_modules(model).values()
        if strangers := [module.table.name for module in modules if module._ps is not ps]:
            raise InvalidArgumentError(f"embedding {strangers[0]!r} was made with another client")
        mirrored = (Replica.of(ps)._dense.get(id(each)) for each in model.parameters())
        names = [each.table.name for each in (*modules, *mirrored) if each is not None]
        if missing := [name for name in names if name not in self.tables]:
            raise InvalidArgumentError(f"the model has tables that {source} lacks: {listed(missing)}")
        present = describe_tables(ps)
        for name in names:
            for setting, value in present.get(name, {}).items():
                if (saved := self.tables[name].get(setting, value)) != value:
                    raise InvalidArgumentError(
                        f"table {name!r} has {setting} {saved} in {source}, but {value} in the model"
                    )

    def check_state(self, state: ModelState, source: str) -> None:
        if missing := [name for name in state.entries if name not in self.shapes]:
            raise InvalidArgumentError(f"the model has state that {source} lacks: {listed(missing)}")
        if unused := [name for name in self.shapes if name not in state.entries]:
            raise InvalidArgumentError(f"{source} has state that the model lacks: {listed(unused)}")
        state.check_shapes(self.shapes, source)

    def check_training(self, optimizers: list[dict[str, Any]], schedulers: list[str], source: str) -> None:
        """The caller may leave out all optimizers, or all schedulers."""
        kinds, saved_kinds = ([each["class"] for each in group] for group in (optimizers, self.optimizers))
        for what, given, saved in (("optimizers", kinds, saved_kinds), ("schedulers", schedulers, self.schedulers)):
            if given and given != saved:
                raise InvalidArgumentError(f"{source} has the {what} {saved}, but load was given {given}")
        for optimizer, saved_optimizer in zip(optimizers, self.optimizers, strict=False):
            if optimizer != saved_optimizer:
                raise InvalidArgumentError(
                    f"{optimizer['class']} has other parameters or groups than in {source}, or another order. Build it "
                    "as the saved one was built, or load without it"
                )


def is_outline(extra: bytes) -> bool:
    return extra.startswith(_MAGIC)


def describe_tables(ps: Client) -> dict[str, dict[str, str]]:
    return {table.name: _definition(table) for table in ps.tables()}


def describe_optimizers(optimizers: Sequence[torch.optim.Optimizer], model: nn.Module) -> list[dict[str, Any]]:
    """An optimizer's state goes to its parameters by position, so their order is recorded."""
    names = table_names(model)
    known = {id(each): names[path].name for path, each in model.named_parameters()}
    for module in table_modules(model).values():
        known |= dict.fromkeys(map(id, (module._gradients.parameter, module._gradients.empty)), module.table.name)
    return [
        {
            "class": type(optimizer).__name__,
            "groups": [[known.get(id(each)) for each in group["params"]] for group in optimizer.param_groups],
        }
        for optimizer in optimizers
    ]


def _definition(table: TableInfo) -> dict[str, str]:
    """One entry per setting, so that a later release may add settings."""
    settings: dict[str, object] = {"size": table.dim or table.shape, "options": dict(sorted(table.options.items()))}
    for role, spec in (("optimizer", table.optimizer), ("initializer", table.initializer)):
        if spec is not None:
            settings[role] = kind = type(spec).__name__
            settings |= {f"{kind}.{field}": each for field, each in dataclasses.asdict(spec).items() if field != "lr"}
    return {setting: str(value) for setting, value in settings.items()}
