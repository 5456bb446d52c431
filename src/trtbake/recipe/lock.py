"""models.lock: the digests, commits and hashes that each entry was pinned to."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from trtbake.errors import Refused, program
from trtbake.files import json_text, write_atomically
from trtbake.model.snapshot import Snapshot
from trtbake.recipe import document
from trtbake.recipe.inputs import SOURCE
from trtbake.recipe.turns import editing

FORMAT_VERSION = 1
# In a batch, a write is followed by a pause of this many times its own length.
PAUSE_PER_WRITE = 10


class Pins(BaseModel):
    """One entry's pins. Each records what it was resolved from, which is how a stale one is told."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # What `source` names, which may be an adapter.
    model: Snapshot | None = None
    # Its base, the served adapters and the draft, by the keys of models.yaml that name them.
    other_models: dict[str, Snapshot] | None = None
    # What `backend: auto` came to for that model, unless it is an engine. `render` asks no Hub.
    backend: Literal["pytorch"] | None = None
    calibration: Snapshot | None = None
    # Image reference to manifest digest.
    images: dict[str, Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]] = {}

    @property
    def models(self) -> dict[str, Snapshot]:
        return {**({SOURCE: self.model} if self.model else {}), **(self.other_models or {})}


def model_parts(models: Mapping[str, Snapshot]) -> dict[str, Any]:
    """The fields of the pins whose `models` these are."""
    others = {key: snapshot for key, snapshot in models.items() if key != SOURCE}
    return {"model": models.get(SOURCE), "other_models": others or None}


class _Versioned(BaseModel):
    version: int


class _LockFile(_Versioned):
    models: dict[str, Pins]


def read(path: Path) -> dict[str, Pins]:
    if not path.exists():
        return {}
    content = document.decode(path, path.read_bytes())
    try:
        if (version := _Versioned.model_validate_json(content).version) > FORMAT_VERSION:
            raise Refused(f"{path} has format {version}, which is newer than this trtbake", "Upgrade trtbake.")
        return _LockFile.model_validate_json(content).models
    except ValidationError as error:
        detail = error.errors()[0]
        raise Refused(
            f"{path} is damaged: {'.'.join(map(str, detail['loc']))} {detail['msg']}",
            "Look for merge conflict markers and restore it from version control, "
            f"or delete it and run `{program()} lock`.",
        ) from None


def text_of(models: dict[str, Pins]) -> str:
    return json_text(_LockFile(version=FORMAT_VERSION, models=models).model_dump(exclude_none=True))


class Writer:
    """Stores new pins. It reads the file again for that, so commands that run at once lose nothing of each other's."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pending: dict[str, dict[str, object]] = {}
        self._batched, self._pause_ends = False, 0.0

    def store(self, name: str, **parts: object) -> None:
        """Set some fields of an entry's pins. An entry that has none left is removed."""
        self._pending.setdefault(name, {}).update(parts)
        if not self._batched or time.monotonic() >= self._pause_ends:
            self._write()

    @contextmanager
    def batched(self) -> Iterator[None]:
        """For a whole catalogue, where rewriting the file for each pin would take the square of its size.

        Even SIGKILL loses only what was resolved in one pause.
        """
        self._batched = True
        try:
            yield
        finally:
            self._batched = False
            if self._pending:
                self._write()

    def _write(self) -> None:
        with editing(self.path):
            started, before = time.monotonic(), read(self.path)
            changed = {name: before.get(name, Pins()).model_copy(update=parts) for name, parts in self._pending.items()}
            nothing = Pins()
            after = {name: pins for name, pins in (before | changed).items() if pins != nothing}
            if after != before:
                write_atomically(self.path, text_of(after))
        self._pending.clear()
        self._pause_ends = (now := time.monotonic()) + PAUSE_PER_WRITE * (now - started)
