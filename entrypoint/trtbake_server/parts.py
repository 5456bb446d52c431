"""Join engine files that were cut into parts to fit a registry's layers."""

import ctypes
import errno
import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    import xxhash

FORMAT_VERSION = 2
INDEX = "parts.json"
PLACE_VARIABLE = "TRTBAKE_JOIN_DIR"
# Small enough to stay in the processor's cache between reading, hashing and writing. Mapping the parts instead
# gains nothing where they are in the page cache, and is slower where they are not.
BLOCK = 512 << 10
MOST_THREADS = 16
CGROUP = Path("/sys/fs/cgroup")
PULL_AGAIN = "Remove the image from this host and pull it again."


class JoinError(Exception):
    """The engine can't be put together. The text ends with the fix."""


@dataclass(frozen=True)
class Part:
    """`size` bytes from `offset` of the file `path`, which is relative to the bundle.

    `digest` is that of the part's layer, which the runtime checks when it pulls. `checksum` is for damage since then.
    SHA-256 would take longer than the copying, at every start.
    """

    path: str
    size: int
    digest: str
    checksum: str
    offset: int = 0


def new_checksum() -> "xxhash.xxh3_128":
    # Not at the top: the start-up checks and `docker run IMAGE sh` must work with the standard library alone.
    import xxhash

    return xxhash.xxh3_128()


@dataclass
class Joined:
    folder: Path
    copies: list[BinaryIO] = field(default_factory=list)

    def release(self) -> None:
        """Free the joined copy, once the engine is loaded."""
        for copy in self.copies:
            # Closing is not enough, as a process that was forked since then holds the file open too.
            copy.truncate(0)
            copy.close()
        self.copies.clear()


def read_index(text: str | bytes) -> dict[str, list[Part]]:
    """The parts of each file that was split, by its path within the engine folder."""
    try:
        index = json.loads(text)
        if index["format"] > FORMAT_VERSION:
            raise JoinError(f"{INDEX} has format {index['format']}, which is too new. Use a newer trtbake.")
        return {name: [_part(entry) for entry in parts] for name, parts in index["files"].items()}
    except (ValueError, KeyError, TypeError) as error:
        raise JoinError(f"{INDEX} is damaged ({error}). {PULL_AGAIN}") from None


def _part(entry: dict[str, Any]) -> Part:
    # Format 1 has no checksum. Its images join with their own entrypoint, and `--engine-from` checks their layers.
    return Part(entry["path"], entry["size"], entry["digest"], entry.get("checksum", ""), entry["offset"])


def join(root: Path, scratch: Path) -> Joined:
    """The engine folder to serve. Its links lead to this process's open files, so it must stay alive."""
    if not (root / INDEX).exists():
        return Joined(root / "engine")
    files = read_index((root / INDEX).read_bytes())
    needed = sum(part.size for parts in files.values() for part in parts)
    place = _place_with_room(needed, scratch)
    joined = Joined(Path(tempfile.mkdtemp(prefix="engine-", dir=scratch)))
    try:
        _link_whole_files(root / "engine", joined.folder)
        jobs = []
        for name, parts in files.items():
            copy = _nameless_file(place)
            joined.copies.append(copy)
            (joined.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (joined.folder / name).symlink_to(f"/proc/{os.getpid()}/fd/{copy.fileno()}")
            position = 0
            for part in parts:
                jobs.append((part, copy.fileno(), position))
                position += part.size
            copy.truncate(position)
            if place:
                _reserve(copy, position)
        # The largest first, so that none of them is left to be copied alone.
        jobs.sort(key=lambda job: job[0].size, reverse=True)
        with ThreadPoolExecutor(min(MOST_THREADS, 2 * len(os.sched_getaffinity(0)))) as pool:
            list(pool.map(lambda job: _copy_checked(root, *job), jobs))
    except BaseException as error:
        joined.release()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM):
            raise _no_room(needed, f"{place or 'memory'} filled up meanwhile") from None
        raise
    return joined


def _link_whole_files(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=os.symlink, dirs_exist_ok=True)
    for folder in (target, *filter(Path.is_dir, target.rglob("*"))):
        folder.chmod(0o755)


def _nameless_file(place: Path | None) -> BinaryIO:
    """With no name, the copy goes away with the process, so a restarted container finds its room again."""
    if place is None:
        return os.fdopen(os.memfd_create("engine"), "r+b", buffering=0)
    try:
        return tempfile.TemporaryFile(dir=place, buffering=0)
    except OSError as error:
        raise JoinError(
            f"the engine can't be joined in {place}: {error.strerror}. "
            f"Mount a volume there that user {os.getuid()} can write to, or unset {PLACE_VARIABLE}."
        ) from None


def _reserve(copy: BinaryIO, size: int) -> None:
    """Writes to one file take turns, and each is shorter where the disk's blocks are already assigned.

    A file system that can't do this says so and loses nothing, whereas os.posix_fallocate would write to every block.
    """
    ctypes.CDLL(None).fallocate(copy.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(size))


def _copy_checked(root: Path, part: Part, target: int, position: int) -> None:
    checksum, block = new_checksum(), memoryview(bytearray(BLOCK))
    done = 0
    try:
        source = (root / part.path).open("rb", buffering=0)
    except OSError as error:
        raise JoinError(f"the engine part {part.path} can't be read: {error.strerror}. {PULL_AGAIN}") from None
    with source:
        source.seek(part.offset)
        os.posix_fadvise(source.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
        while count := source.readinto(block[: part.size - done]):
            checksum.update(block[:count])
            written = 0
            while written < count:
                written += os.pwrite(target, block[written:count], position + done + written)
            done += count
    if checksum.hexdigest() != part.checksum:
        raise JoinError(f"the engine part {part.path} is not what its layer {part.digest} held. {PULL_AGAIN}")


def _place_with_room(needed: int, scratch: Path) -> Path | None:
    """A folder, or None for memory."""
    if chosen := os.environ.get(PLACE_VARIABLE):
        if not Path(chosen).is_dir():
            raise JoinError(f"{PLACE_VARIABLE} names {chosen}, which is no folder. Mount a volume there, or unset it.")
        if (free := shutil.disk_usage(chosen).free) < needed:
            raise _no_room(needed, f"{chosen} has {_size(free)} free")
        return Path(chosen)
    if (free := shutil.disk_usage(scratch).free) >= needed:
        return scratch
    if (memory := free_memory()) >= needed:
        return None
    raise _no_room(needed, f"{scratch.parent} has {_size(free)} free and memory has {_size(memory)}")


def free_memory() -> int:
    """What the host has available, or less where the container has a limit."""
    rows = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    free = next(int(row[1]) << 10 for row in rows if row[0] == "MemAvailable:")
    # Use includes the page cache, which gives way, so only a process's own pages count against the limit.
    for limit, statistics, own in (
        ("memory.max", "memory.stat", ("anon", "shmem")),
        ("memory/memory.limit_in_bytes", "memory/memory.stat", ("total_rss", "total_shmem")),
    ):
        try:
            used = dict(line.split() for line in (CGROUP / statistics).read_text().splitlines())
            free = min(free, int((CGROUP / limit).read_text()) - sum(int(used.get(name, 0)) for name in own))
        except (OSError, ValueError):
            continue
    return max(free, 0)


def _no_room(needed: int, found: str) -> JoinError:
    return JoinError(
        f"joining the engine's parts needs {_size(needed)}, but {found}. "
        f"Mount a volume of that size and name it in {PLACE_VARIABLE}, or raise the memory limit by as much."
    )


def _size(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
