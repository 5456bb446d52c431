"""The near end of one connection: hand over the command and its files, and show what comes back."""

import base64
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from trtbake import progress
from trtbake.deploy.docker_run import shifted_ports
from trtbake.diagnostics.journal import journal
from trtbake.diagnostics.report import FAILURE, REPORT
from trtbake.errors import Refused, TrtbakeError
from trtbake.files import write_atomically
from trtbake.progress import say
from trtbake.recipe import lock
from trtbake.serve.endpoint import LOOPBACK
from trtbake.ship.remote.connection import Connection, connected
from trtbake.ship.remote.luggage import Luggage
from trtbake.ship.remote.secrets import Secrets
from trtbake.ship.remote.wire import BEAT_SECONDS, BLOCK_BYTES, INTERRUPTED, RESULTS, Closed, Request, Wire


class Left(BaseException):
    """This process was told to end by a signal, which is no reason to stop the far command."""


@dataclass(kw_only=True)
class NearSide:
    request: Request
    secrets: Secrets
    # The local files of the request.
    files: Mapping[str, Path]
    luggage: Luggage | None
    # Where the far command's result files go.
    results: Path | None
    # This machine's ports for a server, by name.
    ports: Mapping[str, int]
    show: Callable[[str], object]
    _addresses: dict[str, str] = field(default_factory=dict)
    _report: Path | None = None

    def run(self) -> int:
        """The far command's exit code."""
        host, started = self.request.host, False
        try:
            with connected(host, forwards=self.request.serves) as connection:
                offset = self._hand_over(connection.wire)
                started = True
                with _attending(connection.wire):
                    if offset is not None:
                        self._forward(connection, offset)
                    status = self._follow(connection.wire)
                with suppress(Closed):
                    connection.wire.send(received=True)
                return status
        except Left as left:
            with suppress(OSError):  # After a hangup the terminal is gone.
                say(f"Left {host}. {self._what_goes_on()}")
            return 128 + int(left.args[0])
        except Closed:
            fix = self._what_goes_on() if started else "Run this again. What was copied is kept."
            raise Lost(f"the connection to {host} was lost", fix) from None

    def _what_goes_on(self) -> str:
        if self.request.serves:
            return "The server there ends by itself, but a build is finished first. Run this again to go on."
        return "The work goes on there. Run the same command again to follow it."

    def _hand_over(self, wire: Wire) -> int | None:
        """The offset of the far server's ports."""
        wire.send(**asdict(self.request))
        if "lacking" in (message := _next(wire)):
            title = f"Copying {message['count']} of {len(self.files)} local files to {self.request.host}"
            with progress.transfer(title, message["lacking"]) as advance:
                while "copied" not in (message := _next(wire)):
                    self._copy(message["name"], message["start"], wire, advance)
            _next(wire)
        wire.send(**asdict(self.secrets))
        offset: int | None = _next(wire)["port_offset"]
        return offset

    def _copy(self, name: str, start: int, wire: Wire, advance: progress.Advance) -> None:
        with self.files[name].open("rb") as file:
            file.seek(start)
            while (left := self.request.files[name][1] - file.tell()) > 0:
                if not (block := file.read(min(left, BLOCK_BYTES))):
                    raise Refused(f"{file.name} changed while it was copied", "Wait until nothing writes to it.")
                try:
                    wire.write(block)
                except Closed:
                    _next(wire)  # It may have said why, as on a full disk.
                    raise
                advance(len(block))

    def _forward(self, connection: Connection, offset: int) -> None:
        pairs = {self.ports[name]: port for name, port in shifted_ports(offset).items()}
        connection.forward(pairs)
        self._addresses = {f"{LOOPBACK}:{there}": f"{LOOPBACK}:{here}" for here, there in pairs.items()}

    def _follow(self, wire: Wire) -> int:
        while True:
            match _next(wire):
                case {"out": text}:
                    for there, here in self._addresses.items():
                        text = text.replace(there, here)
                    self.show(text)
                case {"err": text}:
                    sys.stderr.write(text.replace(RESULTS, str(self.results)) if self.results else text)
                case {"lock": text} if self.luggage:
                    with tempfile.TemporaryDirectory() as folder:
                        (copy := Path(folder, self.luggage.lock_path.name)).write_bytes(text.encode())
                        self.luggage.take_in(lock.read(copy))
                # The far side chooses the name, and must not reach other files of this machine with it.
                case {"result": name, "content": content} if self.results and _stays_inside(name):
                    write_atomically(self.results / name, base64.b64decode(content))
                case {"report": text}:
                    # With a failure on record, `report` finds it.
                    journal.keep(FAILURE, f"The command failed on {self.request.host}.", shown=True)
                    write_atomically(journal.folder / REPORT, text)
                    self._report = journal.folder / REPORT
                case {"status": status}:
                    if self._report and status != INTERRUPTED:
                        say(f"To report this, attach {self._report}")
                    return int(status)


class Lost(Refused):
    """Like a refusal it needs no report, since nothing failed that trtbake could mend. But work was done."""

    exit_code = 1


def _stays_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _next(wire: Wire) -> dict[str, Any]:
    if "failure" in (message := wire.receive()):
        raise (Refused if message["refused"] else TrtbakeError)(message["failure"], message["fix"])
    return message


@contextmanager
def _attending(wire: Wire) -> Iterator[None]:
    """Keep telling the far side that this one is there. Ctrl-C stops the far command, and a second one leaves."""
    over = threading.Event()

    def beat() -> None:
        with suppress(Closed):
            while not over.wait(BEAT_SECONDS):
                wire.send()

    def stop() -> None:
        with suppress(Closed):
            wire.send(stop=True)

    def pass_on(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # A handler must not wait for the wire, which the code that it interrupts may hold.
        threading.Thread(target=stop, daemon=True).start()

    def leave(number: int, _: object) -> NoReturn:
        raise Left(number)

    handlers: dict[int, Callable[[int, Any], object]] = {
        signal.SIGINT: pass_on,
        signal.SIGTERM: leave,
        signal.SIGHUP: leave,
    }
    heeded = (number for number in handlers if signal.getsignal(number) != signal.SIG_IGN)
    before = {number: signal.signal(number, handlers[number]) for number in heeded}
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        for number, handler in before.items():
            signal.signal(number, handler)
