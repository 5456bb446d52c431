"""Read an image's manifest and configuration, without its layers."""

import json
import platform
from dataclasses import dataclass
from typing import Any

from trtbake.errors import Refused
from trtbake.oci.formats import Descriptor, OciManifest
from trtbake.oci.location import Location
from trtbake.oci.store import Store

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Image:
    store: Store
    # What the tag names, which is an index where there are several platforms.
    digest: str
    manifest: OciManifest
    config: dict[str, Any]

    @property
    def layers(self) -> list[Descriptor]:
        return self.manifest.layers

    @property
    def labels(self) -> dict[str, str]:
        return dict((self.config.get("config") or {}).get("Labels") or {})

    @property
    def environment(self) -> dict[str, str]:
        return dict(item.partition("=")[::2] for item in (self.config.get("config") or {}).get("Env") or ())

    def layers_that_wrote(self, *paths: str) -> list[Descriptor]:
        """By the history, in which every builder ends a COPY with its target."""
        steps = [step for step in self.config.get("history") or () if not step.get("empty_layer")]
        made_by = (set(step.get("created_by", "").split()) for step in reversed(steps))
        return [layer for layer, words in zip(reversed(self.layers), made_by, strict=False) if words & set(paths)][::-1]


def read_image(location: Location) -> Image:
    """Of several platforms, this machine's: an engine is compiled where it will run."""
    top = document = location.manifest()
    if top.children:
        wanted = ARCHITECTURES.get(platform.machine(), platform.machine())
        offered = {
            item.get("platform", {}).get("architecture", wanted): Descriptor.parse(item).digest
            for item in reversed(top.data["manifests"])
            if item.get("platform", {}).get("os", "linux") == "linux"
        }
        if wanted not in offered:
            raise Refused(f"{location} has no image for linux/{wanted}", "Use a machine of a kind that it has.")
        document = Location(location.store, digest=offered[wanted]).manifest()
    if not document.blobs:
        raise Refused(f"{location} is not a container image", "Check the tag.")
    return Image(location.store, top.digest, document, json.loads(location.store.read(document.blobs[0])))
