"""One repository of a registry, by the OCI distribution specification."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlencode, urljoin

import requests

from trtbake.errors import TrtbakeError
from trtbake.files import size_text
from trtbake.oci import formats, refusals, uploads
from trtbake.oci.connection import Connection
from trtbake.oci.formats import Descriptor, OciManifest, WrongDigest
from trtbake.oci.reference import Reference
from trtbake.oci.refusals import Refusal
from trtbake.oci.retries import Attempts, TransientFailure, retrying
from trtbake.oci.store import Content, RunningDigest, Store, Withheld, referrers_tag, subject_of
from trtbake.progress import warn

OCTETS = {"Content-Type": "application/octet-stream"}
# What a registry answers when it has lost an upload in a restart.
LOST_UPLOAD = ("BLOB_UPLOAD_UNKNOWN", "BLOB_UPLOAD_INVALID")


class _PatchRefused(Exception):
    """The registry takes a blob only together with its digest."""


class _ListIsFixed(TrtbakeError):
    """The tag that lists an image's records exists, and the registry does not let it grow."""


class Repository(Store):
    def __init__(self, name: str, *, write: bool = False, connection: Connection | None = None) -> None:
        reference = Reference.parse(name)
        self.name, self.host, self.path = name, reference.host, reference.repository
        self.connection = connection or Connection(self.host, self.path)
        self.writes = write
        self.scopes = (f"repository:{self.path}:{'pull,push' if write else 'pull'}",)
        self.action = f"{'push to' if write else 'pull'} {self.path}"
        self.neighbours: list[Repository] = []
        self._takes_patch = True
        # Harbor takes a manifest, and then withholds it until it has been scanned.
        self._written: dict[str, OciManifest] = {}

    def add_neighbours(self, names: Iterable[str]) -> None:
        """Repositories that may hold blobs to mount. Those of other registries are passed over."""
        for name in names:
            reference = Reference.parse(name)
            known = [self.path, *(neighbour.path for neighbour in self.neighbours)]
            if reference.host == self.host and reference.repository not in known:
                self.neighbours.append(Repository(f"{self.host}/{reference.repository}", connection=self.connection))

    def _send(self, method: str, url: str, **options: Any) -> requests.Response:
        reply = self.connection.send(method, urljoin(f"/v2/{self.path}/", url), self.scopes, **options)
        if reply.status_code in (401, 403):
            authorizer = self.connection.authorizer
            reason = authorizer.reason_of(reply)
            raise refusals.denied(self.host, self.action, reply.status_code, reason, authorizer.login())
        return reply

    def _ask(self, what: str, method: str, url: str, **options: Any) -> requests.Response:
        """A request that is safe to repeat. The answer is a success or a 404."""
        reply = retrying(what, lambda: self._send(method, url, **options))
        if not reply.ok and reply.status_code != 404:
            raise self._refusal(what, reply)
        return reply

    def _refusal(self, what: str, reply: requests.Response) -> Refusal:
        return refusals.refused(self.host, what, reply.status_code, self.connection.authorizer.reason_of(reply))

    def _listed(self, path: str, field: str) -> list[Any] | None:
        """A list in pages. None where the registry does not show it, or has no such list and says so in its own way."""
        found: list[Any] = []
        url, pages = f"/v2/{self.path}/{path}", set[str]()
        while url:
            reply = retrying(f"list the {field} of {self}", partial(self.connection.send, "GET", url, self.scopes))
            if reply.status_code == 404 and not pages:
                break
            try:
                reply.raise_for_status()
                found += reply.json()[field] or ()
            except (requests.RequestException, KeyError, TypeError):
                return None
            pages.add(reply.url)
            url = urljoin(reply.url, reply.links["next"]["url"]) if "next" in reply.links else ""
            if url in pages:
                return None
        return found

    def tags(self) -> list[str] | None:
        """All of them or None, and never a part."""
        return self._listed("tags/list", "tags")

    def check_writable(self) -> None:
        self._cancel(retrying(f"write to {self}", self._start_upload))

    def accepts_login(self) -> bool:
        """As `docker login` asks it. Where there is no login, none must be needed even to push."""
        if self.connection.authorizer.login():
            return retrying(f"log in to {self.host}", partial(self.connection.send, "GET", "/v2/", ())).ok
        try:
            Repository(self.name, write=True, connection=self.connection).check_writable()
        except Refusal:
            return False
        return True

    def manifest(self, reference: str) -> OciManifest | None:
        accept = {"Accept": ", ".join(formats.MANIFEST_TYPES)}
        reply = self._ask(f"read {self.address(reference)}", "GET", f"manifests/{reference}", headers=accept)
        if not reply.ok:
            return None
        document = OciManifest(reply.content)
        if ":" in reference and document.digest != reference:
            raise formats.wrong_digest(reference, self)
        return document

    def find(self, reference: str) -> OciManifest | None:
        try:
            return self.manifest(reference)
        except Refusal as refusal:
            if not refusal.hides:
                raise
            if reference not in self._written and self.withholds(reference, refusal):
                raise Withheld(refusal.reason, refusal.fix) from refusal
            return self._written.get(reference)

    def withholds(self, reference: str, refusal: Refusal) -> bool:
        """Whether a manifest that can't be read is there. The list of tags knows better than the status does."""
        tags = None if ":" in reference else self.tags()
        return refusal.status == refusals.BLOCKED_BY_POLICY if tags is None else reference in tags

    def _put_manifest(self, document: OciManifest, reference: str) -> None:
        what, kind = f"write {self.address(reference)}", {"Content-Type": document.media_type}
        body = {"content": lambda: [document.content], "size": len(document.content)}
        if not (reply := self._ask(what, "PUT", f"manifests/{reference}", headers=kind, **body)).ok:
            raise self._refusal(what, reply)
        self._written[reference] = document

    def put_manifest(self, document: OciManifest, tag: str | None = None) -> None:
        self._put_manifest(document, tag or document.digest)
        if subject_of(document):
            self._list_as_referrer(document)

    def put_manifests(self, documents: Sequence[OciManifest]) -> None:
        """Each list of referrers is written once, as a registry with immutable tags would refuse a second time."""
        for document in documents:
            self._put_manifest(document, document.digest)
        for subject in dict.fromkeys(filter(None, map(subject_of, documents))):
            try:
                self._list_as_referrer(*(document for document in documents if subject_of(document) == subject))
            except _ListIsFixed as fixed:
                warn(f"{fixed.reason}, so the records that it lists stay, and none is added")

    def delete_manifest(self, digest: str) -> None:
        """With every tag that names it. Its blobs stay until the registry collects its garbage."""
        what, url = f"delete {self.address(digest)}", f"/v2/{self.path}/manifests/{digest}"
        scopes = (f"repository:{self.path}:pull,delete",)
        reply = retrying(what, partial(self.connection.send, "DELETE", url, scopes))
        if not reply.ok and reply.status_code != 404:
            raise Refusal(
                reply.status_code,
                self._refusal(what, reply).reason,
                "Log in with an account that may delete, or turn deleting on in the registry (Distribution: "
                "`storage.delete.enabled`). Where its API has no deleting, give the listed digests to its own tools.",
            )

    def _list_as_referrer(self, *documents: OciManifest) -> None:
        # The header OCI-Subject should tell, but some registries send it and have no referrers API.
        subject, listed = subject_of(documents[0]), set()
        with suppress(TrtbakeError):
            listed = {item.digest for item in self._referrers_by_api(subject)}
        if unlisted := [document for document in documents if document.digest not in listed]:
            try:
                super()._list_as_referrer(*unlisted)
            except (Withheld, Refusal) as error:
                if isinstance(error, Refusal) and not self.find(referrers_tag(subject)):
                    raise
                fix = "This registry has no referrers API, so let its tags `sha256-*` be read and overwritten."
                raise _ListIsFixed(error.reason, fix) from error

    def _referrers_by_api(self, digest: str) -> list[Descriptor]:
        return [Descriptor.parse(item) for item in self._listed(f"referrers/{digest}", "manifests") or ()]

    def referrers(self, digest: str) -> list[Descriptor]:
        """From the referrers API and from the tag that stands in for it, as a registry may have gained the API."""
        return list(
            {item.digest: item for item in (*super().referrers(digest), *self._referrers_by_api(digest))}.values()
        )

    def has_blob(self, blob: Descriptor) -> bool:
        try:
            return self._ask(f"look for {blob.digest} in {self}", "HEAD", f"blobs/{blob.digest}").ok
        except Refusal as refusal:
            if not (self.writes and refusal.hides):
                raise
            # If it does mean a refusal, the upload gets one too, with the reason that no answer to HEAD can carry.
            return False

    def unchecked_blob(self, blob: Descriptor) -> Iterator[bytes]:
        """A download that breaks goes on from where it was."""
        attempts, done = Attempts(f"download {blob.digest} from {self}"), 0
        while done < blob.size:
            try:
                for chunk in self._download(blob, done):
                    done += len(chunk)
                    if chunk:
                        attempts.failed = 0
                    yield chunk
                return
            except TransientFailure as failure:
                attempts.pause_after(failure)

    def _download(self, blob: Descriptor, start: int) -> Iterator[bytes]:
        headers = {"Range": f"bytes={start}-"} if start else {}
        with self._send("GET", f"blobs/{blob.digest}", headers=headers, stream=True) as reply:
            if reply.status_code == 404:
                raise TrtbakeError(f"{self} lacks the blob {blob.digest}", "Push or mirror the image there again.")
            if not reply.ok:
                raise self._refusal(f"download {blob.digest}", reply)
            unwanted = 0 if reply.status_code == 206 else start
            try:
                for chunk in reply.iter_content(formats.BLOCK):
                    yield chunk[unwanted:]
                    unwanted = max(unwanted - len(chunk), 0)
            except requests.RequestException as error:
                raise TransientFailure(f"the connection to {self.host} broke") from error

    def borrow_blob(self, blob: Descriptor) -> bool:
        for neighbour in tuple(self.neighbours):
            try:
                if neighbour.has_blob(blob) and retrying(f"mount {blob.digest}", partial(self._mount, blob, neighbour)):
                    return True
            except TrtbakeError:
                # A neighbour is only a guess, and this login may not be allowed to read it.
                self.neighbours = [other for other in self.neighbours if other is not neighbour]
        return False

    def _mount(self, blob: Descriptor, source: "Repository") -> bool:
        url = f"/v2/{self.path}/blobs/uploads/?{urlencode({'mount': blob.digest, 'from': source.path})}"
        reply = self.connection.send("POST", url, (*self.scopes, *source.scopes))
        if reply.status_code == 202:
            self._cancel(_location(reply))
        return reply.status_code == 201

    def _start_upload(self) -> str:
        if (reply := self._send("POST", "blobs/uploads/")).status_code != 202:
            raise self._refusal(f"write to {self}", reply)
        return _location(reply)

    def _cancel(self, upload: str) -> None:
        with suppress(TransientFailure, TrtbakeError):
            self._send("DELETE", upload)

    def _finish_upload(self, upload: str, blob: Descriptor | RunningDigest, content: Content | None = None) -> None:
        url = f"{upload}{'&' if '?' in upload else '?'}{urlencode({'digest': blob.digest})}"
        self._check_upload(self._send("PUT", url, headers=OCTETS, content=content, size=blob.size), blob)

    def _check_upload(self, reply: requests.Response, blob: Descriptor | RunningDigest) -> None:
        if reply.ok:
            return
        name = blob.digest or "a layer"
        if reply.status_code == 404 or any(code in reply.text for code in LOST_UPLOAD):
            raise TransientFailure(f"{self.host} lost the upload")
        if reply.status_code == 413:
            raise TrtbakeError(
                f"{self.host} refuses {name} as too large ({size_text(blob.size)})",
                "Set `max_layer_size` to the registry's limit. A base image's layer can't be split: for that, "
                "have the limit raised.",
            )
        if "DIGEST_INVALID" in reply.text:
            raise WrongDigest(
                f"{self.host} refuses {name}: what arrived has another digest",
                "Run the command again. If this repeats, check the disk and any proxy on the way.",
            )
        raise self._refusal(f"upload {name}", reply)

    def put_blob(self, blob: Descriptor, content: Content) -> None:
        what, failed = f"upload {blob.digest} to {self}", False

        def attempt() -> None:
            nonlocal failed
            # Only the answer may have been lost.
            if not (failed and self.has_blob(blob)):
                failed = True
                with uploads.watched(what, content) as counted:
                    self._finish_upload(self._start_upload(), blob, counted)

        retrying(what, attempt)

    def write(self, media_type: str, content: bytes) -> Descriptor:
        return uploads.alone(partial(super().write, media_type, content))

    def put_new_blob(self, content: Content, size: int | None, on_hashed: Callable[[RunningDigest], None]) -> None:
        """All bytes go in one PATCH, and an empty PUT names their digest."""
        what, hashed = f"upload a layer to {self}", RunningDigest()

        def attempt() -> None:
            if hashed.digest and self.has_blob(Descriptor(formats.LAYER, hashed.digest, hashed.size)):
                return
            upload = self._start_upload()
            with uploads.watched(what, lambda: hashed.through(content())) as counted:
                reply = self._send("PATCH", upload, headers=OCTETS, content=counted, size=size)
                if reply.status_code in (400, 405, 411, 416, 501):
                    raise _PatchRefused
                self._check_upload(reply, RunningDigest(size=size or hashed.size))
            on_hashed(hashed)
            self._finish_upload(_location(reply), hashed)

        if self._takes_patch:
            with suppress(_PatchRefused):
                return retrying(what, attempt)
        self._takes_patch = False
        for _ in hashed.through(content()):
            pass
        on_hashed(hashed)
        return self.put_blob(Descriptor(formats.LAYER, hashed.digest, hashed.size), content)


def _location(reply: requests.Response) -> str:
    return urljoin(reply.url, reply.headers.get("Location", ""))
