"""Uploads that are cut off on the way. Each may only have been too slow, so it is sent again by itself."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from trtbake.errors import TrtbakeError
from trtbake.files import size_text
from trtbake.oci.formats import BLOCK
from trtbake.oci.refusals import Refusal
from trtbake.oci.retries import Attempts, BrokenOff, TransientFailure, registry_policy
from trtbake.oci.store import Content

T = TypeVar("T")
# Whatever ends an upload after this long may be a limit on its time. GHCR's is 10 minutes.
LONG_SECONDS = 300


class CutOff(Exception):
    def __init__(self, what: str, reason: str, sent: int, seconds: float) -> None:
        super().__init__(reason)
        self.what, self.sent, self.seconds = what, sent, seconds
        self.was_long = seconds >= LONG_SECONDS


@contextmanager
def watched(what: str, content: Content) -> Iterator[Content]:
    """Around the request that carries the content which is yielded."""
    sent, started = 0, time.monotonic()

    def counted() -> Iterator[bytes]:
        nonlocal sent, started
        sent, started = 0, time.monotonic()
        for chunk in content():
            sent += len(chunk)
            yield chunk

    try:
        yield counted
    except (TransientFailure, Refusal) as failure:
        seconds = time.monotonic() - started
        is_forbidden = isinstance(failure, Refusal) and failure.status == 403
        if sent < BLOCK or is_forbidden or (seconds < LONG_SECONDS and not isinstance(failure, BrokenOff)):
            raise
        raise CutOff(what, failure.args[0], sent, seconds) from failure


def alone(upload: Callable[[], T]) -> T:
    """For an upload that has no other beside it."""
    try:
        return upload()
    except CutOff as cut:
        return resend(cut, upload)


def resend(cut: CutOff, upload: Callable[[], T]) -> T:
    """For the caller to run when its other uploads have ended."""
    attempts = Attempts(cut.what, replace(registry_policy(), give_up=lambda *_: _too_slow(cut, attempts.failed)))
    while True:
        attempts.pause_after(TransientFailure(f"{cut}, so it goes alone"))
        try:
            return upload()
        except CutOff as again:
            cut = again
            if cut.was_long:
                raise _too_slow(cut, attempts.failed + 1) from again


def _too_slow(cut: CutOff, attempts: int) -> TrtbakeError:
    return TrtbakeError(
        f"can't {cut.what}, after {attempts} attempts: {cut}; the last had sent {size_text(cut.sent)} "
        f"in {cut.seconds:.1f} s, at {size_text(cut.sent / cut.seconds)}/s",
        f"A registry may limit an upload's time, as GHCR does to 10 minutes. Set `max_layer_size` well below "
        f"{size_text(cut.sent)} and run `build --push`, which compiles nothing again, or use a faster link: a base's "
        "layers and a mirror's can't be split. Finished blobs are not sent again.",
    )
