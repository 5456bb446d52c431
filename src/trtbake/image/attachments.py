"""Documents that are attached to an image's digest as OCI referrers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from trtbake.files import json_text
from trtbake.oci import formats
from trtbake.oci.formats import Descriptor, OciManifest
from trtbake.oci.store import Store

CREATED = "org.opencontainers.image.created"
# The verdicts of a verify report.
PASSED, FAILED, UNVERIFIED = "passed", "failed", "not verified"


class Kind(StrEnum):
    """The values are artifact types."""

    PROVENANCE = "application/vnd.in-toto+json"
    SBOM = "application/vnd.cyclonedx+json"
    REPORT = "application/vnd.trtbake.verify.v1+json"
    MOVE = "application/vnd.trtbake.move.v1+json"


@dataclass(frozen=True)
class Attachment:
    store: Store
    manifest: OciManifest

    @property
    def kind(self) -> str:
        return self.manifest.as_referrer.artifact_type or ""

    @property
    def created(self) -> str:
        return self.manifest.as_referrer.annotations.get(CREATED, "")

    def read(self) -> Any:
        """None for what another tool has attached in another form."""
        try:
            return json.loads(self.store.read(self.manifest.layers[0]))
        except (ValueError, IndexError):
            return None


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def attach(store: Store, subject: Descriptor, kind: Kind, content: object) -> None:
    store.put_manifest(_attachment(store, subject, kind, content))


def attach_all(store: Store, subject: Descriptor, contents: Mapping[Kind, object]) -> None:
    store.put_manifests([_attachment(store, subject, kind, content) for kind, content in contents.items()])


def _attachment(store: Store, subject: Descriptor, kind: Kind, content: object) -> OciManifest:
    return OciManifest.of(
        formats.MANIFEST,
        artifactType=kind,
        config=store.write(formats.EMPTY, b"{}").as_json(),
        layers=[store.write(kind, json_text(content).encode()).as_json()],
        subject=subject.as_json(),
        annotations={CREATED: now()},
    )


def attached(store: Store, digest: str) -> list[Attachment]:
    """The oldest first. Each manifest is read, as other tools leave the annotations out of the list."""
    documents = filter(None, (store.optional(referrer.digest) for referrer in store.referrers(digest)))
    return sorted((Attachment(store, document) for document in documents), key=lambda item: item.created)


def newest(attachments: list[Attachment], kind: Kind) -> Any:
    return next((item.read() for item in reversed(attachments) if item.kind == kind), None)
