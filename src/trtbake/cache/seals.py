"""A seal lists the files of a finished folder, with their sizes and checksums. It holds on any machine."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from trtbake.cache.digests import CHECKSUM, file_digests
from trtbake.cache.links import remove_tree
from trtbake.cache.notes import read_checked, write_checked
from trtbake.progress import warn

# Its name within an entry. The number is the version of its format.
SEAL = ".seal-1.json"


class Sealed(NamedTuple):
    mode: int
    size: int
    # A file's checksum, or where a symbolic link points.
    content: str


def _names(folder: Path) -> Iterator[str]:
    """Folders come before what they hold."""
    for entry in list(os.scandir(folder)):
        if SEAL not in entry.name:
            yield entry.name
            if entry.is_dir(follow_symlinks=False):
                yield from (f"{entry.name}/{name}" for name in _names(folder / entry.name))


def _survey(folder: Path, names: Iterable[str]) -> dict[str, Sealed]:
    paths = {name: folder / name for name in names}
    statuses = {path: path.lstat() for path in paths.values()}
    files = [path for path, status in statuses.items() if stat.S_ISREG(status.st_mode)]
    contents = file_digests(dict.fromkeys(files, CHECKSUM), "Checking the files in the cache")
    contents |= {path: str(path.readlink()) for path, status in statuses.items() if stat.S_ISLNK(status.st_mode)}
    return {
        name: Sealed(statuses[path].st_mode, statuses[path].st_size, contents.get(path, ""))
        for name, path in paths.items()
    }


def seal(folder: Path, file: Path) -> None:
    write_checked(file, _survey(folder, _names(folder)))


def _read(file: Path) -> dict[str, Sealed] | None:
    stored = read_checked(file)
    return None if stored is None else {name: Sealed(*values) for name, values in stored.items()}


def _outward_damage(folder: Path, sealed: Mapping[str, Sealed]) -> str | None:
    for name, expected in sealed.items():
        try:
            found = (folder / name).lstat()
        except FileNotFoundError:
            if stat.S_ISDIR(expected.mode):
                continue
            return f"{name} is missing"
        if stat.S_IFMT(found.st_mode) != stat.S_IFMT(expected.mode):
            return f"{name} has been replaced"
        if stat.S_ISREG(found.st_mode) and found.st_size != expected.size:
            return f"{name} has {found.st_size:,} bytes instead of {expected.size:,}"
    return None


def _tidy(folder: Path, sealed: Mapping[str, Sealed]) -> None:
    """Copies lose modes and empty folders, and file managers leave files behind. That must not cost an engine."""
    for name, expected in sealed.items():
        path = folder / name
        if stat.S_ISDIR(expected.mode):
            path.mkdir(exist_ok=True)
        if path.lstat().st_mode != expected.mode:
            path.chmod(stat.S_IMODE(expected.mode))
    # A Python environment may keep the byte code that it gathers. Anywhere else that would end up in an image.
    spared = (SEAL, "__pycache__") if "pyvenv.cfg" in sealed else (SEAL,)
    for parent in ("", *(f"{name}/" for name, expected in sealed.items() if stat.S_ISDIR(expected.mode))):
        for child in (folder / parent).iterdir():
            if parent + child.name not in sealed and not any(word in child.name for word in spared):
                remove_tree(child)


def damage(folder: Path, file: Path, *, at_a_glance: bool = False) -> str | None:
    """How a folder differs from its seal, if it does. A glance reads no content and changes nothing."""
    if (sealed := _read(file)) is None:
        return f"{file.name} does not list its files"
    if (outward := _outward_damage(folder, sealed)) or at_a_glance:
        return outward
    _tidy(folder, sealed)
    found = _survey(folder, sealed)
    return next((f"{name} has changed" for name in sealed if found[name].content != sealed[name].content), None)


def is_finished(output: Path, mark: Path) -> bool:
    """Whether a step of a compilation sealed its output as `mark`, and the output is still whole."""
    if not mark.exists():
        return False
    if reason := damage(output, mark) if output.is_dir() else "it is missing":
        warn(f"the output of the finished {mark.stem} step is damaged ({reason}), so it is made again")
        remove_tree(mark)
    return not reason
