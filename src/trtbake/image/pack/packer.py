"""An image made of a base and a bundle, which exists only as streams until it is sent somewhere."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from trtbake import progress
from trtbake.cache import link_file, link_tree, remove_tree
from trtbake.errors import Refused
from trtbake.files import json_text, make_world_readable, size_text
from trtbake.image.description import JOIN_LABEL
from trtbake.image.pack import layout
from trtbake.image.pack.config import image_config
from trtbake.image.pack.kept import Kept
from trtbake.image.pack.layer import Layer
from trtbake.oci import formats, transfer
from trtbake.oci.folder import Folder
from trtbake.oci.formats import Descriptor, OciManifest
from trtbake.oci.image import Image
from trtbake.oci.limits import MOST_LAYERS
from trtbake.oci.options import USUAL_PARALLEL, Compression
from trtbake.oci.store import Store
from trtbake.plan.parts import ENGINE, PARTS, PIECES, is_adapter_part, parts_with
from trtbake_server import parts
from trtbake_server.manifest import ADAPTERS, ROOT

# The same bytes under the names that an OCI manifest must give them.
OCI_LAYER_TYPES = {
    "application/vnd.docker.image.rootfs.diff.tar": formats.LAYER,
    "application/vnd.docker.image.rootfs.diff.tar.gzip": f"{formats.LAYER}+gzip",
    "application/vnd.docker.image.rootfs.diff.tar.zstd": f"{formats.LAYER}+zstd",
}


class Packer:
    def __init__(
        self,
        bundle: Path,
        base: Image,
        labels: Mapping[str, str],
        *,
        limit: int,
        compression: Compression = Compression.NONE,
        parallel: int = USUAL_PARALLEL,
        kept: Kept | None = None,
    ) -> None:
        """The parts that `kept` holds are not read from the bundle. Such an image can only be sent."""
        self.bundle, self.base, self.compression, self.parallel = bundle, base, compression, parallel
        self.kept = kept = kept or Kept()
        in_bundle = (str(path.relative_to(bundle)) for path in bundle.glob(f"{ADAPTERS}/*"))
        self._parts = parts_with([*in_bundle, *(layer.part for layer in kept.layers if is_adapter_part(layer.part))])
        own = [part for part in self._parts[:-1] if not kept.holds(part)]
        laid_out = [contents for part in own for contents in layout.lay_out(bundle, part, limit, len(base.layers))]
        if (count := len(base.layers) + len(kept.layers) + len(laid_out) + 1) > MOST_LAYERS:
            raise Refused(
                f"the image would have {count} layers, {len(base.layers)} of them the base's, "
                f"and Docker runs {MOST_LAYERS}",
                "Raise `max_layer_size` to what the registry takes, or quantize the model.",
            )
        for contents in (contents for contents in laid_out if contents.size > limit):
            name = contents.members[-1].path
            progress.warn(f"{name} is over the layer limit of {size_text(limit)}, and only engine files can be split")
        # All but the last layer, which lists the pieces' digests and so must wait for them.
        self.independent = [Layer(contents, compression) for contents in laid_out]
        self.pieces = [layer for layer in self.independent if layer.contents.piece_of]
        joined = kept.join_bytes + sum(layer.contents.members[-1].size for layer in self.pieces)
        self.labels = {**labels, JOIN_LABEL: str(joined)}

    def hash_layers(self, layers: list[Layer] | None = None) -> None:
        transfer.in_parallel(lambda layer: layer.digests, self.independent if layers is None else layers, self.parallel)

    def _index(self, *, in_place: bool = False) -> bytes:
        """parts.json. `in_place` is for pieces that are links to their whole file."""
        self.hash_layers(self.pieces)
        files: dict[str, list[dict[str, Any]]] = {}
        for layer in self.pieces:
            piece = layer.contents.members[-1]
            part = parts.Part(
                path=str(piece.path.relative_to(ROOT)),
                size=piece.size,
                digest=layer.digests.diff_id,
                checksum=layer.checksum,
                offset=piece.offset if in_place else 0,
            )
            files.setdefault(str(layer.contents.piece_of), []).append(asdict(part))
        return json_text({"format": parts.FORMAT_VERSION, "files": files}).encode()

    @cached_property
    def layers(self) -> list[Layer]:
        index = self._index() if self.pieces else self.kept.index
        texts = {parts.INDEX: index} if index else {}
        texts[PARTS[-1]] = (self.bundle / PARTS[-1]).read_bytes()
        members = (layout.Member(PurePosixPath(ROOT, name), text, len(text), 0o644) for name, text in texts.items())
        return [*self.independent, Layer(layout.contents_of(PARTS[-1], members), self.compression)]

    @cached_property
    def _added(self) -> list[tuple[str, str, Descriptor]]:
        """The part, the diff id and the blob of each layer above the base."""
        self.hash_layers()
        kept = [(layer.part, layer.diff_id, layer.descriptor) for layer in self.kept.layers]
        own = [(layer.contents.part, layer.digests.diff_id, layer.descriptor) for layer in self.layers]
        return sorted([*kept, *own], key=lambda added: self._parts.index(ENGINE if added[0] == PIECES else added[0]))

    @cached_property
    def config(self) -> bytes:
        return formats.encode(image_config(self.base, self.labels, [(part, diff) for part, diff, _ in self._added]))

    @cached_property
    def manifest(self) -> OciManifest:
        config = Descriptor.of(formats.CONFIG, self.config)
        base = [replace(b, media_type=OCI_LAYER_TYPES.get(b.media_type, b.media_type)) for b in self.base.layers]
        layers = [layer.as_json() for layer in (*base, *(blob for _, _, blob in self._added))]
        # Registries show these on the image's page.
        shown = {name: value for name, value in self.labels.items() if name.startswith("org.opencontainers.")}
        return OciManifest.of(formats.MANIFEST, config=config.as_json(), layers=layers, annotations=shown)

    def send(self, target: Store) -> OciManifest:
        """Store the blobs and the manifest, which no tag names yet."""
        base = transfer.stored_blobs(self.base.store, self.base.layers)
        blobs: list[transfer.Blob] = [*base, *self.kept.layers, *self.independent]
        if isinstance(target, Folder):
            known = ((blob, blob.describe()) for blob in blobs)
            target.check_room(sum(blob.expected_size for blob, name in known if not (name and target.has_blob(name))))
        transfer.send(blobs, target, self.parallel)
        transfer.send(self.layers[-1:], target, quiet=True)
        target.write(formats.CONFIG, self.config)
        target.put_manifest(self.manifest)
        return self.manifest

    def stage(self, folder: Path) -> Path:
        """The bundle as the image holds it, made of links. Each piece is a link to its whole file."""
        if not self.pieces:
            return self.bundle
        link_tree(self.bundle, folder)
        for layer in self.pieces:
            piece = layer.contents.members[-1]
            assert isinstance(piece.source, Path)
            link_file(piece.source, folder / piece.path.relative_to(ROOT))
            remove_tree(folder / ENGINE / str(layer.contents.piece_of))
        (folder / parts.INDEX).write_bytes(self._index(in_place=True))
        make_world_readable(folder)
        return folder
