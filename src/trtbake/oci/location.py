"""Where an image is: `HOST/REPOSITORY[:TAG][@DIGEST]` or `oci:DIR[:TAG][@DIGEST]`."""

import re
from dataclasses import dataclass
from pathlib import Path

from trtbake.errors import Refused, TrtbakeError
from trtbake.oci import formats
from trtbake.oci.folder import PREFIX, Folder
from trtbake.oci.formats import OciManifest
from trtbake.oci.reference import TAG, Reference
from trtbake.oci.repository import Repository
from trtbake.oci.store import Store


class NotFound(Refused):
    """The store answers, and has no such image."""


@dataclass(frozen=True)
class Location:
    store: Store
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str, *, write: bool = False) -> "Location":
        if text.startswith(PREFIX):
            pattern = rf"{PREFIX}([^:]+?)(?::({TAG}))?(?:@({formats.DIGEST.pattern}))?"
            if not (found := re.fullmatch(pattern, text)):
                raise Refused(
                    f"`{text}` is not an image in a folder", "Write it like oci:DIR:TAG, with no colon in DIR."
                )
            return cls(Folder(Path(found[1]).expanduser()), found[2], found[3])
        reference = Reference.checked(text)
        name = text.partition("@")[0].removesuffix(f":{reference.tag}" if reference.tag else "")
        return cls(Repository(name, write=write), reference.tag, reference.digest)

    @property
    def reference(self) -> str:
        return self.digest or self.tag or "latest"

    def __str__(self) -> str:
        return self.store.address(self.reference)

    def manifest(self) -> OciManifest:
        if document := self.store.manifest(self.reference):
            return document
        fix = "Check the name and the tag."
        if isinstance(self.store, Folder):
            tags = [tag for tag in self.store.tags() if not tag.startswith("sha256-")]
            fix = f"Its tags are: {', '.join(tags)}." if tags else "Name a folder that --oci or `mirror` wrote."
        raise NotFound(f"there is no image {self}", fix)


def resolve_digest(image: str) -> str:
    location = Location.parse(image)
    # Not a refusal: the caller may still find the image in Docker's store.
    if not (document := location.store.manifest(location.tag or "latest")):
        raise TrtbakeError(f"the registry has no image {image}", "Check the image's name.")
    return document.digest
