"""Read text that arrives in pieces as if it were all there.

A reader is a generator that yields whenever the text so far can't decide its next step. So what it finds never
depends on where the pieces were cut.
"""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

Result = TypeVar("Result")
Reading = Generator[None, None, Result]
Receiver = Callable[[str], object]


class Cursor:
    def __init__(self, reader: Callable[["Cursor"], Reading[None]]) -> None:
        self._unread, self._closed = "", False
        self._passed: list[str] = []
        self._reading = reader(self)

    def feed(self, text: str) -> None:
        self._unread += text
        next(self._reading, None)

    def close(self) -> None:
        self._closed = True
        next(self._reading, None)

    def passed(self) -> str:
        """All that was read since the last call of this method, apart from what `stream` gave away."""
        text, self._passed = "".join(self._passed), []
        return text

    def _cut(self, length: int) -> str:
        text, self._unread = self._unread[:length], self._unread[length:]
        return text

    def _pass(self, length: int) -> str:
        self._passed.append(text := self._cut(length))
        return text

    def peek(self) -> Reading[str]:
        """The next character, or "" at the end."""
        while not self._unread and not self._closed:
            yield
        return self._unread[:1]

    def character(self) -> Reading[str]:
        return self._pass(len((yield from self.peek())))

    def spaces(self) -> Reading[None]:
        while (yield from self.peek()).isspace():
            self._pass(len(self._unread) - len(self._unread.lstrip()))

    def sees(self, *marks: str) -> Reading[str]:
        """The longest of `marks` that comes next, or ""."""
        while self._may_grow_into(marks, 0):
            yield
        return max(filter(self._unread.startswith, marks), key=len, default="")

    def take(self, *marks: str) -> Reading[str]:
        return self._pass(len((yield from self.sees(*marks))))

    def word(self, *marks: str) -> Reading[str]:
        """The next mark after any spaces, or ""."""
        yield from self.spaces()
        return (yield from self.take(*marks))

    def before(self, marks: Sequence[str], receiver: Receiver | None = None) -> Reading[str]:
        """The text up to the next of `marks`, or to the end. `receiver` gets it as it comes."""
        pieces: list[str] = []

        def note(text: str) -> None:
            pieces.append(text)
            self._passed.append(text)
            if receiver:
                receiver(text)

        yield from self.stream(marks, note)
        return "".join(pieces)

    def stream(self, marks: Sequence[str], receiver: Receiver) -> Reading[None]:
        """Give away the text up to the next of `marks`, holding back only what may be the start of one."""
        first_characters, longest = {mark[0] for mark in marks}, max(map(len, marks), default=0)
        while True:
            text = self._unread
            found = clear = len(text)
            if not first_characters.isdisjoint(text):
                found = min((place for mark in marks if (place := text.find(mark)) >= 0), default=found)
                starts = (at for at in range(max(len(text) - longest + 1, 0), found) if text[at] in first_characters)
                clear = next((at for at in starts if self._may_grow_into(marks, at)), found)
            if clear:
                receiver(self._cut(clear))
            if self._closed or clear == found < len(text):
                return
            yield

    def _may_grow_into(self, marks: Sequence[str], start: int) -> bool:
        rest = self._unread[start:]
        return not self._closed and any(len(mark) > len(rest) and mark.startswith(rest) for mark in marks)
