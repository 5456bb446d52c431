"""What the writers of all protocols share."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from trtbake_server.gateway.choice import Delta
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.events import Arguments, Call, End, Reasoning, Text
from trtbake_server.gateway.preparing import PreparedRequest

# ASCII only: some clients split lines at Unicode's line separators too.
compact = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(slots=True)
class Usage:
    prompt: int
    completion: int = 0
    # Of the prompt's tokens, and of the completion's.
    cached: int = 0
    reasoning: int = 0


class Writer(ABC):
    """Makes the text of one reply: server-sent events as the deltas come, or one JSON document at the end."""

    def __init__(self, prepared: PreparedRequest) -> None:
        self._prepared = prepared
        self.usage = Usage(sum(map(len, prepared.prompts)))

    def add(self, delta: Delta) -> str:
        """The events to send, if the reply is streamed."""
        self.usage.completion += len(delta.tokens)
        self.usage.reasoning += delta.reasoning_tokens
        # A prompt counts once, however many choices it has.
        if delta.cached_tokens and delta.index % self._prepared.request.n == 0:
            self.usage.cached += delta.cached_tokens
        return self._write(delta)

    @abstractmethod
    def _write(self, delta: Delta) -> str: ...

    @abstractmethod
    def end(self) -> str:
        """The last events, or the whole document."""

    @abstractmethod
    def error_event(self, error: ApiError) -> str:
        """Ends a stream that has begun."""


@dataclass
class Block:
    """A stretch of reasoning or of text, or one call."""

    index: int
    kind: type[Reasoning | Text | Call]
    call: Call | None = None
    text: str = ""
    scores: list[dict[str, Any]] = field(default_factory=list)


class BlockWriter(Writer):
    """For protocols whose answer is a row of blocks. A stream opens, extends and closes one after the other."""

    def __init__(self, prepared: PreparedRequest) -> None:
        super().__init__(prepared)
        self._blocks: list[Block] = []
        self._end: End | None = None
        self._has_begun = False
        self._unsent: list[str] = []

    def _write(self, delta: Delta) -> str:
        self._begin_once()
        for event in delta.events:
            if isinstance(event, End):
                self._end = event
                self._close_last()
            elif isinstance(event, Call):
                self._open(Block(len(self._blocks), Call, event))
            else:
                self._extend(event)
        return self._take()

    def _begin_once(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._begun()

    def _extend(self, event: Reasoning | Text | Arguments) -> None:
        if not isinstance(event, Arguments) and not (self._blocks and self._blocks[-1].kind is type(event)):
            self._open(Block(len(self._blocks), type(event)))
        self._blocks[-1].text += event.text
        self._extended(self._blocks[-1], event.text)

    def _open(self, block: Block) -> None:
        self._close_last()
        self._blocks.append(block)
        self._opened(block)

    def _close_last(self) -> None:
        if self._blocks:
            self._closed(self._blocks[-1])

    def _send(self, name: str, /, **fields: Any) -> None:
        if self._prepared.request.stream:
            self._unsent.append(f"event: {name}\ndata: {compact({'type': name, **fields})}\n\n")

    def _take(self) -> str:
        text, self._unsent = "".join(self._unsent), []
        return text

    @abstractmethod
    def _begun(self) -> None: ...

    @abstractmethod
    def _opened(self, block: Block) -> None: ...

    @abstractmethod
    def _extended(self, block: Block, text: str) -> None: ...

    @abstractmethod
    def _closed(self, block: Block) -> None: ...
