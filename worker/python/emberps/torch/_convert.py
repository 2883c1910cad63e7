"""Moves an existing model's embeddings to the servers."""

from __future__ import annotations

import time
from collections import Counter
from typing import TYPE_CHECKING, Any, TypeVar, cast

from torch import Tensor, nn

from emberps._client import Client
from emberps._errors import DeadlineExceededError, InvalidArgumentError
from emberps._specs import IfExists, InitializerSpec, OptimizerSpec, TableOptions
from emberps._tables import SparseTable
from emberps.torch._fusion import fuse_lookups
from emberps.torch._modules import Embedding, EmbeddingBag
from emberps.torch._table_module import TableModule
from emberps.torch._weights import client_of, row_blocks

if TYPE_CHECKING:
    from typing_extensions import Unpack

Model = TypeVar("Model", bound=nn.Module)
Plain = nn.Embedding | nn.EmbeddingBag

# How long the other workers wait for rank 0's upload to make progress.
_UPLOAD_STALL_TIMEOUT_S = 600


def convert(
    model: Model,
    ps: Client | None = None,
    optimizer: OptimizerSpec | None = None,
    initializer: InitializerSpec | None = None,
    *,
    if_exists: IfExists = "resume",
    **table_options: Unpack[TableOptions],
) -> Model:
    """Replaces each `nn.Embedding` and `nn.EmbeddingBag` with ours, in place, and returns the model.

    A table is named after its module's path. Rank 0 uploads the rows that it lacks, so a new table gets the module's
    weights and a resumed one keeps its own. A read-only client uploads nothing.
    """
    ps = client_of(model, ps)
    plain = {
        path: cast(Plain, module)
        for path, module in model.named_modules()
        if type(module) in (nn.Embedding, nn.EmbeddingBag)
    }
    owners = Counter(id(each) for module in model.modules() for each in module.parameters(recurse=False))
    for path, module in plain.items():
        if obstacle := _obstacle(module, owners[id(module.weight)]):
            raise InvalidArgumentError(f"cannot convert {path or 'the model'}: {obstacle}")

    replacements: dict[nn.Module | None, TableModule] = {}
    for path, module in plain.items():
        arguments = (ps, path or "embedding", module.embedding_dim, optimizer, initializer)
        options: dict[str, Any] = {
            "padding_idx": module.padding_idx,
            "freeze": not module.weight.requires_grad,
            "if_exists": if_exists,
            **table_options,
        }
        ours: TableModule
        if isinstance(module, nn.EmbeddingBag):
            ours = EmbeddingBag(*arguments, mode=module.mode, include_last_offset=module.include_last_offset, **options)
        else:
            ours = Embedding(*arguments, **options)
        ours.num_embeddings = module.num_embeddings
        replacements[module] = ours.to(module.weight.device, module.weight.dtype).train(module.training)
        if ps.read_only:
            continue
        if ps.rank == 0:
            _upload_missing(ours.table, module.weight)
        else:
            _await_upload(ours.table, module.num_embeddings)

    for parent in list(model.modules()):
        # named_children would list a child that is there twice only once.
        for name, child in list(parent._modules.items()):
            if child in replacements:
                setattr(parent, name, replacements[child])
    fuse_lookups(model)
    return cast(Model, replacements.get(model, model))


def _obstacle(module: Plain, owners: int) -> str | None:
    """Returns why the module cannot be converted, if it cannot. `owners` counts the modules that hold its weight."""
    if module.max_norm is not None or module.scale_grad_by_freq:
        return "max_norm and scale_grad_by_freq are not supported"
    if owners != 1:
        return "its weight is tied to another module's, or computed"
    if isinstance(module, nn.Embedding) and module.padding_idx is not None and module.weight[module.padding_idx].any():
        return "its padding row is not zero"
    return None


def _upload_missing(table: SparseTable, weight: Tensor) -> None:
    stored = len(table)
    if stored >= len(weight):
        return
    for ids, rows in row_blocks(weight):
        missing = ~table.lookup(ids, return_found=True)[1] if stored else slice(None)
        table.assign(ids[missing], rows[missing])


def _await_upload(table: SparseTable, rows: int) -> None:
    # This polls, because a worker that restarts alone would wait at a barrier in vain.
    seen, deadline = -1, 0.0
    while (stored := len(table)) < rows:
        if stored > seen:
            seen, deadline = stored, time.monotonic() + _UPLOAD_STALL_TIMEOUT_S
        elif time.monotonic() > deadline:
            raise DeadlineExceededError(f"rank 0 has uploaded only {stored} of the {rows} rows of {table.name!r}")
        time.sleep(0.02)
