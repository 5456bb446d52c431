"""The cache. An entry is a folder that appears whole or not at all, and that one process makes at a time."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from trtbake.files import cache_root, fingerprint, fresh_folder, write_atomically
from trtbake.progress import Advance, say

# Only these folders are ever deleted from, so a cache that shares its root with other data is safe.
KINDS = ("engines", "work", "bundles", "libraries", "bases", "probes", "drafts")
SHA256 = "sha256"
# The Hub names files outside Git LFS by their Git object id.
GIT_SHA1 = "git-sha1"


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


@dataclass(frozen=True)
class Item:
    kind: str
    key: str
    description: str
    size: int
    idle_days: float


def items() -> Iterator[Item]:
    """Every entry. Bundles link to engines and libraries, so a shared file counts only the first time."""
    counted: set[int] = set()
    for kind in KINDS:
        for folder in sorted((cache_root() / kind).glob("*/")):
            sizes = {status.st_ino: status.st_size for status in map(Path.lstat, folder.rglob("*"))}
            size = sum(size for inode, size in sizes.items() if inode not in counted)
            counted.update(sizes)
            idle_days = (time.time() - folder.stat().st_mtime) / 86400
            yield Item(kind, folder.name, _describe(folder), size, idle_days)


def _describe(folder: Path) -> str:
    for name in ("entry.json", "manifest.json", "job.json"):
        if (folder / name).exists():
            return str(json.loads((folder / name).read_text()).get("name", ""))
    return ""


def remove(item: Item) -> bool:
    """Delete an entry, unless a running build holds it."""
    kind, key = item.kind, item.key
    if kind == "drafts":
        kind, _, key = key.partition("-")
    try:
        with lock_for("engines" if kind == "work" else kind, key).acquire(blocking=False):
            # Moved aside first, so that an interrupted deletion leaves no entry that looks whole.
            doomed = entry_path("drafts", f"{kind}-{key}")
            if item.kind != "drafts":
                shutil.rmtree(doomed, ignore_errors=True)
                doomed.parent.mkdir(exist_ok=True)
                entry_path(item.kind, item.key).rename(doomed)
            shutil.rmtree(doomed)
    except Timeout:
        return False
    return True


def _note(path: Path, algorithm: str) -> Path:
    status = path.stat()
    return cache_root() / "hashes" / fingerprint([str(path.resolve()), status.st_size, status.st_mtime_ns, algorithm])


def remembered_digest(path: Path, algorithm: str = SHA256) -> str | None:
    note = _note(path, algorithm)
    return note.read_text() if note.exists() else None


def file_digest(path: Path, algorithm: str = SHA256, advance: Advance | None = None) -> str:
    """`ALGORITHM:HEX` for the file's content."""
    note = _note(path, algorithm)
    if note.exists():
        return note.read_text()
    hasher = hashlib.sha256() if algorithm == SHA256 else hashlib.sha1(b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as file:
        while block := file.read(8 << 20):
            hasher.update(block)
            if advance:
                advance(len(block))
    digest = f"{algorithm}:{hasher.hexdigest()}"
    write_atomically(note, digest)
    return digest
