"""Decide which files of a bundle go into which layer, and where a file is cut."""

import os
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from trtbake.plan.parts import (
    ENGINE,
    OWN_LAYER_BYTES,
    PIECES,
    layers_for_each_file,
    piece_sizes,
    room_in,
    runs,
    whole_file_layers,
)
from trtbake_server.manifest import ROOT

END_OF_ARCHIVE = 2 * tarfile.BLOCKSIZE


@dataclass(frozen=True)
class Member:
    """A tar entry. Its bytes are `size` from `offset` of the file `source`, or `source` itself. None is a folder."""

    path: PurePosixPath
    source: Path | bytes | None = None
    size: int = 0
    mode: int = 0o755
    offset: int = 0

    @cached_property
    def header(self) -> bytes:
        """With no time and no owner, so that the same files give the same bytes on any machine."""
        entry = tarfile.TarInfo(str(self.path).lstrip("/"))
        entry.type = tarfile.DIRTYPE if self.source is None else tarfile.REGTYPE
        entry.size, entry.mode = self.size, self.mode
        return entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")

    @property
    def padding(self) -> int:
        return -self.size % tarfile.BLOCKSIZE

    @property
    def archived_size(self) -> int:
        return len(self.header) + self.size + self.padding


@dataclass(frozen=True)
class Contents:
    """What one layer holds."""

    part: str
    members: tuple[Member, ...]
    # For a piece: the path of its file within the engine folder.
    piece_of: str | None = None

    @cached_property
    def size(self) -> int:
        return sum(member.archived_size for member in self.members) + END_OF_ARCHIVE


def contents_of(part: str, members: Iterable[Member], piece_of: str | None = None) -> Contents:
    """The members after their folders, since runtimes differ in the mode that they give an unnamed one."""
    listed: dict[PurePosixPath, Member] = {}
    for member in members:
        if member.path.parent not in listed:
            for folder in reversed(member.path.parents[:-1]):
                listed.setdefault(folder, Member(folder))
        listed.setdefault(member.path, member)
    return Contents(part, tuple(listed.values()), piece_of)


def lay_out(bundle: Path, part: str, limit: int, base_layers: int) -> list[Contents]:
    """The layers of one part of the bundle."""
    members, room = list(_walk(bundle / part, PurePosixPath(ROOT, part))), room_in(limit)
    large = [member for member in members if part == ENGINE and member.size > min(room, OWN_LAYER_BYTES)]
    whole = [member for member in large if member.size <= room]
    small = [member for member in members if member not in large]
    most_pieces = layers_for_each_file(len(large) or 1, base_layers)
    pieces = [layer for member in large if member.size > room for layer in _pieces(member, limit, most_pieces)]
    # The ranks take turns, so that the layers grow from the first to the last, and are unpacked as they arrive.
    pieces.sort(key=lambda layer: layer.members[-1].offset)
    shared = whole_file_layers([member.archived_size for member in whole], limit, base_layers)
    return [
        *pieces,
        *(contents_of(part, whole[run.start : run.stop]) for run in shared),
        *(contents_of(part, small[run.start : run.stop]) for run in runs([one.archived_size for one in small], room)),
    ]


def _pieces(member: Member, limit: int, most_pieces: int) -> Iterator[Contents]:
    name, offset = member.path.relative_to(PurePosixPath(ROOT, ENGINE)), 0
    for number, size in enumerate(piece_sizes(member.size, limit, most_pieces)):
        piece = replace(member, path=PurePosixPath(ROOT, PIECES, f"{name}.{number:03}"), size=size, offset=offset)
        yield contents_of(PIECES, [piece], str(name))
        offset += size


def _walk(source: Path, path: PurePosixPath) -> Iterator[Member]:
    if not source.is_dir():
        status = source.stat()
        yield Member(path, source, status.st_size, 0o755 if status.st_mode & 0o100 else 0o644)
        return
    yield Member(path)
    for name in sorted(entry.name for entry in os.scandir(source)):
        yield from _walk(source / name, path / name)
