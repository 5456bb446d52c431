"""models.lock: the digests, commits and hashes that each entry was pinned to."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from trtbake.cache import exclusively
from trtbake.errors import Refused, program
from trtbake.files import fingerprint, json_text, write_atomically
from trtbake.model.snapshot import Snapshot

FORMAT_VERSION = 1


class Pins(BaseModel):
    """One entry's pins. Each records what it was resolved from, which is how a stale one is told."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: Snapshot | None = None
    calibration: Snapshot | None = None
    # Image reference to manifest digest.
    images: dict[str, Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]] = {}


class _Versioned(BaseModel):
    version: int


class _LockFile(_Versioned):
    models: dict[str, Pins]


def read(path: Path) -> dict[str, Pins]:
    if not path.exists():
        return {}
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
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


def store(path: Path, name: str, pins: Pins) -> None:
    """Set one entry; empty pins remove it. The file is read again under a lock, so builds at once lose nothing."""
    with exclusively("lock-files", fingerprint(str(path.resolve())), quietly=True):
        before = read(path)
        after = {key: value for key, value in {**before, name: pins}.items() if value != Pins()}
        if after != before:
            write_atomically(path, text_of(after))
