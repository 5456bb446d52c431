"""The far side's copies of local files. Each is kept under its digest, so only new content is sent."""

import shutil
import signal
from collections.abc import Mapping
from pathlib import Path

from trtbake.cache import file_digest
from trtbake.errors import TrtbakeError
from trtbake.files import alone_in, cache_root, size_text
from trtbake.ship.remote.arrival import kept
from trtbake.ship.remote.wire import BLOCK_BYTES, SILENT_SECONDS, Wire


def copy_of(digest: str) -> Path:
    return kept("files", digest.partition(":")[2]) / "content"


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _is_whole(digest: str) -> bool:
    return (path := copy_of(digest)).exists() and file_digest(path) == digest


def fetch(files: Mapping[str, tuple[str, int]], wire: Wire) -> None:
    """A copy that broke off goes on where it ended."""
    names = {digest: name for name, (digest, _) in files.items()}
    sizes = {digest: files[name][1] for digest, name in names.items() if not _is_whole(digest)}
    if not sizes:
        return
    lacking = sum(size - _size(copy_of(digest).with_name("part")) for digest, size in sizes.items())
    if (free := shutil.disk_usage(cache_root()).free) < lacking:
        raise TrtbakeError(
            f"{cache_root()} has {size_text(free)} free, and the local files need {size_text(lacking)}",
            f"Free some space there. Earlier copies are in {cache_root() / 'remote' / 'files'}.",
        )
    wire.send(lacking=lacking, count=len(sizes))
    for digest, size in sizes.items():
        with alone_in((path := copy_of(digest)).parent):
            if _is_whole(digest):
                continue
            _receive(part := path.with_name("part"), names[digest], size, wire)
            part.replace(path)
            if not _is_whole(digest):
                path.unlink()
                raise TrtbakeError(
                    f"the copy of {names[digest]} differs from the file as it was hashed",
                    "Wait until nothing writes to it, and run this again.",
                )
    wire.send(copied=True)


def _receive(part: Path, name: str, size: int, wire: Wire) -> None:
    with part.open("ab") as file:
        wire.send(name=name, start=file.tell())
        while (left := size - file.tell()) > 0:
            # It ends this process, whose lock would otherwise keep the next connection waiting.
            signal.alarm(SILENT_SECONDS)
            file.write(wire.read(min(left, BLOCK_BYTES // 16)))
    signal.alarm(0)
