"""What the two ends say to each other through ssh: lines of JSON, and the bytes of files. Standard library only."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

# A login script may print anything before it.
GREETING = b"trtbake is here\n"
# Either end says something this often, and takes so long a silence for a connection that is gone.
BEAT_SECONDS, SILENT_SECONDS = 5, 60
BLOCK_BYTES = 1 << 20
INTERRUPTED = 130
# The far command's folder for files that come back.
RESULTS = "trtbake-results"


class Closed(Exception):
    """The other end is gone."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """All that the far side is told about a command. It holds no secret."""

    host: str
    program: str
    origin: Mapping[str, object]
    arguments: Sequence[str]
    variables: Mapping[str, str]
    # Where the command runs, under its job's folder. Deep enough that a path with `..` stays inside.
    folder: str = "."
    # By their paths from there: the content of small files, and the digest and size of others.
    texts: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    lock: str | None = None
    needs_docker: bool = False
    wants_gpu: bool = False
    # A server, which runs until it is stopped.
    serves: bool = False


class Wire:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing, self._turn = incoming, outgoing, threading.Lock()

    def write(self, content: bytes) -> None:
        try:
            with self._turn:
                self._outgoing.write(content)
                self._outgoing.flush()
        except (OSError, ValueError):
            raise Closed from None

    def read(self, size: int) -> bytes:
        if not (content := self._incoming.read(size)):
            raise Closed
        return content

    def send(self, **message: object) -> None:
        self.write(json.dumps(message).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        if not (line := self._incoming.readline()).endswith(b"\n"):
            raise Closed
        return dict(json.loads(line))
