"""Commands take turns to change models.yaml and models.lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trtbake.cache import exclusively
from trtbake.files import alone_in, fingerprint, writing_to


@contextmanager
def editing(file: Path) -> Iterator[None]:
    """The folder's lock holds whatever cache a command has, and the cache's also between the hosts of an NFS share."""
    file = file.resolve()
    with writing_to(file.parent):
        file.parent.mkdir(parents=True, exist_ok=True)
    with exclusively("lock-files", fingerprint(str(file)), quietly=True), alone_in(file.parent):
        yield
