"""The repositories that this machine last pushed to, from which a registry can mount shared layers."""

from trtbake.cache import read_note, write_note
from trtbake.oci.repository import Repository

KEPT = 8


def recent(repository: Repository) -> list[str]:
    return list(read_note(["repositories", repository.host]) or ())


def remember(repository: Repository) -> None:
    names = list(dict.fromkeys([repository.name, *recent(repository)]))
    write_note(["repositories", repository.host], names[:KEPT])
