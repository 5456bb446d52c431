"""An entry's pushed images: when each was built, what was found of it, and which tags name it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trtbake.errors import Refused, TrtbakeError
from trtbake.image.attachments import FAILED, Attachment, Kind, attached, newest
from trtbake.image.description import LABEL, VERSION_LABEL
from trtbake.image.moves import Move, last_move
from trtbake.image.record import ImageRecord, stored_record
from trtbake.oci import transfer
from trtbake.oci.formats import OciManifest
from trtbake.oci.location import Location
from trtbake.oci.repository import Repository
from trtbake.oci.store import RECORDS_TAG, Withheld
from trtbake.oci.tags import IMMUTABLE_TAG

# Within the connections that one session keeps open.
READ_AT_ONCE = 8


@dataclass(frozen=True)
class PushedImage:
    tag: str
    manifest: OciManifest
    record: ImageRecord
    # The other tags that name it, or a list of platforms that has it.
    tags: tuple[str, ...]
    attachments: list[Attachment]
    verdict: str | None
    move: Move | None

    @property
    def digest(self) -> str:
        return self.manifest.digest

    @property
    def gpu(self) -> str:
        return self.record.labels[f"{LABEL}.gpu"]

    @cached_property
    def built(self) -> str | None:
        """None for an image that Docker pushed. Its own creation time is always 1970."""
        return next((item.created for item in self.attachments if item.kind == Kind.PROVENANCE), None)

    @property
    def is_rolled_back(self) -> bool:
        return bool(self.move and self.move.rolled_back_to)

    @property
    def is_sound(self) -> bool:
        return self.verdict != FAILED and not self.is_rolled_back

    def as_json(self) -> dict[str, Any]:
        return {
            "tag": self.tag,
            "digest": self.digest,
            "built": self.built,
            "verdict": self.verdict,
            "tags": list(self.tags),
            "gpu": self.gpu,
            "engine_key": self.record.manifest.engine_key,
            "rolled_back": self.is_rolled_back,
        }


@dataclass(frozen=True)
class History:
    repository: Repository
    # The newest first.
    images: list[PushedImage]
    # What each tag names, but for those of records.
    tagged: Mapping[str, OciManifest]
    # Why each of the other tags could not be read.
    withheld: Mapping[str, str]

    def at(self, reference: str | None) -> PushedImage | None:
        """The image that a tag or a digest names."""
        digest = self.tagged[reference].digest if reference and reference in self.tagged else reference
        return next((image for image in self.images if image.digest == digest), None)

    @property
    def gpus(self) -> list[str]:
        return sorted({image.gpu for image in self.images})


def listed_tags(repository: Repository) -> list[str]:
    if (tags := repository.tags()) is None:
        raise TrtbakeError(
            f"{repository.host} does not list the tags of {repository.path}",
            f"Check the name, and run `docker login {repository.host}`. Some registries answer so before a first push.",
        )
    return tags


def read_history(repository: Repository, tags: Iterable[str]) -> History:
    tagged: dict[str, OciManifest] = {}
    withheld: dict[str, str] = {}
    images: list[PushedImage] = []

    def read_tag(tag: str) -> None:
        try:
            if document := repository.find(tag):
                tagged[tag] = document
        except Withheld as error:
            withheld[tag] = error.reason

    def read_image(tag: str) -> None:
        if not (record := _record_if_own_tag(repository, tag, document := tagged[tag])):
            return
        others = tuple(sorted(name for name, named in tagged.items() if name != tag and _holds(named, document)))
        records = attached(repository, document.digest)
        verdict = (newest(records, Kind.REPORT) or {}).get("verdict")
        images.append(PushedImage(tag, document, record, others, records, verdict, last_move(records)))

    transfer.in_parallel(read_tag, (tag for tag in tags if not RECORDS_TAG.fullmatch(tag)), READ_AT_ONCE)
    transfer.in_parallel(read_image, filter(IMMUTABLE_TAG.fullmatch, tagged), READ_AT_ONCE)
    images.sort(key=lambda image: (image.built or "", image.tag), reverse=True)
    return History(repository, images, tagged, withheld)


def _holds(named: OciManifest, image: OciManifest) -> bool:
    """Docker pushes an image inside an index of its own, so two indexes can hold the same one."""
    own = {image.digest, *(child.digest for child in image.children)}
    return not own.isdisjoint({named.digest, *(child.digest for child in named.children)})


def _record_if_own_tag(repository: Repository, tag: str, document: OciManifest) -> ImageRecord | None:
    """A user's tag may have the form of ours, and so may that of an image which trtbake did not build."""
    try:
        record = stored_record(Location(repository, tag, document.digest))
    except Refused:
        return None
    return record if record.labels.get(VERSION_LABEL) == tag else None
