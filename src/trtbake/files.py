"""Small file operations that leave nothing half done. Standard library only."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from trtbake.errors import TrtbakeError


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Name a folder of the user's that is full or read-only. For the cache there is other advice."""
    try:
        yield
    except OSError as error:
        if (folder := folder.resolve()).is_relative_to(cache_root()):
            raise
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = f"the disk that holds {folder} is full ({error.strerror})"
            raise TrtbakeError(reason, "Free some space there, and run this again.") from error
        if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            reason = f"the folder {folder} is read-only ({error.strerror})"
            raise TrtbakeError(reason, "Make it writable for this user, or work in a copy of it.") from error
        raise


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, keeping its permissions and any link that points at it."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    with writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """One process at a time, with no file left in the folder."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        with _if_locks_exist():
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


@contextmanager
def _if_locks_exist() -> Iterator[None]:
    """Some cluster file systems are mounted without them, and one command at a time must work there too."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise


def json_text(data: object) -> str:
    return json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False) + "\n"


def fingerprint(data: object) -> str:
    """The SHA-256 of JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Give a file a second name without using space, where the file system allows it."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(Path(source).resolve(), target)
    except OSError:
        shutil.copy2(source, target)


def fresh_folder(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path


def make_world_readable(folder: Path) -> None:
    """Set the modes that an image needs to run under any user, whatever this host's umask is."""
    for path in (folder, *folder.rglob("*")):
        mode = path.lstat().st_mode
        wanted = 0o755 if stat.S_ISDIR(mode) or mode & 0o100 else 0o644
        # Even a chmod that changes nothing moves the ctime, by which the cache tells what to hash again.
        if not stat.S_ISLNK(mode) and stat.S_IMODE(mode) != wanted:
            path.chmod(wanted)


def size_text(size: float) -> str:
    """A number of bytes in decimal units, which is how registries and disks count."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def cache_root() -> Path:
    if chosen := os.environ.get("TRTBAKE_CACHE"):
        return Path(chosen).expanduser().resolve()
    return (Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trtbake").resolve()


def hold(entry: Path) -> None:
    """Keep `cache prune` from an entry of the cache, which need not exist yet, until this process ends."""
    _lock_byte_of(entry, fcntl.LOCK_SH)


@contextmanager
def unheld(entry: Path) -> Iterator[None]:
    """Keep other processes from holding an entry meanwhile. It raises BlockingIOError if one does already."""
    _lock_byte_of(entry, fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        yield
    finally:
        _lock_byte_of(entry, fcntl.LOCK_UN)


def _lock_byte_of(entry: Path, operation: int) -> None:
    """Each entry has one byte of one file, since a file for each would use up the descriptors of a large build."""
    with _if_locks_exist():
        fcntl.lockf(_holds_file(cache_root()), operation, 1, int(fingerprint(entry.parts[-2:])[:12], 16))


@cache
def _holds_file(root: Path) -> int:
    """Never closed, not even by exec, as that would release every lock on it."""
    (root / "locks").mkdir(parents=True, exist_ok=True)
    os.set_inheritable(descriptor := os.open(root / "locks" / "holds", os.O_RDWR | os.O_CREAT, 0o666), True)
    return descriptor
