"""List the cache and delete from it, whatever state its entries are in and whoever is changing them."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from trtbake.cache.entries import discard, entry_damage, entry_path, lock_for
from trtbake.cache.links import remove_tree
from trtbake.cache.notes import notes_folder
from trtbake.files import cache_root, unheld

SEALED_KINDS = ("engines", "bundles", "libraries", "bases", "probes")
# What a killed process left behind, unless a running one has it.
LEFTOVERS = ("drafts", "tmp")
# Only these folders and the notes' are ever deleted from, so a cache that shares its root with other data is safe.
KINDS = (*SEALED_KINDS, "work", "environments", "logs", *LEFTOVERS)


@dataclass(frozen=True)
class Item:
    kind: str
    key: str
    description: str
    size: int
    idle_days: float

    @property
    def short_key(self) -> str:
        """A log's is a time, which tells nothing when it is cut."""
        return self.key if self.kind == "logs" else self.key[:12]


def items() -> Iterator[Item]:
    """Every entry. Bundles link to engines and libraries, so a shared file counts only the first time."""
    counted: set[int] = set()
    for kind in KINDS:
        for path in sorted((cache_root() / kind).glob("*")):
            sizes = {status.st_ino: status.st_size for status in _file_statuses(path)}
            size = sum(size for inode, size in sizes.items() if inode not in counted)
            counted.update(sizes)
            with suppress(FileNotFoundError):
                yield Item(kind, path.name, _describe(kind, path), size, _idle_days(path))


def _file_statuses(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                yield Path(parent, name).lstat()


def _idle_days(path: Path) -> float:
    return max(time.time() - path.lstat().st_mtime, 0) / 86400


def _describe(kind: str, path: Path) -> str:
    with suppress(OSError):
        if kind in SEALED_KINDS and (reason := entry_damage(kind, path.name, at_a_glance=True)):
            return f"damaged: {reason}"
    for name in ("entry.json", "manifest.json", "job.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads((path / name).read_bytes())["name"])
    return ""


def remove(item: Item) -> bool:
    """Delete an entry, unless a running process is making or using it."""
    kind, key, path = item.kind, item.key, entry_path(item.kind, item.key)
    # A process is not held back by what it holds itself.
    if Path(sys.prefix).resolve() == path:
        return False
    if kind == "drafts":
        kind, _, key = key.partition("-")
    kind = "engines" if kind == "work" else kind
    making = lock_for(kind, key) if kind in SEALED_KINDS else None
    try:
        with making.acquire(blocking=False) if making else nullcontext(), unheld(path):
            if item.kind in SEALED_KINDS:
                discard(kind, key)
            else:
                remove_tree(path)
    except (Timeout, BlockingIOError, FileNotFoundError):
        return False
    return not os.path.lexists(path)


def remove_notes(idle_days: float) -> None:
    """They are too small to list. None is deleted while a running process has used any."""
    with suppress(BlockingIOError), unheld(notes_folder()):
        for note in notes_folder().glob("*"):
            if _idle_days(note) >= idle_days:
                remove_tree(note)
