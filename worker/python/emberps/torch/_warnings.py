"""Warnings about where a model differs from what plain PyTorch would do."""

import sys
import warnings
from types import FrameType

_LIBRARIES = ("emberps", "torch", "contextlib")


def warn(message: str) -> None:
    """Warns at the user's own line. `message` says what differs, and the remedy."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(f"Ember: {message}", stacklevel=level)
