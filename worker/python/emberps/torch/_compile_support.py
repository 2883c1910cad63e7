"""What this release's torch.compile can do, and whether it is at work."""

import sys
from collections.abc import Callable

import torch


def _never() -> bool:
    return False


# Whether a compiled graph can hold a lookup or take a deferred tensor. In older releases a lookup breaks the graph.
CAN_COMPILE = torch.__version__ >= "2.7"
# Whether torch.compile is tracing the caller. The function has moved in PyTorch 2.3.
is_compiling: Callable[[], bool] = getattr(
    getattr(torch, "compiler", None), "is_compiling", getattr(vars(torch)["_utils"], "is_compiling", _never)
)


def old_compiler_in_use() -> bool:
    """Whether this process has called a torch.compile that would fail on a deferred tensor."""
    frames = None if CAN_COMPILE else sys.modules.get("torch._dynamo.eval_frame")
    # Each of those releases patches PyTorch once, at the first call.
    return frames is not None and frames.TorchPatcher.patch.cache_info().currsize > 0
