"""Read the headers of weights on the Hub by range requests. Nothing is retried: a build reads the files anyway."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx2
from huggingface_hub import constants, errors, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from trtbake.model.headers import Tensor, damaged, parse_header
from trtbake.model.snapshot import Snapshot

# Enough for the header of a file with about 800 tensors, so that one request is usual.
FIRST_REQUEST_BYTES = 100_000
PARALLEL_REQUESTS = 8


class NotServed(Exception):
    """The answer is not the part of the file that was asked for."""


class _RemoteFile:
    def __init__(self, url: str) -> None:
        self.url = url
        self.start = b""
        self.size: int | None = None

    def first_bytes(self, count: int) -> bytes:
        if count > len(self.start):
            self._request(max(count, FIRST_REQUEST_BYTES))
        return self.start[:count]

    def _request(self, count: int) -> None:
        headers = {**build_hf_headers(), "Range": f"bytes=0-{count - 1}", "Accept-Encoding": "identity"}
        with get_session().stream("GET", self.url, headers=headers, timeout=constants.HF_HUB_ETAG_TIMEOUT) as answer:
            # The body stays unread, since a mirror that ignores the range is sending the whole file.
            if answer.status_code != httpx2.codes.PARTIAL_CONTENT:
                raise NotServed
            total = answer.headers.get("Content-Range", "").rpartition("/")[2]
            self.size = int(total) if total.isdecimal() else None
            received = bytearray()
            for block in answer.iter_bytes():
                received += block
                if len(received) > count:
                    raise NotServed
        self.start = bytes(received)


def _tensors(snapshot: Snapshot, name: str) -> dict[str, Tensor]:
    file = _RemoteFile(hf_hub_url(snapshot.source, name, revision=snapshot.commit))
    if not (header := parse_header(file.first_bytes)):
        raise NotServed  # Only the file's hash can tell whether the file or a proxy is at fault.
    if file.size is not None and file.size != header.file_size:
        raise damaged(name)
    return header.tensors


def tensors_of(snapshot: Snapshot, names: Sequence[str]) -> dict[str, dict[str, Tensor]] | None:
    """By file, or None unless all are served. The first goes alone, so that a mirror without ranges is asked once."""
    read = partial(_tensors, snapshot)
    try:
        first = read(names[0])
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return dict(zip(names, [first, *pool.map(read, names[1:])], strict=True))
    except (NotServed, httpx2.HTTPError, errors.OfflineModeIsEnabled):
        return None
