"""Finds the embeddings that `convert` will replace, and refuses those that would then behave differently."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from emberps._errors import InvalidArgumentError
from emberps._specs import InitializerSpec, Normal, OptimizerSpec
from emberps.torch import _torchrec
from emberps.torch._names import TableName, listed, prefix_of, table_names
from emberps.torch._patterns import Patterns
from emberps.torch._table_module import TableModule
from emberps.torch._warnings import warn

Plain = nn.Embedding | nn.EmbeddingBag
Optimizers = OptimizerSpec | Mapping[str, OptimizerSpec | None] | None


@dataclass(frozen=True)
class Candidate:
    """A module, and the table that is to take its place."""

    module: Plain
    name: TableName
    optimizer: OptimizerSpec | None
    # Whether the module is on the meta device, and so has no weights.
    declared: bool
    # What would have filled a declared module, if the servers have its like.
    initializer: InitializerSpec | None

    def refusal(self, cause: str) -> InvalidArgumentError:
        return _refusal(self.name.key, cause)


def find_candidates(model: nn.Module, optimizer: Optimizers, skip: str | Iterable[str], prefix: str) -> list[Candidate]:
    names: dict[nn.Module, list[TableName]] = {}
    by_path = table_names(model, prefix)
    if prefix and prefix_of(model) not in ("", prefix):
        raise InvalidArgumentError(f"the model has the prefix {prefix_of(model)!r} already: convert a new model")
    for path, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Plain | TableModule) or _torchrec.is_unsupported_collection(module):
            # A module that lists its children in its own way may give paths that do not exist.
            names.setdefault(module, []).append(by_path.get(path) or TableName(path, path, None))
    paths = {module: [name.key or "embedding" for name in its] for module, its in names.items()}
    if not isinstance(skip, Iterable):
        raise InvalidArgumentError(f"skip takes a list of paths or globs, not a {type(skip).__name__}")
    skipped = Patterns("skip", [skip] if isinstance(skip, str) else skip, paths)
    paths = {module: its for module, its in paths.items() if skipped.first_match(module) is None}

    plain: list[Plain] = []
    subclasses = []
    owners = Counter(id(each) for module in model.modules() for each in module.parameters(recurse=False))
    awaited = _awaited_by_ddp(model)
    for module, (path, *_) in paths.items():
        if isinstance(module, TableModule):
            continue
        if not isinstance(module, Plain):
            raise _refusal(path, "it is sharded, fused or quantized, so convert TorchRec's plain collection instead")
        if type(module) not in (nn.Embedding, nn.EmbeddingBag):
            subclasses.append(path)
        elif obstacle := _obstacle(module, owners[id(module.weight)], id(module.weight) in awaited):
            raise _refusal(path, obstacle)
        else:
            plain.append(module)
    optimizers = _choose_optimizers(optimizer, plain, paths)
    if subclasses:
        warn(
            f"convert leaves {listed(subclasses)} in this process, since a subclass or a parametrization may compute "
            "anything. Name them in skip= if you mean that"
        )

    configs = _torchrec.table_configs(model)
    return [
        Candidate(
            module,
            names[module][0],
            optimizers[module],
            declared=module.weight.is_meta,
            initializer=_torchrec.initializer_of(configs[module]) if module in configs else Normal(1.0),
        )
        for module in plain
    ]


def _refusal(path: str, cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"cannot convert {path or 'the model'}: {cause}, or leave it local with skip=")


def _obstacle(module: Plain, owners: int, awaited: bool) -> str | None:
    """Returns why the module cannot be converted, and a remedy. `owners` counts the modules that hold its weight."""
    weight = module.weight
    if module.max_norm is not None or module.scale_grad_by_freq:
        return "max_norm and scale_grad_by_freq are not supported, so do without them"
    if owners != 1:
        return "its weight is tied to another module's, or computed, so give it its own"
    if awaited:
        return "DistributedDataParallel would wait for its gradient, so convert before you wrap the model"
    if hasattr(weight, "placements"):
        return "its weight is sharded, so convert before you shard the model"
    padding = module.padding_idx
    if isinstance(module, nn.Embedding) and padding is not None and not weight.is_meta and weight[padding].any():
        return "its padding row is not zero, so zero it"
    return None


def _awaited_by_ddp(model: nn.Module) -> set[int]:
    wrappers: list[Any] = [each for each in model.modules() if isinstance(each, nn.parallel.DistributedDataParallel)]
    return {
        id(parameter)
        for wrapper in wrappers
        if not (wrapper.find_unused_parameters or wrapper.static_graph)
        for name, parameter in wrapper.module.named_parameters()
        if parameter.requires_grad and name not in wrapper.parameters_to_ignore
    }


def _choose_optimizers(
    optimizer: Optimizers, plain: list[Plain], paths: dict[nn.Module, list[str]]
) -> dict[Plain, OptimizerSpec | None]:
    if not isinstance(optimizer, Mapping):
        return dict.fromkeys(plain, optimizer)
    patterns = Patterns("optimizer", optimizer, paths)
    chosen = {}
    for module in plain:
        if (pattern := patterns.first_match(module)) is None:
            raise _refusal(paths[module][0], "no pattern of optimizer matches it, so add one, such as a last '*'")
        chosen[module] = optimizer[pattern]
    used = {"*", *map(patterns.first_match, paths)}
    if hidden := [pattern for pattern in optimizer if pattern not in used]:
        warn(f"no table gets the optimizer of {listed(hidden)}, since the first match wins: put narrow patterns first")
    return chosen
