"""One repository of a registry, by the OCI distribution specification."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlencode, urljoin

import requests

from trtbake.errors import TrtbakeError
from trtbake.files import size_text
from trtbake.oci import formats
from trtbake.oci.connection import Connection
from trtbake.oci.formats import Descriptor, OciManifest, WrongDigest
from trtbake.oci.logins import denied
from trtbake.oci.reference import Reference
from trtbake.oci.retries import Attempts, TransientFailure, retrying
from trtbake.oci.store import Content, RunningDigest, Store

OCTETS = {"Content-Type": "application/octet-stream"}
# What a registry answers when it has lost an upload in a restart.
LOST_UPLOAD = ("BLOB_UPLOAD_UNKNOWN", "BLOB_UPLOAD_INVALID")


class _PatchRefused(Exception):
    """The registry takes a blob only together with its digest."""


class Repository(Store):
    def __init__(self, name: str, *, write: bool = False, connection: Connection | None = None) -> None:
        reference = Reference.parse(name)
        self.name, self.host, self.path = name, reference.host, reference.repository
        self.connection = connection or Connection(self.host, self.path)
        self.scopes = (f"repository:{self.path}:{'pull,push' if write else 'pull'}",)
        self.action = f"{'push to' if write else 'pull'} {self.path}"
        self.neighbours: list[Repository] = []
        self._takes_patch = True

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
            raise denied(self.host, self.path, self.action)
        return reply

    def _ask(self, what: str, method: str, url: str, **options: Any) -> requests.Response:
        """A request that is safe to repeat. The answer is a success or a 404."""
        reply = retrying(what, lambda: self._send(method, url, **options))
        if not reply.ok and reply.status_code != 404:
            raise self._refusal(what, reply)
        return reply

    def _refusal(self, what: str, reply: requests.Response) -> TrtbakeError:
        try:
            detail = "; ".join(f"{error.get('code')}: {error.get('message')}" for error in reply.json()["errors"])
        except (ValueError, KeyError, TypeError, AttributeError):
            detail = reply.reason
        fix = "Check the repository's name and rules. Some registries want it created first."
        return TrtbakeError(f"can't {what}: {self.host} answers {reply.status_code} ({detail})", fix)

    def check_writable(self) -> None:
        self._cancel(retrying(f"write to {self}", self._start_upload))

    def manifest(self, reference: str) -> OciManifest | None:
        accept = {"Accept": ", ".join(formats.MANIFEST_TYPES)}
        reply = self._ask(f"read {self.address(reference)}", "GET", f"manifests/{reference}", headers=accept)
        if not reply.ok:
            return None
        document = OciManifest(reply.content)
        if ":" in reference and document.digest != reference:
            raise formats.wrong_digest(reference, self)
        return document

    def put_manifest(self, document: OciManifest, tag: str | None = None) -> None:
        reference = tag or document.digest
        what, kind = f"write {self.address(reference)}", {"Content-Type": document.media_type}
        body = {"content": lambda: [document.content], "size": len(document.content)}
        if not (reply := self._ask(what, "PUT", f"manifests/{reference}", headers=kind, **body)).ok:
            raise self._refusal(what, reply)
        if "subject" in document.data and "OCI-Subject" not in reply.headers:
            self._list_as_referrer(document)

    def referrers(self, digest: str) -> list[Descriptor]:
        """From the referrers API and from the tag that stands in for it, as a registry may have gained the API."""
        found, url = super().referrers(digest), f"/v2/{self.path}/referrers/{digest}"
        while url:
            # Not `_send`: a registry without the API may answer any path that it doesn't know with 401 or 403.
            request = partial(self.connection.send, "GET", url, self.scopes)
            reply = retrying(f"list what is attached to {digest}", request)
            if not reply.ok or not reply.headers.get("Content-Type", "").startswith(formats.INDEX):
                break
            found += OciManifest(reply.content).children
            url = urljoin(reply.url, reply.links["next"]["url"]) if "next" in reply.links else ""
        return list({item.digest: item for item in found}.values())

    def has_blob(self, blob: Descriptor) -> bool:
        return self._ask(f"look for {blob.digest} in {self}", "HEAD", f"blobs/{blob.digest}").ok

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
        failed = False

        def attempt() -> None:
            nonlocal failed
            # Only the answer may have been lost.
            if not (failed and self.has_blob(blob)):
                failed = True
                self._finish_upload(self._start_upload(), blob, content)

        retrying(f"upload {blob.digest} to {self}", attempt)

    def put_new_blob(self, content: Content, size: int | None, on_hashed: Callable[[RunningDigest], None]) -> None:
        """All bytes go in one PATCH, and an empty PUT names their digest."""
        hashed = RunningDigest()

        def attempt() -> None:
            if hashed.digest and self.has_blob(Descriptor(formats.LAYER, hashed.digest, hashed.size)):
                return
            upload = self._start_upload()
            reply = self._send("PATCH", upload, headers=OCTETS, content=lambda: hashed.through(content()), size=size)
            if reply.status_code in (400, 405, 411, 416, 501):
                raise _PatchRefused
            self._check_upload(reply, RunningDigest(size=size or hashed.size))
            on_hashed(hashed)
            self._finish_upload(_location(reply), hashed)

        if self._takes_patch:
            with suppress(_PatchRefused):
                return retrying(f"upload a layer to {self}", attempt)
        self._takes_patch = False
        for _ in hashed.through(content()):
            pass
        on_hashed(hashed)
        return self.put_blob(Descriptor(formats.LAYER, hashed.digest, hashed.size), content)


def _location(reply: requests.Response) -> str:
    return urljoin(reply.url, reply.headers.get("Location", ""))
