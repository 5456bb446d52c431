"""The OCI formats: media types, descriptors and manifests."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from trtbake.errors import TrtbakeError

INDEX = "application/vnd.oci.image.index.v1+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
EMPTY = "application/vnd.oci.empty.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
DOCKER_LIST = "application/vnd.docker.distribution.manifest.list.v2+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
MANIFEST_TYPES = (INDEX, MANIFEST, DOCKER_LIST, DOCKER_MANIFEST)
TAG_ANNOTATION = "org.opencontainers.image.ref.name"
VERSION_ANNOTATION = "org.opencontainers.image.version"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
BLOCK = 1 << 20


class WrongDigest(TrtbakeError):
    """Bytes are not what their digest says."""


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def encode(data: object) -> bytes:
    """The same bytes for the same data, so that digests repeat."""
    return json.dumps(data, sort_keys=True, separators=(",", ":")).encode()


def wrong_digest(digest: str, place: object) -> WrongDigest:
    return WrongDigest(
        f"{digest} in {place} is damaged: its content has another digest",
        "Delete it there, and push or mirror the image again from a sound copy.",
    )


def checked(chunks: Iterable[bytes], digest: str, place: object) -> Iterator[bytes]:
    """The chunks, of which the last is held back until the digest is known to be right."""
    hasher, held = hashlib.sha256(), b""
    for chunk in chunks:
        yield held
        hasher.update(held := chunk)
    if f"sha256:{hasher.hexdigest()}" != digest:
        raise wrong_digest(digest, place)
    yield held


@dataclass(frozen=True)
class Descriptor:
    media_type: str
    digest: str
    size: int
    annotations: Mapping[str, str] = field(default_factory=dict)
    artifact_type: str | None = None

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> "Descriptor":
        # A digest becomes part of a path or a URL.
        if not DIGEST.fullmatch(str(data.get("digest"))):
            raise TrtbakeError(f"`{data.get('digest')}` is not a SHA-256 digest", "Use an image that has only those.")
        annotations = data.get("annotations") or {}
        return cls(data.get("mediaType", ""), data["digest"], int(data["size"]), annotations, data.get("artifactType"))

    @classmethod
    def of(cls, media_type: str, content: bytes) -> "Descriptor":
        return cls(media_type, digest_of(content), len(content))

    def as_json(self) -> dict[str, Any]:
        optional = {"annotations": dict(self.annotations), "artifactType": self.artifact_type}
        required = {"mediaType": self.media_type, "digest": self.digest, "size": self.size}
        return required | {key: value for key, value in optional.items() if value}


@dataclass(frozen=True)
class OciManifest:
    """A manifest or an index, kept as the bytes that its digest is of."""

    content: bytes

    @classmethod
    def of(cls, media_type: str, **fields: object) -> "OciManifest":
        return cls(encode({"schemaVersion": 2, "mediaType": media_type, **fields}))

    @cached_property
    def data(self) -> dict[str, Any]:
        try:
            if (data := json.loads(self.content))["schemaVersion"] == 2:
                return dict(data)
        except (ValueError, KeyError, TypeError):
            pass
        raise TrtbakeError(f"{self.digest} is no OCI or Docker 2 manifest", "Check the image's name and registry.")

    @property
    def digest(self) -> str:
        return digest_of(self.content)

    @property
    def media_type(self) -> str:
        return str(self.data.get("mediaType") or (INDEX if "manifests" in self.data else MANIFEST))

    @property
    def children(self) -> list[Descriptor]:
        return [Descriptor.parse(item) for item in self.data.get("manifests") or ()]

    @property
    def layers(self) -> list[Descriptor]:
        return [Descriptor.parse(item) for item in self.data.get("layers") or ()]

    @property
    def blobs(self) -> list[Descriptor]:
        return [Descriptor.parse(self.data["config"]), *self.layers] if "config" in self.data else []

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor.of(self.media_type, self.content)

    @property
    def as_referrer(self) -> Descriptor:
        kind = self.data.get("artifactType") or self.data.get("config", {}).get("mediaType")
        return Descriptor(self.media_type, self.digest, len(self.content), self.data.get("annotations") or {}, kind)
