"""Move blobs into a store, several at a time, leaving out those that it has or can mount."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol, TypeVar

from trtbake import progress
from trtbake.files import size_text
from trtbake.oci.formats import Descriptor, WrongDigest
from trtbake.oci.options import USUAL_PARALLEL
from trtbake.oci.store import RunningDigest, Store
from trtbake.oci.uploads import CutOff, alone, resend

T = TypeVar("T")
Outcome = Literal["sent", "mounted", "there already"]


class Blob(Protocol):
    @property
    def expected_size(self) -> int:
        """For progress."""

    @property
    def exact_size(self) -> int | None: ...

    def describe(self) -> Descriptor | None:
        """None where the digest is best found while sending."""

    def content(self) -> Iterable[bytes]: ...

    def on_hashed(self, hashed: RunningDigest) -> None: ...

    def forget(self) -> None:
        """The destination found another digest."""


@dataclass(frozen=True)
class StoredBlob:
    source: Store
    descriptor: Descriptor

    @property
    def expected_size(self) -> int:
        return self.descriptor.size

    @property
    def exact_size(self) -> int:
        return self.descriptor.size

    def describe(self) -> Descriptor:
        return self.descriptor

    def content(self) -> Iterable[bytes]:
        return self.source.blob(self.descriptor)

    def on_hashed(self, hashed: RunningDigest) -> None:
        """Its digest was known."""

    def forget(self) -> None:
        """Nothing is remembered about it."""


def stored_blobs(source: Store, descriptors: Iterable[Descriptor]) -> list[StoredBlob]:
    return list({item.digest: StoredBlob(source, item) for item in descriptors}.values())


def in_parallel(action: Callable[[T], object], items: Iterable[T], parallel: int = USUAL_PARALLEL) -> None:
    """After a failure nothing more is started, and what is running is finished, as the next run can use it."""
    pool = ThreadPoolExecutor(parallel)
    try:
        for future in as_completed([pool.submit(action, item) for item in items]):
            future.result()
    except BaseException as error:
        pool.shutdown(wait=isinstance(error, Exception), cancel_futures=True)
        raise
    pool.shutdown()


def send(blobs: Sequence[Blob], target: Store, parallel: int = USUAL_PARALLEL, *, quiet: bool = False) -> None:
    sizes: dict[Outcome, list[int]] = {"sent": [], "mounted": [], "there already": []}
    put_off: list[tuple[CutOff, Blob]] = []
    held_back: list[Blob] = []
    total = sum(blob.expected_size for blob in blobs)
    with progress.transfer(f"Sending to {target}", total, quiet=quiet) as advance:

        def send_one(blob: Blob) -> None:
            sizes[_send(blob, target, advance)].append(blob.expected_size)

        def send_or_put_off(blob: Blob) -> None:
            # The others would each use up the registry's time limit too.
            if any(cut.was_long for cut, _ in put_off):
                held_back.append(blob)
                return
            try:
                send_one(blob)
            except CutOff as cut:
                put_off.append((cut, blob))

        # The largest first, so that no long upload is left to run by itself at the end.
        in_parallel(send_or_put_off, sorted(blobs, key=lambda blob: -blob.expected_size), parallel)
        for cut, blob in put_off:
            resend(cut, partial(send_one, blob))
        for blob in held_back:
            alone(partial(send_one, blob))
    if not quiet:
        counts = (f"{len(found)} {outcome} ({size_text(sum(found))})" for outcome, found in sizes.items() if found)
        progress.say(f"Blobs: {', '.join(counts)}")


def _send(blob: Blob, target: Store, advance: progress.Advance) -> Outcome:
    shown = 0

    def content() -> Iterator[bytes]:
        nonlocal shown
        advance(-shown)
        shown = 0
        for chunk in blob.content():
            yield chunk
            shown += len(chunk)
            advance(len(chunk))

    outcome: Outcome = "sent"
    try:
        if not (descriptor := blob.describe()):
            target.put_new_blob(content, blob.exact_size, blob.on_hashed)
        elif target.has_blob(descriptor):
            outcome = "there already"
        elif target.borrow_blob(descriptor):
            outcome = "mounted"
        else:
            target.put_blob(descriptor, content)
    except WrongDigest:
        blob.forget()
        raise
    except CutOff:
        advance(-shown)
        raise
    advance(blob.expected_size - shown)
    return outcome
