"""Cache entries: folders that appear whole or not at all, and that one process makes at a time."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from trtbake.cache import cache_root
from trtbake.files import fresh_folder
from trtbake.progress import say


def entry_path(kind: str, key: str) -> Path:
    return cache_root() / kind / key


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """In the cache, so that its files can be links to an entry's."""
    (parent := entry_path("tmp", "")).mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=parent)


def lock_for(kind: str, key: str) -> FileLock:
    """The kernel releases it when its holder dies, so a killed build never leaves a stale one."""
    path = cache_root() / "locks" / f"{kind}-{key}"
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path)


@contextmanager
def exclusively(kind: str, key: str, *, quietly: bool = False) -> Iterator[None]:
    lock = lock_for(kind, key)
    try:
        lock.acquire(blocking=quietly)
    except Timeout:
        say(f"Waiting for another trtbake process that is working on {kind}/{key[:12]}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def existing(kind: str, key: str) -> Path | None:
    """A finished entry, which is marked as just used so that pruning by age keeps it."""
    path = entry_path(kind, key)
    if not path.is_dir():
        return None
    if os.access(path, os.W_OK):
        os.utime(path)
    return path


def get_or_make(kind: str, key: str, make: Callable[[Path], object]) -> Path:
    """The entry's folder. If it is missing, `make` fills an empty one that is then moved into place."""
    with exclusively(kind, key):
        if found := existing(kind, key):
            return found
        draft = fresh_folder(entry_path("drafts", f"{kind}-{key}"))
        try:
            make(draft)
            return publish(draft, kind, key)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def publish(folder: Path, kind: str, key: str) -> Path:
    path = entry_path(kind, key)
    path.parent.mkdir(parents=True, exist_ok=True)
    return folder.rename(path)
