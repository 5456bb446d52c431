"""Write the bundle's files out of an image's layers."""

import gzip
import io
import os
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from trtbake import progress
from trtbake.errors import TrtbakeError
from trtbake.oci import formats
from trtbake.oci.formats import Descriptor
from trtbake.oci.image import Image
from trtbake_server.manifest import ROOT

# For each piece's path in the bundle: the file that it belongs to, and where in it.
Places = Mapping[str, tuple[str, int]]


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], advance: progress.Advance) -> None:
        self.chunks, self.advance, self.rest = filter(None, chunks), advance, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.rest = self.rest or memoryview(next(self.chunks, b""))
        count = min(len(buffer), len(self.rest))
        buffer[:count], self.rest = self.rest[:count], self.rest[count:]
        self.advance(count)
        return count


def _decompressed(stream: Any, media_type: str) -> Any:
    if media_type.endswith("zstd"):
        import zstandard

        return zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True, closefd=False)
    return gzip.GzipFile(fileobj=stream) if media_type.endswith("gzip") else stream


def extract(image: Image, layer: Descriptor, folder: Path, places: Places, advance: progress.Advance) -> None:
    chunks = image.store.blob(layer)
    stream = _decompressed(io.BufferedReader(_Reader(chunks, advance)), layer.media_type)
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=formats.BLOCK) as archive:
            for member in archive:
                _extract_member(archive, member, folder, places)
    except Exception as error:
        if isinstance(error, TrtbakeError) or (isinstance(error, OSError) and error.errno):
            raise
        _read_to_the_end(chunks)
        raise TrtbakeError(f"the layer {layer.digest} can't be unpacked: {error}", "Name another image.") from error
    _read_to_the_end(chunks)


def _read_to_the_end(chunks: Iterator[bytes]) -> None:
    """That is where the digest is checked."""
    for _ in chunks:
        pass


def _extract_member(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path, places: Places) -> None:
    path = PurePosixPath("/", member.name)
    if not path.is_relative_to(ROOT):
        return
    name = str(path.relative_to(ROOT))
    name, position = places.get(name, (name, 0))
    if ".." in PurePosixPath(name).parts or not (member.isdir() or member.isfile()):
        raise ValueError(f"{member.name} is no plain file of the bundle")
    target = folder / name
    (target if member.isdir() else target.parent).mkdir(parents=True, exist_ok=True)
    if source := archive.extractfile(member):
        # Not truncated, as other pieces of the same file are written at the same time.
        with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT, 0o644 | member.mode & 0o111), "wb") as file:
            file.seek(position)
            shutil.copyfileobj(source, file, formats.BLOCK)
