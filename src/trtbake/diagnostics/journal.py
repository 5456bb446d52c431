"""What one run leaves in the cache's `logs`: a folder for each entry, with a numbered file for each log and fact.

Secrets are taken out on the way in, as a later `report` may no longer know them. What can't be written is let go,
so that a log never fails a build.
"""

import itertools
import json
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from trtbake.files import cache_root, hold

# The suffixes of a file whose text was on the screen too, and of one whose text was not.
SHOWN, UNSHOWN = ".log", ".txt"
MESSAGES_KEPT = 5000


def logs_folder() -> Path:
    return cache_root() / "logs"


class Journal:
    def __init__(self) -> None:
        # The entry that is being worked on. What belongs to none goes to the top of the folder.
        self.entry = ""
        # The entries for which a tool was run, or the base was asked.
        self.tried: set[str] = set()
        self.needs_report = False
        self.messages: deque[str] = deque(maxlen=MESSAGES_KEPT)
        self._notes: defaultdict[str, dict[str, Callable[[], object]]] = defaultdict(dict)
        self._numbers = itertools.count(1)

    @cached_property
    def folder(self) -> Path:
        """Made when it is first needed."""
        folder = logs_folder() / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:6]}"
        hold(folder)
        folder.mkdir(mode=0o700, parents=True)
        return folder

    @cached_property
    def _redact(self) -> Callable[[str], str]:
        from trtbake.diagnostics.secrets import redactor

        return redactor()

    def note(self, title: str, find: Callable[[], object]) -> None:
        """A fact about the entry. It is worked out only if the entry gets a log, so a quick run pays nothing."""
        self._notes[self.entry][title] = find

    def keep(self, title: str, content: object, *, shown: bool = False) -> None:
        with self.log(title, shown=shown) as write:
            write(content if isinstance(content, str) else json.dumps(content, indent=2, default=str) + "\n")

    @contextmanager
    def log(self, title: str, *, shown: bool = False) -> Iterator[Callable[[str], None]]:
        """Gives a function that appends whole lines. Each is on the disk at once, even if this process is killed."""
        self.tried.add(self.entry)
        for subject, find in self._notes.pop(self.entry, {}).items():
            with suppress(Exception):
                self.keep(subject, find())
        file = None
        with suppress(OSError):
            (folder := self.folder / quote(self.entry, safe="")).mkdir(parents=True, exist_ok=True)
            name = f"{next(self._numbers):04}-{title.replace(' ', '-')}{SHOWN if shown else UNSHOWN}"
            file = (folder / name).open("wb", buffering=0)

        def write(text: str) -> None:
            if file:
                with suppress(Exception):
                    file.write(self._redact(text).encode(errors="replace"))

        try:
            yield write
        finally:
            if file:
                with suppress(OSError):
                    file.close()


journal = Journal()
