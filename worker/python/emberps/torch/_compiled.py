"""Lookups as operators of a graph that torch.compile builds."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from emberps._errors import FailedPreconditionError
from emberps.torch._bags import Bags
from emberps.torch._compile_support import CAN_COMPILE
from emberps.torch._distinct import DistinctIds
from emberps.torch._fetch import ANCHOR, download_ids, outputs_of
from emberps.torch._graph_fusion import fuse_last_lookup
from emberps.torch._request import Request
from emberps.torch._table_module import TableModule, module_numbered


def traced_output(module: TableModule, ids: Tensor, bags: Bags | None) -> Tensor:
    """What a call of the module gives while torch.compile traces it."""
    from torch._dynamo.comptime import comptime

    # Within traced code, some releases answer is_exporting() with True whenever they compile.
    comptime(_refuse_export, _refuse_export)
    grad_enabled = torch.is_grad_enabled()
    anchor = ANCHOR if module._reads(grad_enabled)[1] else None
    # The lookup may move down the graph, past a change to the caller's ids.
    ids = ids.clone()
    dtype = module._gradients.empty.dtype
    [output] = torch.ops.emberps.lookup([module._number], [ids], [module.embedding_dim], dtype, grad_enabled, anchor)
    if bags is not None:
        output = _pool(output, ids, module.padding_idx, bags)
    comptime(fuse_last_lookup)
    return output


def _refuse_export(*_: object) -> None:
    if torch.compiler.is_exporting():
        raise FailedPreconditionError("Ember's embeddings cannot be exported: go back with emberps.torch.to_plain")


def _pool(rows: Tensor, ids: Tensor, padding: int | None, bags: Bags) -> Tensor:
    rows = rows.flatten(0, -2)
    indices = torch.arange(len(rows), device=rows.device).view(ids.shape)
    if padding is None:
        return bags.pool(indices, rows, None)
    return bags.pool((indices + 1) * (ids != padding), torch.cat([rows.new_zeros(1, rows.shape[1]), rows]), 0)


def _request(module: TableModule, ids: Tensor, training: bool) -> Request:
    # The operator has its own backward pass, so the request gets no gradient.
    return Request(module, ids, None, None, None, training, gets_gradient=False)


def _lookup(
    numbers: list[Tensor],
    ids: list[Tensor],
    dims: list[int],
    dtype: torch.dtype,
    grad_enabled: bool,
    anchor: Tensor | None,
) -> list[Tensor]:
    """One row per id, for each of the numbered modules."""
    pairs = zip(map(module_numbered, numbers), ids, strict=True)
    return outputs_of([_request(module, its, module._begin_lookup(grad_enabled)[0]) for module, its in pairs], {})


def _lookup_shapes(
    numbers: list[Tensor], ids: list[Tensor], dims: list[int], dtype: torch.dtype, *_: Any
) -> list[Tensor]:
    return [each.new_empty(*each.shape, dim, dtype=dtype) for each, dim in zip(ids, dims, strict=True)]


def _add_gradients(numbers: list[Tensor], ids: list[Tensor], gradients: list[Tensor]) -> Tensor:
    """Returns the anchor's gradient, without which the compiler would remove this operator."""
    # A compiled backward pass runs whole, even if torch.autograd.grad has asked only for other gradients.
    if torch._C._will_engine_execute_node(_ANCHOR_NODE):
        requests = [_request(module_numbered(number), its, True) for number, its in zip(numbers, ids, strict=True)]
        download_ids(requests)
        sums: dict[Hashable, tuple[Request, Tensor]] = {}
        for request, gradient in zip(requests, gradients, strict=True):
            # Equal lookups are handed over as one, unless each has to be counted.
            key = request if request.module.table._uses_counts else request.key
            sums[key] = request, (sums[key][1] + gradient if key in sums else gradient)
        for request, gradient in sums.values():
            distinct = DistinctIds(request.ids, request.padding)
            request.module._receive_gradients(distinct.ids, distinct.sum(gradient), request.counts(distinct))
    return torch.zeros_like(ANCHOR)


def _save_ids(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[0], *inputs[1])


def _backward(context: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    count = len(gradients)
    saved = context.saved_tensors
    # The compiler keeps an operand's strides. Each slice of a concatenation would get a buffer as large as the whole.
    gradients = [each if each is None else each.contiguous() for each in gradients]
    used = [each for each in zip(saved[:count], saved[count:], gradients, strict=True) if each[2] is not None]
    anchor = torch.ops.emberps.add_gradients(*map(list, zip(*used, strict=True))) if used else None
    return [None] * count, [None] * count, None, None, None, anchor


def _register() -> None:
    library: Any = torch.library
    # A CUDA graph would replay the kernels without asking the servers.
    options = {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
    # Older releases cannot infer a schema from these annotations.
    schema = "(Tensor[] numbers, Tensor[] ids, int[] dims, ScalarType dtype, bool grad, Tensor? anchor) -> Tensor[]"
    lookup = library.custom_op("emberps::lookup", _lookup, mutates_args=(), schema=schema, **options)
    lookup.register_fake(_lookup_shapes)
    lookup.register_autograd(_backward, setup_context=_save_ids)
    schema = "(Tensor[] numbers, Tensor[] ids, Tensor[] gradients) -> Tensor"
    add_gradients = library.custom_op(
        "emberps::add_gradients", _add_gradients, mutates_args=(), schema=schema, **options
    )
    add_gradients.register_fake(lambda *_: torch.empty((), dtype=ANCHOR.dtype, device="cpu"))


if CAN_COMPILE:
    _ANCHOR_NODE = torch.autograd.graph.get_gradient_edge(ANCHOR).node
    _register()
