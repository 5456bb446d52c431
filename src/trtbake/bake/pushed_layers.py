"""Make an image around the engine layers of another, which stay where they are."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trtbake import progress
from trtbake.bake.adapters import adapter_records, add_adapters
from trtbake.bake.build import Build
from trtbake.bake.bundle import fill_bundle, libraries_record
from trtbake.bake.engine_import import index_of, pieces_in, unpack_entry
from trtbake.bake.libraries import libraries_for
from trtbake.cache import get_or_make, link_tree, scratch_folder
from trtbake.compiler.platform import Platform
from trtbake.files import fingerprint
from trtbake.image.attachments import Kind, attached, newest
from trtbake.image.description import BASE_DIGEST_LABEL
from trtbake.image.pack.kept import Kept, KeptLayer, packed_layers
from trtbake.image.record import ImageRecord
from trtbake.oci.options import Compression
from trtbake.plan.layers import limit_of
from trtbake.plan.parts import COMPILED, ENGINE, ENTRY_PARTS, OWN_LAYER_BYTES, PIECES, adapter_part, piece_sizes

LIBRARIES = "lib"


@dataclass
class PushedLayers:
    build: Build
    # An image with the build's engine.
    source: ImageRecord
    compression: Compression

    @cached_property
    def _layers(self) -> list[KeptLayer]:
        assert self.source.stored
        return packed_layers(self.source.stored)

    def _of(self, *parts: str) -> list[KeptLayer]:
        return [layer for layer in self._layers if layer.part in parts]

    @cached_property
    def _index(self) -> bytes | None:
        assert self.source.stored
        return index_of(self.source.stored) if self.source.join_bytes else None

    @property
    def obstacle(self) -> str | None:
        """Why the engine must be downloaded and packed anew."""
        if not (engine := self._of(ENGINE, PIECES)):
            return "Docker's builder made its layers"
        if any(layer.compression != self.compression for layer in engine):
            return "its layers have another compression"
        limit = limit_of(self.build.plan.target.recipe).size
        files = pieces_in(self._index).values() if self._index else ()
        would_be_whole = any(len(piece_sizes(sum(piece.size for piece in pieces), limit)) == 1 for pieces in files)
        if would_be_whole or any(layer.descriptor.size > limit for layer in engine):
            return "its layers were cut for another limit"
        if not all(piece.checksum for pieces in files for piece in pieces):
            return "its pieces have no checksums"
        return None

    @cached_property
    def _platform(self) -> Platform:
        """On the same base it is in the source's record, so that the base need not be pulled to be asked."""
        base, known = self.build.bases.serving, self.source.manifest.libraries
        if not known or self.source.labels.get(BASE_DIGEST_LABEL) != base.identity:
            return self.build.serving_platform
        return Platform(base.name, tuple(known.python), known.machine, tuple(known.glibc), True, {})

    @cached_property
    def listed_libraries(self) -> list[dict[str, object]] | None:
        """As the source's SBOM has them, where they are today's libraries. Their layer is then kept too."""
        image, toolchain = self.source.stored, self.build.plan.target.toolchain
        if not image or self.source.manifest.libraries != libraries_record(toolchain, self._platform):
            return None
        components = (newest(attached(image.store, image.digest), Kind.SBOM) or {}).get("components", ())
        return [component for component in components if component.get("type") == "library"] or None

    @cached_property
    def _unchanged_adapters(self) -> list[str]:
        """The parts of those that the source has as they would be made."""
        theirs = {(adapter.id, adapter.key) for adapter in self.source.manifest.adapters}
        parts = [adapter_part(own.id) for own in adapter_records(self.build.plan) if (own.id, own.key) in theirs]
        limit = limit_of(self.build.plan.target.recipe).size
        return [part for part in parts if max(layer.descriptor.size for layer in self._of(part)) <= limit]

    @property
    def kept(self) -> Kept:
        layers = self._of(ENGINE, PIECES, *self._unchanged_adapters, *([LIBRARIES] if self.listed_libraries else []))
        return Kept(layers, self._index, self.source.join_bytes)

    def bundle(self) -> Path:
        """Without the files of the layers that are kept."""
        plan, platform = self.build.plan, self._platform

        def make(folder: Path) -> None:
            if not self.listed_libraries:
                link_tree(libraries_for(plan.target.toolchain, platform), folder / LIBRARIES)
            add_adapters(folder, plan, self.build.compilation.executor, self._unchanged_adapters)
            with scratch_folder() as entry:
                self._fetch_small_files(Path(entry))
                fill_bundle(folder, plan, Path(entry), platform)

        key = fingerprint([self.build.image.bundle_key, self.source.digest, not self.listed_libraries])
        return get_or_make("bundles", key, make)

    def _fetch_small_files(self, entry: Path) -> None:
        layers = self._of(*(part for part in ENTRY_PARTS if part != ENGINE), COMPILED)
        # The image follows the config.json beside an engine. Small files come last, after those with their own layers.
        if not self.build.plan.accepted.shards:
            layers += [layer for layer in self._of(ENGINE) if self._may_hold_small_files(layer)]
        blobs = [layer.descriptor for layer in layers]
        with progress.transfer("Fetching the files beside the engine", sum(blob.size for blob in blobs)) as advance:
            unpack_entry(self.source, blobs, entry, {}, advance)

    def _may_hold_small_files(self, layer: KeptLayer) -> bool:
        return layer.descriptor.size <= OWN_LAYER_BYTES or layer is self._of(ENGINE)[-1]


def pushed_layers(build: Build, compression: Compression) -> PushedLayers | None:
    if not (source := build.compilation.image_with_engine):
        return None
    if obstacle := (layers := PushedLayers(build, source, compression)).obstacle:
        progress.say(f"The engine of {source.reference} is packed anew, as {obstacle}")
        return None
    progress.say(f"Reusing the engine's layers of {source.reference}")
    return layers
