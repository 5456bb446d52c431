"""Layers that one image takes over from another, without their bytes being read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from trtbake.oci import formats
from trtbake.oci.image import Image
from trtbake.oci.options import Compression
from trtbake.oci.transfer import StoredBlob
from trtbake.plan.parts import ENGINE, PARTS, PIECES, is_adapter_part
from trtbake_server.manifest import ROOT


@dataclass(frozen=True)
class KeptLayer(StoredBlob):
    part: str
    diff_id: str

    @property
    def compression(self) -> Compression | None:
        """None for one that the packer does not write."""
        kinds = {formats.LAYER: Compression.NONE, f"{formats.LAYER}+zstd": Compression.ZSTD}
        return kinds.get(self.descriptor.media_type)


@dataclass(frozen=True)
class Kept:
    layers: Sequence[KeptLayer] = ()
    # The parts.json of the pieces among them, and their size.
    index: bytes | None = None
    join_bytes: int = 0

    def holds(self, part: str) -> bool:
        return any(layer.part == part or (layer.part, part) == (PIECES, ENGINE) for layer in self.layers)


def packed_layers(image: Image) -> list[KeptLayer]:
    """Those that the packer added to the base, by its history. Docker's builder words that otherwise."""
    found: list[KeptLayer] = []
    ends = (image.config.get("history") or (), image.layers, image.config["rootfs"]["diff_ids"])
    for step, layer, diff_id in zip(*map(reversed, ends), strict=False):
        copied = re.fullmatch(rf"COPY (\S+) {ROOT}/\1", step.get("created_by", ""))
        if not copied or not ((part := copied[1]) in (*PARTS, PIECES) or is_adapter_part(part)):
            break
        found.insert(0, KeptLayer(image.store, layer, part, diff_id))
    return found
