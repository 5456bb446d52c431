"""One answer's text goes in, in pieces of any size, and its events come out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from trtbake_server.gateway.events import Event
from trtbake_server.gateway.parsing import harmony, json_calls, reasoning
from trtbake_server.gateway.parsing.calls import read_calls
from trtbake_server.gateway.parsing.cursor import Cursor, Reading, Receiver
from trtbake_server.gateway.parsing.dialects import PLAIN, Dialect
from trtbake_server.gateway.parsing.output import Output


@dataclass(frozen=True, kw_only=True)
class Expected:
    dialect: Dialect = PLAIN
    # The rendered prompt, whose end tells whether the template has opened the reasoning.
    prompt_end: str = ""
    # The schema of each tool's arguments, by its name.
    tools: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    several_calls: bool = True
    # Send a call as it is written. Otherwise it is sent once it is whole, and a broken one comes back as text.
    streams_calls: bool = False
    # What a guide holds the answer to. "arguments" are those of `forced_tool`.
    guided: Literal["text", "arguments", "calls", "calls_or_text"] | None = None
    forced_tool: str | None = None
    inline_reasoning: bool = False
    stops: Sequence[str] = ()
    keeps_stop: bool = False

    @property
    def marks(self) -> tuple[str, ...]:
        """The parser must see these, even where they are special tokens."""
        if self.guided:
            return ()
        if self.dialect.always_separate:
            return harmony.TOKENS
        calls = self.dialect.calls.tokens if self.dialect.calls and self.tools else ()
        return (*(self.dialect.reasoning_tags or ()), *calls)


class AnswerParser:
    """A chain of readers, each of which feeds the next. One that a request doesn't need is left out."""

    def __init__(self, expected: Expected) -> None:
        self._expected, self._may_stop = expected, True
        self._output = Output(
            expected.tools, several_calls=expected.several_calls, streams_calls=expected.streams_calls
        )
        self._cursors: list[Cursor] = []
        self._feed: Receiver = self._output.text
        self._put_first(self._reader_of_calls())
        # A forced call has no text, and a stop string could only break it.
        if any(expected.stops) and expected.guided not in ("arguments", "calls"):
            self._put_stops_first()
        self._put_first(self._reader_of_reasoning())

    @property
    def calls(self) -> int:
        """How many calls the client can make. It is 0 if it was streamed one that broke off."""
        return 0 if self._output.has_broken_call else self._output.calls

    @property
    def stop_string(self) -> str | None:
        return self._output.stop_string

    @property
    def is_reasoning(self) -> bool:
        return self._output.is_reasoning

    def add(self, text: str, may_stop: bool = True) -> list[Event]:
        self._may_stop = may_stop
        self._feed(text)
        return self._output.collect()

    def finish(self) -> list[Event]:
        for cursor in self._cursors:
            cursor.close()
        return self._output.collect()

    def _put_first(self, reader: Callable[[Cursor], Reading[None]] | None) -> None:
        if reader:
            self._cursors.insert(0, Cursor(reader))
            self._feed = self._cursors[0].feed

    def _reader_of_calls(self) -> Callable[[Cursor], Reading[None]] | None:
        expected, output = self._expected, self._output
        if expected.guided == "arguments":
            return partial(json_calls.read_arguments, output=output, name=expected.forced_tool or "")
        if expected.guided == "calls_or_text":
            return partial(json_calls.read_calls_or_text, output=output)
        syntax = {None: expected.dialect.calls, "calls": json_calls.GUIDED_CALLS}.get(expected.guided)
        return partial(read_calls, output=output, syntax=syntax) if syntax and expected.tools else None

    def _put_stops_first(self) -> None:
        onward, given = self._feed, [stop for stop in self._expected.stops if stop]
        # One that begins with another could never come first, and would only be waited for.
        stops = [stop for stop in given if not any(stop != other and stop.startswith(other) for other in given)]

        def read(cursor: Cursor) -> Reading[None]:
            yield from cursor.stream(stops, onward)
            if found := (yield from cursor.take(*stops)):
                onward(found if self._expected.keeps_stop else "")
                self._output.stop_string = found

        self._put_first(read)
        watch = self._feed
        self._feed = lambda text: watch(text) if self._may_stop else onward(text)

    def _reader_of_reasoning(self) -> Callable[[Cursor], Reading[None]] | None:
        expected = self._expected
        common: dict[str, Any] = {"output": self._output, "answer": self._feed, "prompt": expected.prompt_end}
        if expected.guided:
            return None
        if expected.dialect.always_separate:
            return partial(harmony.read_channels, **common)
        tags = expected.dialect.reasoning_tags
        return partial(reasoning.read_tagged, tags=tags, inline=expected.inline_reasoning, **common) if tags else None
