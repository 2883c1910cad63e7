"""Fuses the lookups of a graph while torch.compile traces it, as deferred tensors do when the model runs eagerly."""

from typing import Any, cast

import torch
from torch.fx.graph import Graph
from torch.fx.node import Node

from emberps.torch._deferred import RESHAPES

# These change no input, so they can move down the graph behind their lookups.
_PURE = {*RESHAPES, "getitem", "cat", "stack"}
# Nothing moves past these, since they change what autograd records.
_MODE_CHANGES = {"_set_grad_enabled", "_enter_inference_mode", "_exit_inference_mode"}
# Marks the nodes that compute a module's output from its rows. Their other inputs are copies.
_OWN = "emberps_own"
# The lookup operator's first arguments are lists with an entry per lookup.
_LISTS = 3


def fuse_last_lookup(context: Any) -> None:
    """Merges the last earlier lookup of its kind into the one just traced, unless its rows have been used."""
    graph: Graph = context.graph()
    nodes = list(graph.nodes)
    *earlier, last = (index for index, node in enumerate(nodes) if node.target is torch.ops.emberps.lookup)
    for node in nodes[last + 1 :]:
        node.meta[_OWN] = True
    for index in reversed(earlier):
        if nodes[index].args[_LISTS:] == nodes[last].args[_LISTS:]:
            followers = _followers(nodes[index], nodes[index + 1 : last + 1])
            if followers is not None:
                _merge(graph, nodes[index], nodes[last], followers)
            return


def _followers(lookup: Node, later: list[Node]) -> list[Node] | None:
    """The nodes that depend on the lookup, in order, or None if they cannot all move behind `later`."""
    followers = {lookup: None}
    for node in later:
        name = getattr(node.target, "__name__", node.target)
        if name in _MODE_CHANGES:
            return None
        inputs = node.all_input_nodes
        if not any(each in followers for each in inputs):
            continue
        if not node.meta.get(_OWN) and (name not in _PURE or not all(each in followers for each in inputs)):
            return None
        followers[node] = None
    return list(followers)[1:]


def _merge(graph: Graph, earlier: Node, last: Node, followers: list[Node]) -> None:
    shift = len(last.meta["example_value"])
    pairs: Any = zip(last.args[:_LISTS], earlier.args, strict=False)
    last.args = (*([*own, *added] for own, added in pairs), *last.args[_LISTS:])
    last.meta["example_value"] = [*last.meta["example_value"], *earlier.meta["example_value"]]
    for user in list(earlier.users):
        user.args = (last, cast(int, user.args[1]) + shift)
    for node in reversed(followers):
        last.append(node)
    graph.erase_node(earlier)
