"""Hashes of files. A large file is read again only once the file system says that something happened to it."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import xxhash

from trtbake import progress
from trtbake.cache.notes import forget_note, read_note, write_note

SHA256 = "sha256"
# The Hub names files outside Git LFS by their Git object id.
GIT_SHA1 = "git-sha1"
# For the cache's own files. It tells damage, not forgery, at the speed of the disk.
CHECKSUM = "xxh3"
# Less than this is hashed faster than it is looked up.
REMEMBER_FROM_BYTES = 1 << 20
PROGRESS_FROM_BYTES = {SHA256: 50_000_000, GIT_SHA1: 50_000_000, CHECKSUM: 1_000_000_000}


def _subject(path: Path, status: os.stat_result, algorithm: str) -> list[object]:
    """The cache's files have many names, and one note. Users' may be on mounts that make their inode numbers up."""
    name = None if algorithm == CHECKSUM else str(path.resolve())
    return [algorithm, name, status.st_ino, status.st_size, status.st_mtime_ns]


def remembered_digest(path: Path, algorithm: str = SHA256) -> str | None:
    if (status := path.stat()).st_size < REMEMBER_FROM_BYTES:
        return None
    # Any program can set a file's mtime back, and none its ctime.
    changed, digest = read_note(_subject(path, status, algorithm)) or (None, None)
    return digest if changed == status.st_ctime_ns else None


def forget_digest(path: Path) -> None:
    forget_note(_subject(path, path.stat(), SHA256))


def file_digest(path: Path, algorithm: str = SHA256, advance: progress.Advance = lambda count: None) -> str:
    """`ALGORITHM:HEX` for the file's content."""
    if digest := remembered_digest(path, algorithm):
        return digest
    with path.open("rb", buffering=0) as file:
        # Taken first, so that the note of a file that is written to meanwhile never fits it.
        status = os.fstat(file.fileno())
        hasher = _hasher(algorithm, status.st_size)
        while block := file.read(1 << 20):
            hasher.update(block)
            advance(len(block))
    digest = f"{algorithm}:{hasher.hexdigest()}"
    if status.st_size >= REMEMBER_FROM_BYTES:
        write_note(_subject(path, status, algorithm), [status.st_ctime_ns, digest])
    return digest


def _hasher(algorithm: str, size: int) -> "hashlib._Hash | xxhash.xxh3_128":
    if algorithm == CHECKSUM:
        return xxhash.xxh3_128()
    return hashlib.sha256() if algorithm == SHA256 else hashlib.sha1(b"blob %d\0" % size)


def file_digests(algorithms: Mapping[Path, str], title: str | None) -> dict[Path, str]:
    """The same for many files, with progress if there is a title and much to read."""
    unread = [path for path, algorithm in algorithms.items() if not remembered_digest(path, algorithm)]
    total = sum(path.stat().st_size for path in unread)
    quiet = not title or all(total < PROGRESS_FROM_BYTES[algorithm] for algorithm in algorithms.values())
    with progress.transfer(title or "", total, quiet=quiet) as advance:
        return {path: file_digest(path, algorithm, advance) for path, algorithm in algorithms.items()}


@contextmanager
def keeping_checksum(path: Path) -> Iterator[None]:
    """Around giving the file a name or taking one away, which moves its ctime and would have it read again."""
    if not (checksum := remembered_digest(path, CHECKSUM)):
        yield
        return
    with path.open("rb") as file:
        subject = _subject(path, os.fstat(file.fileno()), CHECKSUM)
        yield
        write_note(subject, [os.fstat(file.fileno()).st_ctime_ns, checksum])
