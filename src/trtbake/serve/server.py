"""A server that runs for the length of a `with` block, and never outlives trtbake."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from trtbake.bake.host import for_this_host
from trtbake.diagnostics.journal import journal
from trtbake.errors import TrtbakeError
from trtbake.oci.docker import gpu_failure
from trtbake.serve.client import Client
from trtbake_server.settings import STOP_MARGIN_SECONDS, Settings

STOP_SECONDS = Settings.drain_seconds + 2 * STOP_MARGIN_SECONDS
LOG_LINES = 25
# Its input ends without a line only if trtbake was killed. It then stops the process $0, and runs its arguments.
GUARD = 'read -r _ || { kill "$0"; "$@"; }'


class NotReady(TrtbakeError):
    """The server has ended, or its time to start is over."""


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    environment: Mapping[str, str]
    # Opens a connection to its OpenAI API, where it serves `model`.
    connect: Callable[[], socket.socket]
    model: str
    # Ends a container, which killing `docker run` would leave behind.
    remove: Sequence[str] = ()


@dataclass(frozen=True)
class Server:
    process: "subprocess.Popen[bytes]"
    client: Client
    # None where the server's output goes to the terminal.
    log: IO[bytes] | None

    def wait_until_ready(self, seconds: float = float("inf")) -> None:
        """The entrypoint has a deadline of its own: it ends if loading takes too long."""
        deadline = time.monotonic() + seconds
        while not self.client.is_ready():
            if self.process.poll() is not None:
                raise self.ended()
            if time.monotonic() > deadline:
                raise NotReady(f"the server is not ready after {seconds} s", "Allow it more time.")
            time.sleep(0.2)

    def ended(self) -> TrtbakeError:
        output = ""
        if self.log:
            self.log.seek(0)
            output = self.log.read().decode(errors="replace")
        # Triton ends its log with tables, in which only the rows of models that failed tell anything.
        lines = [line for line in output.splitlines() if "UNAVAILABLE" in line or not line.startswith(("|", "+"))]
        tail = "".join(f"\n    {' '.join(line.split())}" for line in lines[-LOG_LINES:])
        if failure := gpu_failure(output):
            return for_this_host(failure)
        return NotReady(
            f"the server ended with status {self.process.returncode}{tail and ':'}{tail}",
            "Its last lines above give the reason.",
        )


@contextmanager
def running(launch: Launch, *, quiet: bool = True) -> Iterator[Server]:
    # A file and not a pipe, which would break under a server that is still draining after trtbake was killed.
    with tempfile.TemporaryFile() as log, _followed(log, launch, quiet=quiet):
        # In a session of its own, so that Ctrl-C reaches it once, from here, and it can drain.
        process = subprocess.Popen(
            launch.command,
            env=launch.environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, str(process.pid), *launch.remove],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            yield Server(process, Client(launch.connect, launch.model), log if quiet else None)
        finally:
            _stop(process, launch.remove)
            guard.communicate(b"\n")


@contextmanager
def _followed(file: IO[bytes], launch: Launch, *, quiet: bool) -> Iterator[None]:
    """Pass what is written to the file on to the journal, and unless `quiet` to the terminal."""
    over = threading.Event()

    def follow() -> None:
        offset, last = 0, False
        while not last:
            last = over.wait(0.1)
            read = os.pread(file.fileno(), os.fstat(file.fileno()).st_size - offset, offset)
            # Whole lines only, as half a secret would not be known for one.
            end = len(read) if last else read.rfind(b"\n") + 1
            offset += end
            log(text := read[:end].decode(errors="replace"))
            if not quiet:
                print(text, end="", file=sys.stderr, flush=True)

    with journal.log("server", shown=not quiet) as log:
        log(f"$ {shlex.join(launch.command)}\n")
        (follower := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            follower.join()


def _stop(process: "subprocess.Popen[bytes]", remove: Sequence[str]) -> None:
    process.terminate()  # `docker run` passes it on to the container.
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        if remove:
            subprocess.run(remove, capture_output=True)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
