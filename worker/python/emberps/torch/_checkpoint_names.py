"""Names for the servers' checkpoints that belong to a framework's files."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from emberps._client import Client
from emberps._errors import FailedPreconditionError, NotFoundError
from emberps.torch._collectives import all_or_none, broadcast
from emberps.torch._snapshot import read_outline


class Reference(NamedTuple):
    name: str
    id: str


class CheckpointNames:
    """Knows which checkpoint each file names, and gives a new file the name of one whose file is gone.

    That keeps their number bounded, since a worker can overwrite a checkpoint but not remove one. A record may come
    from an old file, so a name is reused only while its checkpoint still has the recorded id. Rank 0's record counts.
    """

    def __init__(self, ps: Client, prefix: str) -> None:
        self._ps = ps
        self._prefix = prefix
        self._files: dict[str, Reference] = {}
        self._spare: list[Reference] = []

    def choose(self, new_id: str) -> str:
        """Every worker calls this, and gets the same name. Any checkpoint of that name may be overwritten."""
        suffix = new_id
        with all_or_none(self._ps, "saving"):
            while self._ps.rank == 0 and self._spare and suffix == new_id:
                with contextlib.suppress(NotFoundError, FailedPreconditionError):
                    spare = self._spare.pop()
                    read_outline(self._ps, *spare)
                    suffix = spare.name.removeprefix(self._prefix)
        return self._prefix + broadcast(self._ps, bytes.fromhex(suffix)).hex()

    def after_writing(self, path: str, reference: Reference, *, replaces_file: bool) -> dict[str, Any]:
        """The record as it will be once the file is written, as plain data for that file."""
        replaced = [self._files[path]] if replaces_file and path in self._files else []
        return {
            "files": {each: list(named) for each, named in {**self._files, path: reference}.items()},
            "spare": [list(each) for each in self._spare + replaced],
        }

    def adopt(self, record: dict[str, Any]) -> None:
        self._files = {path: Reference(*each) for path, each in record["files"].items()}
        self._spare = [Reference(*each) for each in record["spare"]]

    def merge(self, record: dict[str, Any]) -> None:
        """Adds an earlier record, from the file that a job resumes from."""
        files, spare = self._files, self._spare
        self.adopt(record)
        self._files |= files
        self._spare = list(dict.fromkeys(self._spare + spare))

    def on_file_gone(self, path: str, *, reusable: bool) -> None:
        if (reference := self._files.pop(path, None)) and reusable:
            self._spare.append(reference)
