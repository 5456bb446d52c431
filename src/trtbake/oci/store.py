"""What a registry's repository and an OCI folder have in common."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from trtbake.errors import TrtbakeError
from trtbake.oci import formats
from trtbake.oci.formats import Descriptor, OciManifest
from trtbake.progress import warn

# Gives a blob from its start each time that it is called, so that a transfer can be tried again.
Content = Callable[[], Iterable[bytes]]
# cosign's own tags, which are older than referrers.
COSIGN_SUFFIXES = (".sig", ".att", ".sbom")
# Of a list of an image's records or signatures.
RECORDS_TAG = re.compile(f"sha256-[0-9a-f]{{64}}({'|'.join(map(re.escape, COSIGN_SUFFIXES))})?")


class Withheld(TrtbakeError):
    """A registry has a manifest, and does not let it be read."""


@dataclass
class RunningDigest:
    """The digest and size of the bytes that last passed through."""

    digest: str = ""
    size: int = 0

    def through(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        hasher, self.size, self.digest = hashlib.sha256(), 0, ""
        for chunk in chunks:
            hasher.update(chunk)
            self.size += len(chunk)
            yield chunk
        self.digest = f"sha256:{hasher.hexdigest()}"


def referrers_tag(digest: str) -> str:
    """The tag of the index that stands in for the referrers API, as the distribution specification names it."""
    return digest.replace(":", "-")


def subject_of(document: OciManifest) -> str:
    """The digest that it is attached to, or empty."""
    return Descriptor.parse(document.data["subject"]).digest if "subject" in document.data else ""


class Store(ABC):
    # How a user writes it, without a tag.
    name: str

    def __str__(self) -> str:
        return self.name

    def address(self, reference: str) -> str:
        return f"{self.name}{'@' if ':' in reference else ':'}{reference}"

    @abstractmethod
    def check_writable(self) -> None:
        """Fail now if a write would fail later."""

    @abstractmethod
    def manifest(self, reference: str) -> OciManifest | None:
        """The manifest that a tag or digest names."""

    @abstractmethod
    def put_manifest(self, document: OciManifest, tag: str | None = None) -> None:
        """Store a manifest, and list it among the referrers of its subject if it has one."""

    @abstractmethod
    def has_blob(self, blob: Descriptor) -> bool: ...

    @abstractmethod
    def unchecked_blob(self, blob: Descriptor) -> Iterator[bytes]: ...

    @abstractmethod
    def put_blob(self, blob: Descriptor, content: Content) -> None: ...

    @abstractmethod
    def put_new_blob(self, content: Content, size: int | None, on_hashed: Callable[[RunningDigest], None]) -> None:
        """Store a blob while hashing it. `on_hashed` is called before the blob becomes visible."""

    def find(self, reference: str) -> OciManifest | None:
        """For what may well be absent, which not every registry says with a 404. Raises Withheld."""
        return self.manifest(reference)

    def optional(self, reference: str) -> OciManifest | None:
        """For a record or a signature, without which the image is still of use."""
        try:
            return self.find(reference)
        except Withheld as withheld:
            warn(f"{withheld.reason}, so it is left out")
            return None

    def put_manifests(self, documents: Sequence[OciManifest]) -> None:
        """Store them without tags, in this order."""
        for document in documents:
            self.put_manifest(document)

    def borrow_blob(self, blob: Descriptor) -> bool:
        """Get a blob from a neighbour without moving its bytes, if that is possible."""
        return False

    def blob(self, blob: Descriptor) -> Iterator[bytes]:
        return formats.checked(self.unchecked_blob(blob), blob.digest, self)

    def read(self, blob: Descriptor) -> bytes:
        return b"".join(self.blob(blob))

    def write(self, media_type: str, content: bytes) -> Descriptor:
        if not self.has_blob(blob := Descriptor.of(media_type, content)):
            self.put_blob(blob, lambda: [content])
        return blob

    def referrers(self, digest: str) -> list[Descriptor]:
        index = self.optional(referrers_tag(digest))
        return index.children if index else []

    def _list_as_referrer(self, *documents: OciManifest) -> None:
        """They have the same subject."""
        tag = referrers_tag(subject_of(documents[0]))
        listed = index.children if (index := self.find(tag)) else []
        if new := [item.as_referrer for item in documents if item.digest not in {old.digest for old in listed}]:
            self.put_manifest(OciManifest.of(formats.INDEX, manifests=[item.as_json() for item in listed + new]), tag)
