"""Fill the engine cache from a finished image, so that nothing is compiled twice."""

import gzip
import io
import os
import shutil
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from trtbake import progress
from trtbake.bake.bundle import restore_entry
from trtbake.cache import get_or_make
from trtbake.errors import Refused, TrtbakeError, disk_full
from trtbake.files import make_world_readable, size_text
from trtbake.image.record import ImageRecord, stored_record
from trtbake.oci import formats, transfer
from trtbake.oci.formats import Descriptor
from trtbake.oci.image import Image
from trtbake.oci.location import Location
from trtbake.plan.parts import COMPILED, ENGINE, ENTRY_PARTS, PIECES
from trtbake.plan.plan import Plan
from trtbake_server import parts
from trtbake_server.manifest import ROOT, Manifest

# For each piece's path in the bundle: the file that it belongs to, and where in it.
Places = Mapping[str, tuple[str, int]]


def image_with_engine(images: Sequence[str], plan: Plan) -> ImageRecord:
    records = [stored_record(Location.parse(image)) for image in images]
    if found := next((record for record in records if record.manifest.engine_key == plan.engine_key), None):
        return found
    theirs = "; ".join(f"{record.reference} has {_summary(record.manifest)}" for record in records)
    raise Refused(
        f"{plan.target.recipe.name} needs the engine {plan.engine_key[:12]} for {plan.target.gpu.name}, but {theirs}",
        "The base, the model's files, the GPU and the settings that reach the compiler must all be the same. "
        "Use the models.lock of that image, or leave out --engine-from to compile.",
    )


def _summary(made: Manifest) -> str:
    gpu, precision = made.gpu.name if made.gpu else "cpu", made.quantization or made.dtype
    limits = f"max_batch_size {made.max_batch_size}, max_seq_len {made.max_seq_len}"
    return f"{made.engine_key[:12]} ({made.model.source}, {made.release}, {gpu}, {precision}, {limits})"


def import_engine(record: ImageRecord) -> Path:
    image = record.stored
    assert image, "only an image in a registry or a folder has layers to read"
    layers = image.layers_that_wrote(*(f"{ROOT}/{part}" for part in (*ENTRY_PARTS, COMPILED, PIECES)))
    total = sum(layer.size for layer in layers)

    def make(folder: Path) -> None:
        if (free := shutil.disk_usage(folder).free) < total:
            raise disk_full(f"{folder} has {size_text(free)} free, and the engine needs {size_text(total)}")
        places = _places(image, folder) if record.join_bytes else {}
        with progress.transfer(f"Fetching the engine of {record.reference}", total) as advance:
            transfer.in_parallel(lambda layer: _extract(image, layer, folder, places, advance), layers)
        if not (folder / COMPILED / "entry.json").exists():
            raise Refused(
                f"{record.reference} does not say how its engine was made", "Name an image that `build` made."
            )
        shutil.rmtree(folder / PIECES, ignore_errors=True)
        restore_entry(folder)
        make_world_readable(folder)

    return get_or_make("engines", record.manifest.engine_key, make)


def _places(image: Image, folder: Path) -> Places:
    for layer in image.layers_that_wrote(f"{ROOT}/manifest.json"):
        _extract(image, layer, folder, {}, lambda count: None)
    try:
        files = parts.read_index((folder / parts.INDEX).read_bytes())
    except parts.JoinError as error:
        raise TrtbakeError(str(error), "Name another image.") from None
    for name in (parts.INDEX, "manifest.json"):
        (folder / name).unlink()
    return {
        piece.path: (f"{ENGINE}/{name}", sum(earlier.size for earlier in pieces[:number]))
        for name, pieces in files.items()
        for number, piece in enumerate(pieces)
    }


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


def _extract(image: Image, layer: Descriptor, folder: Path, places: Places, advance: progress.Advance) -> None:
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
