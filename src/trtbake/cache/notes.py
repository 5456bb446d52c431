"""Small facts that are slow to work out. Each carries a hash of itself, so that a damaged one is never believed."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from trtbake.files import cache_root, fingerprint, hold, write_atomically
from trtbake.progress import warn

NOTE_FORMAT = 1


def write_checked(path: Path, value: object) -> None:
    write_atomically(path, json.dumps({"check": fingerprint(value), "value": value}))


def read_checked(path: Path) -> Any:
    """What `write_checked` was given, or None if the file has been damaged since."""
    with suppress(ValueError, LookupError, TypeError, IsADirectoryError):
        stored = json.loads(path.read_bytes())
        if stored["check"] == fingerprint(stored["value"]):
            return stored["value"]
    return None


def notes_folder() -> Path:
    return cache_root() / "hashes"


def _path(subject: object) -> Path:
    with suppress(OSError):
        hold(notes_folder())
    return notes_folder() / fingerprint([NOTE_FORMAT, subject])


def read_note(subject: object) -> Any:
    """What was noted about `subject`, which is any JSON data, or None."""
    value, path = None, _path(subject)
    with suppress(OSError):
        if (value := read_checked(path)) is None:
            warn(f"the note hashes/{path.name[:12]} in the cache is damaged, so it is made again")
            path.unlink()
        else:
            os.utime(path)
    return value


def write_note(subject: object, value: object) -> None:
    """All works without it, only slower, so a full or read-only cache is no reason to stop."""
    with suppress(OSError):
        write_checked(_path(subject), value)


def forget_note(subject: object) -> None:
    _path(subject).unlink(missing_ok=True)
