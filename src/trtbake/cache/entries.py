"""An entry is a folder that appears whole and sealed or not at all, and that one process makes at a time."""

import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from trtbake.cache.links import remove_tree
from trtbake.cache.seals import SEAL, damage, seal
from trtbake.files import cache_root, fresh_folder, hold
from trtbake.progress import say, warn

# Releases before seals made these too, and making them again takes a GPU, the network or much time.
KEPT_WITHOUT_SEAL = ("engines", "libraries", "bases")


def entry_path(kind: str, key: str) -> Path:
    return cache_root() / kind / key


@contextmanager
def scratch_folder() -> Iterator[str]:
    """In the cache, so that its files can be links to an entry's."""
    hold(folder := entry_path("tmp", uuid.uuid4().hex[:12]))
    folder.parent.mkdir(exist_ok=True)
    folder.mkdir(mode=0o700)
    try:
        yield str(folder)
    finally:
        remove_tree(folder)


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
    """An entry that is whole, held and marked as just used. A damaged one is deleted. Call it `exclusively`."""
    hold(path := entry_path(kind, key))
    if not os.path.lexists(path):
        return None
    if reason := entry_damage(kind, key):
        warn(f"{kind}/{key[:12]} in the cache is damaged ({reason}), so it is made again")
        discard(kind, key)
        return None
    if os.access(path, os.W_OK):
        if not (path / SEAL).exists():
            seal(path, path / SEAL)
        os.utime(path)
    return path


def entry_damage(kind: str, key: str, *, at_a_glance: bool = False) -> str | None:
    if not (path := entry_path(kind, key)).is_dir():
        return "it is not a folder"
    if (path / SEAL).exists():
        return damage(path, path / SEAL, at_a_glance=at_a_glance)
    if kind not in KEPT_WITHOUT_SEAL:
        return f"{SEAL} is missing"
    return _unsealed_engine_damage(path) if kind == "engines" else None


def _unsealed_engine_damage(path: Path) -> str | None:
    """What can be told with no list of its files."""
    if not (files := list(path.glob("engine/*"))):
        return "engine/ is missing or empty"
    for file in (path / "entry.json", *files):
        name = file.relative_to(path)
        if not file.exists() or (file.is_file() and not file.stat().st_size):
            return f"{name} is missing or empty"
        if file.suffix == ".json":
            try:
                json.loads(file.read_bytes())
            except ValueError:
                return f"{name} is not JSON"
    # Finishing an entry set the modes of its folders, so in one that is no copy, their ctime tells when that was.
    folder = (path / "engine").stat()
    if folder.st_mtime_ns < folder.st_ctime_ns >= (path / "entry.json").stat().st_mtime_ns:
        for file in files:
            if folder.st_ctime_ns < (status := file.stat()).st_mtime_ns <= status.st_ctime_ns:
                return f"{file.relative_to(path)} was written to after it was compiled"
    return None


def get_or_make(kind: str, key: str, make: Callable[[Path], object]) -> Path:
    """The entry's folder. If it is missing or damaged, `make` fills an empty one that is then moved into place."""
    with exclusively(kind, key):
        if found := existing(kind, key):
            return found
        draft = fresh_folder(_draft_path(kind, key))
        try:
            make(draft)
            return publish(draft, kind, key)
        finally:
            remove_tree(draft)


def _draft_path(kind: str, key: str) -> Path:
    return entry_path("drafts", f"{kind}-{key}")


def publish(folder: Path, kind: str, key: str) -> Path:
    seal(folder, folder / SEAL)
    path = entry_path(kind, key)
    path.parent.mkdir(parents=True, exist_ok=True)
    return folder.rename(path)


def discard(kind: str, key: str) -> None:
    """It is moved aside first, so that an interrupted deletion leaves no entry that looks whole."""
    remove_tree(doomed := _draft_path(kind, key))
    doomed.parent.mkdir(exist_ok=True)
    remove_tree(entry_path(kind, key).rename(doomed))
