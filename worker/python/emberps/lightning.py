"""A callback that makes Lightning's checkpoints cover what Ember's servers hold."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import weakref
from collections.abc import Callable
from typing import Any

from emberps._client import Client
from emberps._errors import InvalidArgumentError
from emberps.torch._checkpoint_names import CheckpointNames, Reference
from emberps.torch._collectives import all_or_none, broadcast
from emberps.torch._random_state import set_random_state
from emberps.torch._replica import Replica
from emberps.torch._snapshot import check_can_train, new_id, read_outline, restore_beside_framework, write_snapshot
from emberps.torch._state_tables import FORMAT_VERSION, check_version
from emberps.torch._warnings import warn

__all__ = ["Checkpoints"]


def _callback_base() -> type:
    """Lightning has two package names, and the Trainer of each takes only its own Callback."""
    names = ("lightning.pytorch", "pytorch_lightning")
    installed = [importlib.import_module(name) for name in names if importlib.util.find_spec(name.partition(".")[0])]
    if not installed:
        raise ModuleNotFoundError("emberps.lightning needs Lightning: pip install lightning", name="lightning")
    return type("Callback", tuple(package.Callback for package in installed), {})


_Callback: Any = _callback_base()


class Checkpoints(_Callback):  # type: ignore[misc]
    """Saves the servers with each checkpoint file that the Trainer writes, and restores them with each that it loads.

    The servers' checkpoint of a file that Lightning has removed or overwritten is overwritten by a later one. Each
    worker's global random generators go back too when `fit` resumes. `incremental` is that of `ps.save`.
    """

    state_key = "emberps.Checkpoints"

    def __init__(self, ps: Client, *, incremental: bool = False) -> None:
        check_can_train(ps, "save or load")
        self._ps = ps
        self._incremental = incremental
        self._names = CheckpointNames(ps, "lightning-")
        self._strategies: weakref.WeakSet[object] = weakref.WeakSet()
        self._generators: dict[str, Any] | None = None
        self._resumes_mid_epoch = False
        self._may_be_alone = False
        Replica.of(ps).checkpointers.add(self)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        ours, theirs = (self._ps.rank, self._ps.world_size), (trainer.global_rank, trainer.world_size)
        if trainer.world_size > 1 and ours != theirs:
            raise InvalidArgumentError(
                f"this process is rank {theirs[0]} of {theirs[1]} in Lightning, but rank {ours[0]} of {ours[1]} in "
                "Ember's job: start the workers with ps_ctl launch and torchrun"
            )
        self._generators, self._may_be_alone = None, False
        # A callback's own hooks learn neither a file's path nor its removal, and save_weights_only skips them.
        if (strategy := trainer.strategy) not in self._strategies:
            self._strategies.add(strategy)
            strategy.save_checkpoint = functools.partial(self._save, trainer, strategy.save_checkpoint)
            strategy.remove_checkpoint = functools.partial(self._remove, strategy.remove_checkpoint)

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if (state := checkpoint["callbacks"].get(self.state_key)) is None:
            return
        with all_or_none(self._ps, "loading"):
            check_version(state["version"], "Ember's part of the checkpoint file")
            name = state["checkpoint"]
            outline = read_outline(self._ps, name, state["id"])
            outline.check_tables(self._ps, pl_module, f"checkpoint {name!r}")
        generators = restore_beside_framework(self._ps, name, outline)
        if trainer.state.fn == "fit":
            self._names.merge(state["names"])
            self._generators, self._resumes_mid_epoch = generators, state["mid_epoch"]

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        # The next epoch's loader draws its seeds after this.
        if self._generators:
            set_random_state(self._generators)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        # Within an epoch, the run that was not stopped started no loader.
        if self._generators and self._resumes_mid_epoch:
            set_random_state(self._generators)
        self._generators = None

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        # After a file from the end of validation, Lightning starts a loader only to end that epoch.
        if self._generators:
            set_random_state(self._generators)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        # Lightning raises SIGTERMException on every rank at the same step.
        self._may_be_alone = self._ps.world_size > 1 and type(exception).__name__ != "SIGTERMException"

    def _save(
        self,
        trainer: Any,
        write: Callable[..., None],
        checkpoint: dict[str, Any],
        filepath: Any,
        *rest: Any,
        **more: Any,
    ) -> None:
        if self._may_be_alone:
            warn(f"{filepath} is not written, since a save needs every worker. Resume from an earlier checkpoint")
            return
        with all_or_none(self._ps, "saving"):
            epoch = trainer.current_epoch.to_bytes(8, "little")
            if broadcast(self._ps, epoch) != epoch:
                raise InvalidArgumentError(
                    "the workers save in different epochs, so their files would name the wrong rows: monitor a value "
                    "that is the same on all of them, as with strategy='ddp' and self.log(sync_dist=True)"
                )
        path, snapshot_id = _normalized(filepath), new_id(self._ps)
        reference = Reference(self._names.choose(snapshot_id), snapshot_id)
        model = trainer.lightning_module
        write_snapshot(self._ps, *reference, model, overwrite=True, incremental=self._incremental)
        # A file that the user has moved away is still in use.
        names = self._names.after_writing(path, reference, replaces_file=_exists(path))
        progress = trainer.fit_loop.epoch_loop.batch_progress
        checkpoint.setdefault("callbacks", {})[self.state_key] = {
            "version": FORMAT_VERSION,
            "checkpoint": reference.name,
            "id": reference.id,
            "mid_epoch": progress.current.ready > 0 and not progress.is_last_batch,
            "names": names,
        }
        with all_or_none(self._ps, "writing the checkpoint file"):
            write(checkpoint, filepath, *rest, **more)
        self._names.adopt(names)

    def _remove(self, remove: Callable[..., None], filepath: Any) -> None:
        if self._may_be_alone:
            return
        path = _normalized(filepath)
        existed = _exists(path)
        remove(filepath)
        self._names.on_file_gone(path, reusable=existed)


def _normalized(filepath: Any) -> str:
    path = os.fspath(filepath)
    return path if "://" in path else os.path.abspath(path)


def _exists(path: str) -> bool:
    # Lightning depends on fsspec, and writes through it.
    filesystem, within = importlib.import_module("fsspec.core").url_to_fs(path)
    return filesystem.exists(within)
