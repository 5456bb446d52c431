"""An OCI image layout on disk."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trtbake.errors import Refused, TrtbakeError
from trtbake.files import alone_in, size_text, write_atomically, writing_to
from trtbake.oci import formats
from trtbake.oci.formats import Descriptor, OciManifest, WrongDigest
from trtbake.oci.store import Content, RunningDigest, Store

PREFIX = "oci:"
LAYOUT = formats.encode({"imageLayoutVersion": "1.0.0"})
DRAFT = ".incoming-"


class Folder(Store):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, f"{PREFIX}{path}"

    @property
    def exists(self) -> bool:
        return (self.path / "oci-layout").is_file()

    def check_writable(self) -> None:
        if self.path.exists() and not self.exists and (not self.path.is_dir() or self._has_foreign_files()):
            raise Refused(f"{self.path} exists and is not an OCI folder", "Name a new or empty folder.")
        with writing_to(self.path):
            (self.path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        with writing_to(self.path), alone_in(self.path):
            if not (self.path / "index.json").exists():
                self._write_index([])
            write_atomically(self.path / "oci-layout", LAYOUT)
            # A draft that nobody holds is from a run that was killed.
            for draft in self.path.glob(f"{DRAFT}*"):
                with suppress(BlockingIOError, FileNotFoundError), draft.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    draft.unlink()

    def check_room(self, needed: int) -> None:
        if (free := shutil.disk_usage(self.path).free) < needed:
            raise TrtbakeError(
                f"{self.path} has {size_text(free)} free, and the image needs {size_text(needed)} more",
                "Free some space there, or name another folder. Finished blobs are kept.",
            )

    def _has_foreign_files(self) -> bool:
        return any(path.name not in ("lost+found", "blobs", "index.json") for path in self.path.glob("[!.]*"))

    def _file(self, digest: str) -> Path:
        return self.path / "blobs" / digest.replace(":", "/")

    def _index(self) -> OciManifest:
        return OciManifest((self.path / "index.json").read_bytes()) if self.exists else OciManifest.of(formats.INDEX)

    def _write_index(self, entries: list[object]) -> None:
        write_atomically(self.path / "index.json", OciManifest.of(formats.INDEX, manifests=entries).content)

    def tags(self) -> dict[str, str]:
        """Each tag's digest."""
        entries = self._index().children
        return {tag: entry.digest for entry in entries if (tag := entry.annotations.get(formats.TAG_ANNOTATION))}

    def manifest(self, reference: str) -> OciManifest | None:
        digest = reference if ":" in reference else self.tags().get(reference)
        if not digest or not self._file(digest).exists():
            return None
        if (document := OciManifest(self._file(digest).read_bytes())).digest != digest:
            raise formats.wrong_digest(digest, self)
        return document

    def put_manifest(self, document: OciManifest, tag: str | None = None) -> None:
        self.write(document.media_type, document.content)
        if tag:
            entry = replace(document.descriptor, annotations={formats.TAG_ANNOTATION: tag})
            with alone_in(self.path):
                entries = self._index().data.get("manifests") or []
                others = [item for item in entries if item.get("annotations", {}).get(formats.TAG_ANNOTATION) != tag]
                self._write_index([*others, entry.as_json()])
        elif "subject" in document.data:
            self._list_as_referrer(document)

    def has_blob(self, blob: Descriptor) -> bool:
        return (file := self._file(blob.digest)).exists() and file.stat().st_size == blob.size

    def unchecked_blob(self, blob: Descriptor) -> Iterator[bytes]:
        if not (path := self._file(blob.digest)).exists():
            raise TrtbakeError(f"{self} lacks the blob {blob.digest}", "Copy the whole folder again.")
        with path.open("rb", buffering=0) as file:
            while block := file.read(formats.BLOCK):
                yield block

    def put_blob(self, blob: Descriptor, content: Content) -> None:
        def check(hashed: RunningDigest) -> None:
            if hashed.digest != blob.digest:
                raise WrongDigest(f"{blob.digest} was read with another digest", "Run the command again.")

        self.put_new_blob(content, blob.size, check)

    def put_new_blob(self, content: Content, size: int | None, on_hashed: Callable[[RunningDigest], None]) -> None:
        self.add(content(), on_hashed)

    def add(
        self, chunks: Iterable[bytes], on_hashed: Callable[[RunningDigest], None] = lambda hashed: None
    ) -> RunningDigest:
        draft, hashed = self.path / f"{DRAFT}{uuid.uuid4().hex}", RunningDigest()
        try:
            with writing_to(self.path), alone_in(self.path):
                file = draft.open("wb")
                fcntl.flock(file, fcntl.LOCK_EX)
            with writing_to(self.path), file:
                file.writelines(hashed.through(chunks))
                file.flush()
                # A blob that has its name is trusted, also after a power cut.
                os.fsync(file.fileno())
                on_hashed(hashed)
                draft.replace(self._file(hashed.digest))
        finally:
            draft.unlink(missing_ok=True)
        return hashed
