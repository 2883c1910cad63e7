"""What `convert` must know of TorchRec, which it never imports.

EmbeddingBagCollection and EmbeddingCollection keep an `nn.EmbeddingBag` or `nn.Embedding` for each table, and only call
it. So converting those is enough: the collection's own code handles the jagged tensors, and its lookups are fused.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import nn

from emberps._specs import Uniform

_PLAIN_COLLECTIONS = "torchrec.modules.embedding_modules"


def is_unsupported_collection(module: nn.Module) -> bool:
    """Whether the module is a sharded, fused or quantized collection, whose tables are inside FBGEMM's kernels."""
    classes = _torchrec_classes(module)
    if "ShardedModule" in classes:
        return True
    interfaces = {"EmbeddingBagCollectionInterface", "EmbeddingCollectionInterface"}
    return bool(classes.keys() & interfaces) and any(
        name.endswith("Collection") and home != _PLAIN_COLLECTIONS for name, home in classes.items()
    )


def table_configs(model: nn.Module) -> dict[nn.Module, Any]:
    """The TorchRec config of each embedding in the model's collections."""
    configs: dict[nn.Module, Any] = {}
    for module in model.modules():
        classes = _torchrec_classes(module)
        collection: Any = module
        if classes.get("EmbeddingBagCollection") == _PLAIN_COLLECTIONS:
            configs |= {collection.embedding_bags[each.name]: each for each in collection.embedding_bag_configs()}
        elif classes.get("EmbeddingCollection") == _PLAIN_COLLECTIONS:
            configs |= {collection.embeddings[each.name]: each for each in collection.embedding_configs()}
    return configs


def initializer_of(config: Any) -> Uniform | None:
    """The servers' equivalent of a config's `init_fn`, if they have one."""
    function = config.init_fn
    if not isinstance(function, partial) or function.func is not nn.init.uniform_ or function.args:
        return None
    low, high = function.keywords.get("a", 0.0), function.keywords.get("b", 1.0)
    return Uniform(high) if low == -high else None


def _torchrec_classes(module: nn.Module) -> dict[str, str]:
    """The name and the Python module of each of TorchRec's classes that the module is. A subclass hides its base."""
    bases = reversed(type(module).__mro__)
    return {each.__name__: each.__module__ for each in bases if each.__module__.startswith("torchrec.")}
