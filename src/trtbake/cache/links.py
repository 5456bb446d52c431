"""Share the cache's files by hard links, and take such links away, without having the files hashed again."""

import os
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path

from trtbake.cache.digests import keeping_checksum
from trtbake.files import link_or_copy


def link_file(source: str | Path, target: str | Path) -> None:
    with keeping_checksum(Path(source)):
        link_or_copy(source, target)


def link_tree(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=link_file, dirs_exist_ok=True)


def remove_tree(path: Path) -> None:
    """Delete all that can be deleted of a folder, or a file. Symbolic links are never followed."""
    if path.is_symlink() or not path.is_dir():
        _unlink(path)
        return
    for parent, _, names in os.walk(path):
        for name in names:
            _unlink(Path(parent, name))
    shutil.rmtree(path, ignore_errors=True)


def _unlink(file: Path) -> None:
    with suppress(OSError), keeping_checksum(file) if file.lstat().st_nlink > 1 else nullcontext():
        file.unlink()
