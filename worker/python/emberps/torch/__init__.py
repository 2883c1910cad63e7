"""PyTorch modules whose rows live on Ember's servers, and the optimizer that trains them."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("emberps.torch needs PyTorch: pip install torch", name="torch") from None

from emberps.torch._checkpoints import Checkpoints
from emberps.torch._convert import convert
from emberps.torch._deferred import resolve_for_custom_functions
from emberps.torch._modules import Embedding, EmbeddingBag, EmbeddingCollection
from emberps.torch._optimizer import Optimizer
from emberps.torch._optimizer_states import accept_states_without_weights
from emberps.torch._predictor import Predictor
from emberps.torch._saving import load, save
from emberps.torch._to_plain import to_plain
from emberps.torch._weights import broadcast_parameters, load_parameters, warm_start

__all__ = [
    "Checkpoints",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "Optimizer",
    "Predictor",
    "broadcast_parameters",
    "convert",
    "load",
    "load_parameters",
    "save",
    "to_plain",
    "warm_start",
]

accept_states_without_weights()
resolve_for_custom_functions()
