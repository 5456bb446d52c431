"""The repositories that this machine last pushed to, from which a registry can mount shared layers."""

import json
from pathlib import Path

from trtbake.files import cache_root, fingerprint, write_atomically
from trtbake.oci.repository import Repository

FORMAT_VERSION = 1
KEPT = 8


def _note(repository: Repository) -> Path:
    return cache_root() / "hashes" / fingerprint(["repositories", FORMAT_VERSION, repository.host])


def recent(repository: Repository) -> list[str]:
    try:
        return list(json.loads(_note(repository).read_text()))
    except (OSError, ValueError):
        return []


def remember(repository: Repository) -> None:
    names = list(dict.fromkeys([repository.name, *recent(repository)]))
    write_atomically(_note(repository), json.dumps(names[:KEPT]))
