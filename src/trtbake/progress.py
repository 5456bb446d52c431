"""Progress on stderr: bars on a terminal, plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from trtbake.diagnostics.journal import journal
from trtbake.files import size_text

Advance = Callable[[int], None]
SECONDS_BETWEEN_LINES = 10


def say(message: object) -> None:
    journal.messages.append(str(message))
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


@contextmanager
def step(title: str) -> Iterator[None]:
    """Announce a step whose size is unknown, and say how long it took if that was noticeable."""
    say(f"{title} ...")
    started = time.monotonic()
    yield
    if (seconds := time.monotonic() - started) >= 2:
        say(f"{title}: done in {seconds:.0f} s")


@contextmanager
def transfer(title: str, total: int, *, quiet: bool = False) -> Iterator[Advance]:
    """Show bytes done and time left. The function that is yielded may be called from any thread."""
    if quiet:
        yield lambda count: None
        return
    if not sys.stderr.isatty():
        with step(f"{title} ({size_text(total)})"):
            yield _line_reporter(title, total)
        return

    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False) as bars:
        task = bars.add_task(title, total=total)
        yield lambda count: bars.advance(task, count)
        bars.update(task, completed=total)


def _line_reporter(title: str, total: int) -> Advance:
    lock = threading.Lock()
    started = reported = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, reported
        with lock:
            done += count
            now = time.monotonic()
            if done > 0 and now - reported >= SECONDS_BETWEEN_LINES:
                reported = now
                left = max(total - done, 0) * (now - started) / done
                say(f"{title}: {size_text(done)} of {size_text(total)}, about {left:.0f} s left")

    return advance


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    for line in table_lines(rows):
        print(line)
