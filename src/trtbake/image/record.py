"""An image's own record, read from its labels."""

import io
import json
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trtbake.errors import Refused
from trtbake.image.description import JOIN_LABEL, LABEL, MANIFEST_LABEL, VERSION_LABEL
from trtbake.oci.docker import Docker
from trtbake.oci.image import Image, read_image
from trtbake.oci.location import Location
from trtbake_server.manifest import ROOT, Manifest, from_data

MANIFEST_PATH = f"{ROOT}/manifest.json"
LARGEST_MANIFEST_LAYER = 1 << 20


@dataclass(frozen=True)
class ImageRecord:
    # repository:tag
    reference: str
    # None for a local image that was never pushed.
    digest: str | None
    manifest: Manifest
    image_bytes: int
    # The room that joining a split engine takes at start.
    join_bytes: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    # None for an image in Docker's store.
    stored: Image | None = field(default=None, compare=False, repr=False)


def stored_record(location: Location) -> ImageRecord:
    image = read_image(location)
    labels = _ours(image.labels, location)
    text: str | bytes | None = labels.get(MANIFEST_LABEL)
    # A Dockerfile that is built in one go can't put the manifest in a label. Its layer is a few hundred bytes.
    for layer in [] if text else image.layers_that_wrote(MANIFEST_PATH)[-1:]:
        text = _manifest_in(image.store.read(layer)) if layer.size <= LARGEST_MANIFEST_LAYER else None
    tag = location.tag or (labels.get(VERSION_LABEL) if location.digest else None) or "latest"
    size = sum(layer.size for layer in image.layers)
    manifest, joined = _parse(text, location), int(labels.get(JOIN_LABEL, 0))
    return ImageRecord(location.store.address(tag), image.digest, manifest, size, joined, labels, image)


def local_record(reference: str, docker: Docker) -> ImageRecord | None:
    if not docker.image_id(reference):
        return None
    (details,) = json.loads(docker.query("image", "inspect", reference))
    labels = _ours(details["Config"].get("Labels") or {}, reference)
    text = labels.get(MANIFEST_LABEL) or _copied_out(reference, docker)
    name, _, digest = reference.partition("@")
    tagged = name if ":" in name.rpartition("/")[2] else f"{name}:latest"
    joined = int(labels.get(JOIN_LABEL, 0))
    return ImageRecord(tagged, digest or None, _parse(text, reference), details["Size"], joined, labels)


def _ours(labels: Mapping[str, str], image: object) -> Mapping[str, str]:
    if f"{LABEL}.toolchain" not in labels:
        raise Refused(f"{image} was not built by trtbake: it lacks the labels", "Name an image that `build` printed.")
    return labels


def _copied_out(reference: str, docker: Docker) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        docker.copy_out(reference, MANIFEST_PATH, file := Path(folder, "manifest.json"))
        return file.read_bytes()


def _manifest_in(content: bytes) -> bytes | None:
    try:
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            files = (archive.extractfile(member) for member in archive if member.name.endswith("manifest.json"))
            return next((file.read() for file in files if file), None)
    except tarfile.TarError:
        return None


def _parse(text: str | bytes | None, image: object) -> Manifest:
    try:
        return from_data(json.loads(text or ""))
    except (ValueError, KeyError, TypeError) as error:
        fix = "Upgrade trtbake, or build the image again."
        raise Refused(f"the record of {image} can't be read: {error}", fix) from None
