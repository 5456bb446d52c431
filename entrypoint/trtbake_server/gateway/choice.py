"""One answer in the making: tokens go in, and the text that is safe to send comes out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trtbake_server.gateway.decoding import Decoder, Pieces, Scanner
from trtbake_server.gateway.jobs import PreparedRequest
from trtbake_server.gateway.schema import CompletionRequest
from trtbake_server.gateway.tool_calls import CallFinder


@dataclass(slots=True)
class Delta:
    index: int
    text: str
    tokens: Sequence[int]
    # Only the last delta of a choice has these.
    finish_reason: str | None = None
    calls: Sequence[dict[str, Any]] = ()


class Choice:
    def __init__(self, job: PreparedRequest, index: int, pieces: Pieces) -> None:
        request, tools = job.request, job.tools
        self.pieces = pieces
        self._index, self.end_tokens, self._min_tokens = index, job.end_tokens, request.min_tokens
        self._max_tokens = job.generations[index].max_tokens
        continues_text = isinstance(request, CompletionRequest)
        self._decoder = Decoder(pieces, continues_text=continues_text, visible=job.visible_tokens)
        self._stops = Scanner(stops) if (stops := [stop for stop in request.stop if stop]) else None
        self._calls = None
        if tools and job.tool_format:
            self._calls = CallFinder(job.tool_format, tools.parameters, several=tools.several)
        self._echo = job.echoes[index // request.n] if job.echoes else ""
        # The end token is not counted: the engine keeps `end_id` to itself, so the others are treated alike.
        self.token_count = 0
        self.stopped = False

    @property
    def is_plain(self) -> bool:
        """Whether a token that is whole by itself, and no end token, would only be counted and add its text."""
        return not (self._stops or self._calls or self.stopped) and self._decoder.is_plain

    def add(self, tokens: Sequence[int]) -> Delta:
        text, self._echo = self._echo, ""
        before = self.token_count
        for token in tokens:
            may_end = self.token_count >= self._min_tokens
            if may_end and token in self.end_tokens:
                self.stopped = True
                break
            self.token_count += 1
            piece = self._decoder.add(token)
            if self._stops and self.token_count >= self._min_tokens:
                text += self._stops.add(piece)
                if self._stops.found:
                    self.stopped = True
                    break
            else:
                text += piece
        return Delta(self._index, self._calls.add(text) if self._calls else text, tokens[: self.token_count - before])

    def finish(self) -> Delta:
        text = self._echo
        if not (self._stops and self._stops.found):
            text += (self._stops.held if self._stops else "") + self._decoder.flush()
        reason = "stop" if self.stopped or self.token_count < self._max_tokens else "length"
        if not self._calls:
            return Delta(self._index, text, (), reason)
        text = self._calls.add(text)
        held, calls = self._calls.finish()
        return Delta(self._index, text + held, (), "tool_calls" if calls else reason, calls)
