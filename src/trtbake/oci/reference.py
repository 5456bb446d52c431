"""Image references, split as Docker splits them."""

import ipaddress
import re
from dataclasses import dataclass

from trtbake.errors import Refused

DOCKER_HUB = "docker.io"
NAME = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9a-f:]+\])(?::[0-9]+)?"
TAG = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
REFERENCE = rf"(?:{HOST}/)?{NAME}(?:/{NAME})*(?::{TAG})?(?:@sha256:[0-9a-f]{{64}})?"


@dataclass(frozen=True)
class Reference:
    host: str
    repository: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        name, _, digest = text.partition("@")
        first, slash, rest = name.partition("/")
        is_host = slash and ("." in first or ":" in first or first == "localhost")
        host, path = (first, rest) if is_host else (DOCKER_HUB, name)
        repository, _, tag = path.partition(":")
        if host == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(host, repository, tag or None, digest or None)

    @classmethod
    def checked(cls, text: str) -> "Reference":
        """For a reference that a user typed."""
        if not re.fullmatch(REFERENCE, text):
            fix = "Write it like ghcr.io/org/name:TAG, ghcr.io/org/name@sha256:... or oci:DIR:TAG."
            raise Refused(f"`{text}` is not an image reference", fix)
        return cls.parse(text)

    def __str__(self) -> str:
        tag, digest = f":{self.tag}" if self.tag else "", f"@{self.digest}" if self.digest else ""
        return f"{self.host}/{self.repository}{tag}{digest}"


def pinned(image: str, digest: str | None) -> str:
    """`image@digest`. The tag stays for people to read; Docker goes by the digest."""
    return f"{image}@{digest}" if digest and "@" not in image else image


def is_loopback(hostname: str | None) -> bool:
    try:
        return hostname == "localhost" or ipaddress.ip_address(hostname or "").is_loopback
    except ValueError:
        return False
