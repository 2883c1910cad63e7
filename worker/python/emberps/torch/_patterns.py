"""The patterns by which `convert` chooses among a model's embeddings."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import accumulate

from torch import nn

from emberps._errors import InvalidArgumentError
from emberps.torch._names import listed


class Patterns:
    """Paths or globs. One matches a module by the path of its weight, of itself, or of any module above it."""

    def __init__(self, argument: str, patterns: Iterable[str], paths: dict[nn.Module, list[str]]) -> None:
        """`paths` has every path of each candidate. A pattern that matches none is refused, as a likely typo."""
        self._matches: dict[str, set[nn.Module]] = {}
        for pattern in patterns:
            if not isinstance(pattern, str):
                raise InvalidArgumentError(f"{argument} takes paths or globs, not a {type(pattern).__name__}")
            self._matches[pattern] = {module for module, its in paths.items() if _matches(pattern, its)}
            if not self._matches[pattern]:
                known = listed([its[0] for its in paths.values()]) or "none"
                raise InvalidArgumentError(f"{argument} has {pattern!r}, which matches none of the embeddings: {known}")

    def first_match(self, module: nn.Module) -> str | None:
        return next((pattern for pattern, modules in self._matches.items() if module in modules), None)


def _matches(pattern: str, paths: list[str]) -> bool:
    names = (name for path in paths for name in accumulate([*path.split("."), "weight"], "{}.{}".format))
    # A path may hold brackets, which a glob would take for a set of letters.
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
