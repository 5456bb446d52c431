"""Fill the engine cache from a finished image, so that nothing is compiled twice."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from trtbake import progress
from trtbake.bake.bundle import restore_entry
from trtbake.cache import get_or_make, scratch_folder
from trtbake.errors import Refused, TrtbakeError, disk_full
from trtbake.files import make_world_readable, size_text
from trtbake.image.pack.unpack import Places, extract
from trtbake.image.record import MANIFEST_PATH, ImageRecord
from trtbake.oci import transfer
from trtbake.oci.formats import Descriptor
from trtbake.oci.image import Image
from trtbake.plan.parts import COMPILED, ENGINE, ENTRY_PARTS, PIECES
from trtbake_server import parts
from trtbake_server.manifest import ROOT


def import_engine(record: ImageRecord) -> Path:
    image = record.stored
    assert image, "only an image in a registry or a folder has layers to read"
    layers = image.layers_that_wrote(*(f"{ROOT}/{part}" for part in (*ENTRY_PARTS, COMPILED, PIECES)))
    total = sum(layer.size for layer in layers)

    def make(folder: Path) -> None:
        if (free := shutil.disk_usage(folder).free) < total:
            raise disk_full(f"{folder} has {size_text(free)} free, and the engine needs {size_text(total)}")
        places = _places(pieces_in(index_of(image))) if record.join_bytes else {}
        with progress.transfer(f"Fetching the engine of {record.reference}", total) as advance:
            unpack_entry(record, layers, folder, places, advance)

    return get_or_make("engines", record.manifest.engine_key, make)


def unpack_entry(
    record: ImageRecord, layers: Sequence[Descriptor], folder: Path, places: Places, advance: progress.Advance
) -> None:
    """As much of the engine's cache entry as these layers hold."""
    image = record.stored
    assert image
    transfer.in_parallel(lambda layer: extract(image, layer, folder, places, advance), layers)
    if not (folder / COMPILED / "entry.json").exists():
        raise Refused(f"{record.reference} does not say how its engine was made", "Name an image that `build` made.")
    shutil.rmtree(folder / PIECES, ignore_errors=True)
    restore_entry(folder)
    make_world_readable(folder)


def index_of(image: Image) -> bytes:
    """The parts.json of an image whose engine is split."""
    with scratch_folder() as folder:
        for layer in image.layers_that_wrote(MANIFEST_PATH):
            extract(image, layer, Path(folder), {}, lambda count: None)
        return Path(folder, parts.INDEX).read_bytes()


def pieces_in(index: bytes) -> dict[str, list[parts.Part]]:
    try:
        return parts.read_index(index)
    except parts.JoinError as error:
        raise TrtbakeError(str(error), "Name another image.") from None


def _places(files: Mapping[str, Sequence[parts.Part]]) -> Places:
    return {
        piece.path: (f"{ENGINE}/{name}", sum(earlier.size for earlier in pieces[:number]))
        for name, pieces in files.items()
        for number, piece in enumerate(pieces)
    }
