"""Ways to give a model its weights: from one worker, from a state dict, or from the servers."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from emberps._client import Client, open_clients
from emberps._errors import InvalidArgumentError, NotFoundError
from emberps._types import Floats, Ids
from emberps.torch._names import table_names
from emberps.torch._replica import Replica
from emberps.torch._table_module import dense_parameters, table_modules
from emberps.torch._tensors import fill, refuse_meta, to_numpy

logger = logging.getLogger("emberps")

_MAX_SUM_VALUES = 4096
_UPLOAD_FLOATS = 1 << 22
_WRAPPER_PARTS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")


def broadcast_parameters(model: nn.Module, root_rank: int = 0, *, ps: Client | None = None) -> None:
    """Every worker calls this: the root's dense parameters overwrite the others', and what the servers hold.

    A parameter is broadcast once, by this or by its optimizer's first step. Later calls leave it alone.
    """
    ps = client_of(model, ps)
    if not 0 <= root_rank < ps.world_size:
        raise InvalidArgumentError(f"root_rank must be from 0 to {ps.world_size - 1}, but is {root_rank}")
    replica = Replica.of(ps)
    broadcast = []
    for parameter in dense_parameters(model).values():
        if (own := replica.claim_broadcast(parameter)) is None:
            continue
        values = own.detach().to("cpu", torch.float64).flatten()
        # The parameter may have no table, so the broadcast is a sum to which the other workers add zeros.
        parts = (values if ps.rank == root_rank else torch.zeros_like(values)).split(_MAX_SUM_VALUES)
        shared = np.concatenate([ps.sum(part.numpy()) for part in parts])
        parameter.data.copy_(torch.from_numpy(shared).view(parameter.shape))
        broadcast.append(parameter)
    if broadcast:
        replica.overwrite(broadcast)


def warm_start(
    model: nn.Module, source: Mapping[str, Tensor] | str | os.PathLike[str], *, ps: Client | None = None
) -> list[str]:
    """Every worker calls this with the same state dict or safetensors file, which overwrites what the servers hold.

    Row `i` of an embedding's `weight` becomes id `i`. A wrong shape is an error, and nothing changes. The model's keys
    that the source lacks keep their values, and are logged and returned.
    """
    ps = client_of(model, ps)
    state = source if isinstance(source, Mapping) else _read_safetensors(source)
    embeddings = {f"{path}.weight".lstrip("."): module for path, module in table_modules(model).items()}
    local = {key: each for key, each in model.state_dict(keep_vars=True).items() if isinstance(each, Tensor)}
    refuse_meta(local)
    shapes: dict[str, tuple[int | None, ...]] = {key: tuple(each.shape) for key, each in local.items()}
    shapes |= {key: (module.num_embeddings, module.embedding_dim) for key, module in embeddings.items()}

    sources = _source_keys(model, shapes, state)
    found = {key: torch.as_tensor(state[its]) for key, its in sources.items()}
    for key, values in found.items():
        _check_shape(key, values, shapes[key])
        # Only rank 0 uploads, but every rank checks, so that all fail together. A buffer may hold infinities.
        if (key in embeddings or isinstance(local[key], nn.Parameter)) and not values.isfinite().all():
            raise InvalidArgumentError(f"{key} is not finite in the source")
    missing = [key for key in shapes if key not in found]
    if missing:
        logger.warning("warm start: not in the source, and left as they are: %s", ", ".join(missing))
    used = set(sources.values())
    if unused := [key for key in state if key not in used]:
        logger.warning("warm start: not in the model, and ignored: %s", ", ".join(unused))

    # The barrier lets earlier pushes be applied before the rows are overwritten.
    ps.barrier()
    refusal = None
    try:
        for key, values in found.items():
            if ps.rank == 0 and key not in local:
                for ids, rows in row_blocks(values):
                    embeddings[key].table.assign(ids, rows)
    except InvalidArgumentError as error:  # Such as a weight beyond the range of a half-size table.
        refusal = error
    if ps.sum([float(refusal is not None)])[0]:
        raise refusal or InvalidArgumentError("rank 0 could not upload the embeddings; its error says why")
    for key in found.keys() & embeddings.keys():
        embeddings[key]._on_rows_replaced(found)
        Replica.of(ps).stepped.discard(embeddings[key].table.name)
    for key in found.keys() & local.keys():
        local[key].data.copy_(found[key])
    Replica.of(ps).overwrite(local[key] for key in found if isinstance(local.get(key), nn.Parameter))
    return missing


def load_parameters(model: nn.Module, *, ps: Client | None = None) -> None:
    """Reads the model's dense parameters from the tables that an `Optimizer` trained, as for inference."""
    ps = client_of(model, ps)
    names = table_names(model)
    loaded = []
    for name, parameter in dense_parameters(model).items():
        try:
            table = ps.dense_table(names[name].stored(ps.dense_table))
        except NotFoundError:
            if parameter.requires_grad:
                raise
            continue
        if table.shape != (shape := tuple(parameter.shape) or (1,)):
            raise InvalidArgumentError(f"{name} has shape {table.shape} on the servers, but {shape} in the model")
        loaded.append((parameter, table.lookup()))
    for parameter, values in loaded:
        fill(parameter, values)
    Replica.of(ps).on_loaded(parameter for parameter, _ in loaded)


def client_of(model: nn.Module, ps: Client | None) -> Client:
    """`ps`, or else the client of the model's embeddings, or else this process's only one."""
    if ps is not None:
        return ps
    clients = {module._ps for module in table_modules(model).values()} or set(open_clients())
    if len(clients) != 1:
        raise InvalidArgumentError(f"pass ps, since {len(clients)} clients could be meant")
    return clients.pop()


def row_blocks(weight: Tensor) -> Iterator[tuple[Ids, Floats]]:
    """Yields a matrix's row numbers and rows in blocks, so that the matrix is never copied whole."""
    count = max(1, _UPLOAD_FLOATS // weight.shape[1])
    for start in range(0, len(weight), count):
        rows = to_numpy(weight[start : start + count])
        yield np.arange(start, start + len(rows), dtype=np.int64), rows


def _source_keys(model: nn.Module, keys: Iterable[str], source: Iterable[str]) -> dict[str, str]:
    """Pairs the model's keys with the source's, whichever wrappers either had."""
    names = table_names(model)
    exact = set(source)
    # Only the model tells a wrapper's "module" from a user's own, so the source loses it only if all its keys have it.
    bare = {_WRAPPER_PARTS.sub("", key): key for key in exact}
    unwrapped = {key.removeprefix("module."): its for key, its in bare.items()}
    if not all(key.startswith("module.") for key in bare):
        unwrapped = {}
    pairs = {}
    for key in keys:
        path, _, last = key.rpartition(".")
        plain = f"{names[path].key}.{last}".lstrip(".") if path in names else _WRAPPER_PARTS.sub("", key)
        if its := key if key in exact else bare.get(plain) or unwrapped.get(plain):
            pairs[key] = its
    return pairs


def _check_shape(key: str, values: Tensor, shape: tuple[int | None, ...]) -> None:
    given = tuple(values.shape)
    if len(given) != len(shape) or any(wanted not in (None, size) for wanted, size in zip(shape, given, strict=True)):
        wanted_text = str(shape).replace("None", "any")
        raise InvalidArgumentError(f"{key} has shape {given} in the source, but {wanted_text} in the model")


def _read_safetensors(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    try:
        from safetensors import SafetensorError
        from safetensors.torch import load_file
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "a warm start from a file needs: pip install safetensors", name="safetensors"
        ) from None
    try:
        return load_file(os.fspath(path))
    except SafetensorError as error:
        raise InvalidArgumentError(f"{os.fspath(path)!r} is not a safetensors file: {error}") from None
