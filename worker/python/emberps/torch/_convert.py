"""Moves an existing model's embeddings to the servers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from torch import nn

from emberps._client import Client
from emberps._errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from emberps._specs import IfExists, InitializerSpec, TableInfo, TableOptions, any_option
from emberps.torch._candidates import Candidate, Optimizers, find_candidates
from emberps.torch._fusion import fuse_lookups
from emberps.torch._modules import Embedding, EmbeddingBag
from emberps.torch._names import listed, set_prefix
from emberps.torch._replace import Model, replace_modules, warn_of_leftovers
from emberps.torch._replica import Replica
from emberps.torch._table_module import TableModule, table_modules
from emberps.torch._upload import await_upload, upload_missing
from emberps.torch._warnings import warn
from emberps.torch._weights import client_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def convert(
    model: Model,
    ps: Client | None = None,
    optimizer: Optimizers = None,
    initializer: InitializerSpec | None = None,
    *,
    skip: str | Iterable[str] = (),
    prefix: str = "",
    train_in_eval: bool = False,
    if_exists: IfExists | None = None,
    **table_options: Unpack[TableOptions],
) -> Model:
    """Replaces each `nn.Embedding` and `nn.EmbeddingBag` with ours, in place, and returns the model.

    That includes those in TorchRec's collections. A table is named `prefix` and its module's path. Rank 0 uploads the
    rows that it lacks, so a new table gets the module's weights and a resumed one keeps its own. Without `if_exists`,
    resuming warns. A module on the meta device has nothing to upload, and its rows come from the initializer.

    `skip` has the paths or globs of the modules that stay local. `optimizer` may map such patterns to optimizers, and
    the first match wins. After a refusal the model is as it was, and no new table is left.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgumentError(f"convert takes the model itself, not a {type(model).__name__}")
    if not isinstance(prefix, str):
        raise InvalidArgumentError(f"prefix must be a string, not {type(prefix).__name__}")
    ps = client_of(model, ps)
    candidates = find_candidates(model, optimizer, skip, prefix)
    if not candidates and table_modules(model) and (optimizer or initializer or if_exists == "reset"):
        warn("the model is converted already, and its tables stay as they are. To start again, convert a new model")
    leaving = {each.name.key: each.module for each in candidates}
    warn_of_leftovers(model, leaving, "To keep an embedding as it is, name it in skip=")
    replacements = _Conversion(ps, initializer, if_exists, table_options).run(candidates)
    for ours in replacements.values():
        ours.train_in_eval = train_in_eval
    model = replace_modules(model, replacements)
    set_prefix(model, prefix)
    fuse_lookups(model)
    return model


class _Conversion:
    """Opens and fills the tables of one call of `convert`. It leaves the model alone."""

    def __init__(
        self, ps: Client, initializer: InitializerSpec | None, if_exists: IfExists | None, options: TableOptions
    ) -> None:
        self._replica = Replica.of(ps)
        self._ps = ps
        self._initializer = initializer
        self._if_exists = if_exists
        self._options = options
        self._stored = {info.name: info for info in ps.tables()}

    def run(self, candidates: list[Candidate]) -> dict[nn.Module, TableModule]:
        by_name = {each.name.stored(self._find): each for each in candidates}
        if len(by_name) < len(candidates):
            raise InvalidArgumentError("two embeddings would share a table: give their modules different prefixes")
        initializers = {name: self._initializer_of(each, name) for name, each in by_name.items()}
        if self._if_exists == "reset":
            self._replica.start_afresh(list(by_name))
        with self._dropping_if_refused(by_name.keys() - self._stored.keys()):
            ours = {name: self._open(each, name, initializers[name]) for name, each in by_name.items()}
            for name, each in by_name.items():
                self._fill(each, ours[name])
        if self._ps.read_only:
            self._warn_of_missing_rows(by_name)
        else:
            histories = {name: self._replica.history_of(module.table) for name, module in ours.items()}
            # The servers apply "error" only to an earlier job's table.
            if self._if_exists in (None, "error") and self._ps.rank == 0:
                self._warn_of_resuming(by_name, ours, {name for name, each in histories.items() if each.filled})
            for history in histories.values():
                history.filled = True
        return {each.module: ours[name] for name, each in by_name.items()}

    def _find(self, name: str) -> TableInfo:
        if name not in self._stored:
            raise NotFoundError(name)
        return self._stored[name]

    def _initializer_of(self, candidate: Candidate, name: str) -> InitializerSpec | None:
        if self._initializer is not None:
            return self._initializer
        # A model may be declared in one run and have weights in the next, so a table keeps its own initializer.
        if name in self._stored and self._if_exists != "reset":
            return self._stored[name].initializer if candidate.optimizer or any_option(self._options) else None
        if not candidate.declared or self._ps.read_only:
            return None
        if candidate.initializer is None:
            raise candidate.refusal("the servers cannot run its config's init_fn or uneven range, so pass initializer=")
        return candidate.initializer

    @contextlib.contextmanager
    def _dropping_if_refused(self, new: Iterable[str]) -> Iterator[None]:
        try:
            yield
        except (InvalidArgumentError, AlreadyExistsError):
            if self._ps.rank == 0 and not self._ps.read_only:
                for name in {info.name for info in self._ps.tables()}.intersection(new):
                    self._ps.drop(name)
            raise

    def _open(self, candidate: Candidate, name: str, initializer: InitializerSpec | None) -> TableModule:
        module, weight = candidate.module, candidate.module.weight
        arguments = (self._ps, name, module.embedding_dim, candidate.optimizer, initializer)
        options: dict[str, Any] = {
            "padding_idx": module.padding_idx,
            "freeze": not weight.requires_grad,
            "if_exists": self._if_exists or "resume",
            **self._options,
        }
        ours: TableModule
        if isinstance(module, nn.EmbeddingBag):
            ours = EmbeddingBag(*arguments, mode=module.mode, include_last_offset=module.include_last_offset, **options)
        else:
            ours = Embedding(*arguments, **options)
        ours.num_embeddings = module.num_embeddings
        ours._initial_values = candidate.declared
        ours._plain_attributes = [each for each in vars(module) if not hasattr(ours, each)]
        vars(ours).update({each: vars(module)[each] for each in ours._plain_attributes})
        return ours.to("cpu" if candidate.declared else weight.device, weight.dtype).train(module.training)

    def _fill(self, candidate: Candidate, ours: TableModule) -> None:
        if self._ps.read_only or candidate.declared:
            return
        if self._ps.rank == 0:
            upload_missing(ours.table, candidate.module.weight)
        else:
            await_upload(ours.table, candidate.module.num_embeddings)

    def _warn_of_resuming(
        self, candidates: dict[str, Candidate], ours: dict[str, TableModule], before: set[str]
    ) -> None:
        """`before` names the tables of this client's earlier models. Only rank 0 can tell old rows from its upload."""
        stored = {name: each for name, each in candidates.items() if name in self._stored}
        unused = [name for name, each in stored.items() if self._stored[name].rows > 0 and not each.declared]
        if shared := [name for name, each in stored.items() if name in before and (each.declared or name in unused)]:
            warn(
                f"this client has another model in the tables {listed(shared)}, and this one now reads and "
                "trains that model's rows instead of its own. Pass prefix= to keep two models apart, "
                'if_exists="reset" to start afresh, or if_exists="resume" to share the rows'
            )
        resumed = [name for name in unused if name not in before]
        for name in resumed:
            ours[name]._warn_at_next_lookup(
                f"the tables {listed(resumed)} already had rows, which the model reads instead of its own weights. "
                'Pass if_exists="resume" to convert if you mean that, if_exists="reset" to start afresh, or prefix='
            )

    def _warn_of_missing_rows(self, candidates: dict[str, Candidate]) -> None:
        if short := [
            name
            for name, each in candidates.items()
            if not each.declared and name in self._stored and self._stored[name].rows < each.module.num_embeddings
        ]:
            warn(
                f"the tables {listed(short)} have fewer rows than their modules, and the others read as zeros. If "
                "they were declared on the meta device for training, declare them so here to read their initial values"
            )
