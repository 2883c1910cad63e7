"""Brings a model's embeddings back from the servers."""

from __future__ import annotations

import os
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from emberps._client import open_clients
from emberps._errors import FailedPreconditionError, InvalidArgumentError
from emberps.torch._fusion import unfuse_lookups
from emberps.torch._modules import EmbeddingBag, EmbeddingCollection
from emberps.torch._names import listed, remove_prefixes
from emberps.torch._optimizer import Optimizer
from emberps.torch._replace import Model, replace_modules, warn_of_leftovers
from emberps.torch._replica import Replica
from emberps.torch._served_state import unloaded_parameters
from emberps.torch._table_module import TableModule, table_modules
from emberps.torch._warnings import warn

_BLOCK_FLOATS = 1 << 22


def to_plain(model: Model) -> Model:
    """Replaces each of our embeddings with PyTorch's, holding the table's rows, in place, and returns the model.

    The model then needs no servers, and the tables stay as they are. `to_plain(copy.deepcopy(model))` is a snapshot. An
    id that is not stored gets the row that `eval()` reads. Nothing changes if a table's ids or size do not fit.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgumentError(f"to_plain takes the model itself, not a {type(model).__name__}")
    for path, each in model.named_modules():
        if isinstance(each, EmbeddingCollection):
            raise InvalidArgumentError(
                f"{path or 'the model'} is Ember's EmbeddingCollection, which has no counterpart in PyTorch: "
                "use an nn.ModuleDict, whose lookups are fused too"
            )
    ours = table_modules(model)
    sizes = {module: _row_count(module) for module in ours.values()}
    _check_memory(sizes)
    for ps in {module._ps for module in ours.values()}:
        if not ps.read_only:
            ps.flush()
        elif unloaded := unloaded_parameters(ps, model):
            warn(
                f"to_plain fetches only the rows, and the servers hold other values for {listed(unloaded)} than the "
                "model. To load those too, call emberps.torch.Predictor(model).refresh() first"
            )

    replacements: dict[nn.Module, nn.Module] = {}
    weights: dict[object, nn.Parameter] = {}
    for module, count in sizes.items():
        module._usage.on_lookup(wants_gradient=False, gets_gradient=False)
        # Modules of one table go on sharing their rows.
        key = (module._ps, module.table.name, count, module.freeze, module._output_like.dtype)
        if key not in weights:
            weights[key] = nn.Parameter(_download(module, count), requires_grad=not module.freeze)
        replacements[module] = _plain_module(module, weights[key])

    warn_of_leftovers(model, ours, "Attach these anew to the plain model.")
    for ps in {module._ps for module in ours.values()}.union(open_clients()):
        Replica.of(ps).stop_mirroring(model.parameters())
    for optimizer in {each for module in ours.values() for each in module._optimizers}:
        cast(Optimizer, optimizer)._leave_servers()
    unfuse_lookups(model)
    remove_prefixes(model)
    return replace_modules(model, replacements)


def _row_count(module: TableModule) -> int:
    count, name = module.num_embeddings, module.table.name
    if count is None:
        raise InvalidArgumentError(
            f"embedding {name!r} was not made by convert, so its size is unknown: set its num_embeddings, "
            "or write its rows to a file with table.export"
        )
    if module.padding_idx is not None and not 0 <= module.padding_idx < count:
        raise InvalidArgumentError(f"embedding {name!r} has padding_idx {module.padding_idx}, not one of {count} rows")
    return count


def _check_memory(sizes: dict[TableModule, int]) -> None:
    needed = sum(count * module.embedding_dim * module._output_like.element_size() for module, count in sizes.items())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise FailedPreconditionError(
            f"the embeddings need {needed / 1e9:.1f} GB, but this machine has {memory / 1e9:.1f} GB: "
            "serve the model with Predictor, or write the stored rows to a file with table.export"
        )


def _download(module: TableModule, count: int) -> Tensor:
    table, like = module.table, module._output_like
    weight = torch.zeros(count, table.dim, dtype=like.dtype, device="cpu")
    stored = np.zeros(count, np.bool_)
    block = max(1, _BLOCK_FLOATS // table.dim)
    for batch in table.batches(block):
        if (outside := batch.ids[(batch.ids < 0) | (batch.ids >= count)]).size:
            raise FailedPreconditionError(
                f"table {table.name!r} holds id {outside[0]}, which an embedding of {count} rows would lose: raise the "
                "module's num_embeddings, remove such ids, or write the rows to a file with table.export"
            )
        weight[torch.tensor(batch.ids)] = torch.tensor(batch.rows, dtype=like.dtype)
        stored[batch.ids] = True
    if module._initial_values:
        for start in range(0, count, block):
            ids = start + np.flatnonzero(~stored[start : start + block])
            weight[torch.tensor(ids)] = torch.tensor(table.lookup(ids, initial_values=True), dtype=like.dtype)
    if module.padding_idx is not None:
        weight[module.padding_idx] = 0
    return weight.to(like.device)


def _plain_module(module: TableModule, weight: nn.Parameter) -> nn.Module:
    plain: nn.Module
    rows, dim = weight.shape
    # With a weight given, no random numbers are drawn, so a snapshot does not change the run that it is taken from.
    if isinstance(module, EmbeddingBag):
        plain = nn.EmbeddingBag(
            rows,
            dim,
            mode=module.mode,
            include_last_offset=module.include_last_offset,
            padding_idx=module.padding_idx,
            _weight=weight,
        )
    else:
        plain = nn.Embedding(rows, dim, module.padding_idx, _weight=weight)
    plain.weight = weight
    vars(plain).update({name: vars(module)[name] for name in module._plain_attributes if name in vars(module)})
    return plain.train(module.training)
