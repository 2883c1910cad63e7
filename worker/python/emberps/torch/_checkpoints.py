"""Ties the servers' checkpoints to those of torch.distributed.checkpoint."""

import inspect
from collections.abc import Mapping
from typing import Any

from emberps._client import Client
from emberps._errors import InvalidArgumentError
from emberps.torch._collectives import all_or_none
from emberps.torch._random_state import set_random_state
from emberps.torch._replica import Replica
from emberps.torch._snapshot import check_can_train, new_id, read_outline, restore_beside_framework, write_snapshot

_PREFIX = "dcp-"
_LOADER = "torch.distributed.checkpoint.state_dict_loader"
_SAVER = "torch.distributed.checkpoint.state_dict_saver"


class Checkpoints:
    """A stateful object for torch.distributed.checkpoint. Put it beside the model and the optimizer, on every worker.

    Each save writes a checkpoint of the servers under a new name, and stores that name. A load restores it, with each
    worker's global random generators. `incremental` and `keep` are those of `ps.save`.
    """

    def __init__(self, ps: Client, *, incremental: bool = False, keep: int = 0) -> None:
        check_can_train(ps, "save or load")
        if keep == 1:
            raise InvalidArgumentError(
                "keep must be 0 or at least 2, since the servers save before PyTorch has written the files that "
                "replace the previous checkpoint"
            )
        self._ps = ps
        self._incremental = incremental
        self._keep = keep
        Replica.of(ps).checkpointers.add(self)

    def state_dict(self) -> dict[str, Any]:
        """Every worker calls this. It saves, unless a load is asking for the keys to fill."""
        callers = _calling_modules()
        if _LOADER in callers:
            return {"checkpoint": ""}
        snapshot_id = new_id(self._ps)
        name = _PREFIX + snapshot_id
        # Any other caller may be about to load, and must find its checkpoint still there.
        keep = self._keep if _SAVER in callers else 0
        write_snapshot(self._ps, name, snapshot_id, None, incremental=self._incremental, keep=keep)
        return {"checkpoint": name}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Every worker calls this. It restores the servers."""
        with all_or_none(self._ps, "loading"):
            if not (name := state_dict.get("checkpoint")):
                raise InvalidArgumentError("the state names no checkpoint of Ember's: it was saved without Checkpoints")
            outline = read_outline(self._ps, name, name.removeprefix(_PREFIX))
        if generators := restore_beside_framework(self._ps, name, outline):
            set_random_state(generators)


def _calling_modules() -> set[str]:
    """PyTorch calls `state_dict` in the same way before a load as for a save, so only the stack tells them apart."""
    modules = set()
    frame = inspect.currentframe()
    while frame:
        modules.add(frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    return modules
