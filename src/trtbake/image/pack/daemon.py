"""Streams between the packer and Docker's store, with no archive on disk."""

import json
import posixpath
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from trtbake import progress
from trtbake.cache import get_or_make
from trtbake.errors import TrtbakeError, disk_full
from trtbake.files import fingerprint
from trtbake.image.pack.layout import END_OF_ARCHIVE, Member
from trtbake.image.pack.packer import Packer
from trtbake.oci import formats
from trtbake.oci.base import Base
from trtbake.oci.docker import Docker
from trtbake.oci.folder import LAYOUT, Folder
from trtbake.oci.formats import Descriptor, OciManifest
from trtbake.oci.image import Image, read_image
from trtbake.oci.location import Location
from trtbake.oci.reference import Reference
from trtbake.oci.store import Content

EXPORT_FORMAT = 1
COMPRESSION_MARKS = {b"\x1f\x8b": "+gzip", b"\x28\xb5\x2f\xfd": "+zstd"}


def load_packed(packer: Packer, base: Base, reference: str, docker: Docker) -> None:
    manifest = packer.manifest
    # Docker asks for no layer that it has, and NVIDIA's base would otherwise be downloaded a second time.
    contents = {} if not docker.podman and docker.image_id(base.reference) else _readers(packer.base)
    contents |= {layer.descriptor.digest: layer.content for layer in packer.layers}
    contents[manifest.blobs[0].digest] = lambda: [packer.config]
    _load(manifest, contents, reference, docker)


def load_stored(image: Image, reference: str, docker: Docker) -> None:
    _load(image.manifest, _readers(image), reference, docker)


def _readers(image: Image) -> dict[str, Content]:
    return {blob.digest: partial(image.store.blob, blob) for blob in image.manifest.blobs}


def _load(manifest: OciManifest, contents: Mapping[str, Content], reference: str, docker: Docker) -> None:
    total = sum(blob.size for blob in manifest.blobs if blob.digest in contents)
    with tempfile.TemporaryFile() as log, progress.transfer(f"Loading {reference}", total) as advance:
        process = subprocess.Popen([*docker.command, "load", "-q"], stdin=subprocess.PIPE, stdout=log, stderr=log)
        assert process.stdin
        try:
            with suppress(BrokenPipeError), process.stdin:
                for chunk in _archive(manifest, contents, reference, as_oci=not docker.podman):
                    process.stdin.write(chunk)
                    advance(len(chunk))
        finally:
            process.wait()
        log.seek(0)
        output = log.read().decode(errors="replace").strip()
    if "no space left" in output.lower():
        raise disk_full("Docker's own storage; `docker system prune` frees some")
    # The containerd store reports a layer that it could not unpack, and exits 0.
    if process.returncode or "Error unpacking" in output:
        raise TrtbakeError(f"Docker could not load the image: {output}", "Layers with zstd need Docker 23 or later.")


def _archive(
    manifest: OciManifest, contents: Mapping[str, Content], reference: str, *, as_oci: bool
) -> Iterator[bytes]:
    """The classic store reads manifest.json, and the containerd store the OCI layout.

    Podman would prefer the layout, and then pass over the health check.
    """

    def path(digest: str) -> str:
        return f"blobs/{digest.replace(':', '/')}"

    def entry(name: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
        member = Member(PurePosixPath(name), b"", size, 0o644)
        yield member.header
        yield from chunks
        yield bytes(member.padding)

    parsed, (config, *layers) = Reference.parse(reference), manifest.blobs
    names = {"io.containerd.image.name": str(parsed), formats.TAG_ANNOTATION: parsed.tag}
    classic = {"Config": path(config.digest), "RepoTags": [reference], "Layers": [path(b.digest) for b in layers]}
    for blob in {blob.digest: blob for blob in manifest.blobs if blob.digest in contents}.values():
        yield from entry(path(blob.digest), blob.size, contents[blob.digest]())
    index = OciManifest.of(formats.INDEX, manifests=[manifest.descriptor.as_json() | {"annotations": names}])
    layout = {path(manifest.digest): manifest.content, "oci-layout": LAYOUT, "index.json": index.content}
    # The lists come last, so that a stream that breaks off tags nothing.
    for name, content in ((layout if as_oci else {}) | {"manifest.json": formats.encode([classic])}).items():
        yield from entry(name, len(content), [content])
    yield bytes(END_OF_ARCHIVE)


def exported(name: str, image_id: str, docker: Docker) -> Image:
    """A base that only Docker's store has, as a cached OCI folder."""

    def make(path: Path) -> None:
        (folder := Folder(path)).check_writable()
        command = [*docker.command, "save", name]
        with progress.step(f"Exporting {name}"), subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            try:
                files = _store_files(process.stdout, folder)
            except tarfile.TarError:
                files = {}
            process.stdout.read()
        if process.returncode or "manifest.json" not in files or docker.image_id(name) != image_id:
            raise TrtbakeError(f"Docker could not export {name}", "Push it to a registry, and name it as `base_image`.")
        listed = json.loads(folder.read(files["manifest.json"]))[0]
        config = files[listed["Config"]].as_json() | {"mediaType": formats.CONFIG}
        layers = [files[layer].as_json() for layer in listed["Layers"]]
        folder.put_manifest(OciManifest.of(formats.MANIFEST, config=config, layers=layers), "base")
        (path / "job.json").write_text(json.dumps({"name": name}))

    return read_image(Location(Folder(get_or_make("bases", fingerprint([EXPORT_FORMAT, image_id]), make)), "base"))


def _store_files(stream: IO[bytes], folder: Folder) -> dict[str, Descriptor]:
    files, links = {}, {}
    with tarfile.open(fileobj=stream, mode="r|", bufsize=formats.BLOCK) as archive:
        for member in archive:
            if member.issym():
                links[member.name] = posixpath.normpath(posixpath.join(member.name, "..", member.linkname))
            elif member.isfile() and (file := archive.extractfile(member)):
                start = file.peek(4)  # type: ignore[attr-defined]
                suffix = next((kind for mark, kind in COMPRESSION_MARKS.items() if start.startswith(mark)), "")
                hashed = folder.add(iter(partial(file.read, formats.BLOCK), b""))
                files[member.name] = Descriptor(formats.LAYER + suffix, hashed.digest, hashed.size)
    return files | {name: files[target] for name, target in links.items() if target in files}
