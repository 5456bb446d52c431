"""One answer in the making: the engine's steps go in, and events come out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trtbake_server.gateway.decoding import Decoder
from trtbake_server.gateway.events import End, Event, Text
from trtbake_server.gateway.generation import Score, Step
from trtbake_server.gateway.parsing.parser import AnswerParser
from trtbake_server.gateway.preparing import PreparedRequest
from trtbake_server.gateway.scores import ScoredToken, scored


@dataclass(slots=True)
class Delta:
    """What a step adds to a choice."""

    index: int
    events: list[Event] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    scores: list[ScoredToken] = field(default_factory=list)
    reasoning_tokens: int = 0
    cached_tokens: int = 0

    @property
    def end(self) -> End | None:
        return last if self.events and isinstance(last := self.events[-1], End) else None


class Choice:
    def __init__(self, prepared: PreparedRequest, index: int) -> None:
        self._prepared, self._index, self._generation = prepared, index, prepared.generations[index]
        self._decoder = Decoder(
            prepared.pieces, continues_text=prepared.continues_text, visible=prepared.visible_tokens
        )
        self._parser = AnswerParser(prepared.expected)
        self._echo = prepared.echoes[index // prepared.request.n] if prepared.echoes else None
        self._only_echoes = prepared.request.answer_limit == 0
        # The end token is not counted: the engine keeps `end_id` to itself, so the others are treated alike.
        self.token_count = 0
        self.stopped = False

    def add(self, step: Step) -> Delta:
        delta, prepared, parser = self._new_delta(step.prompt_scores), self._prepared, self._parser
        delta.cached_tokens, min_tokens = step.cached_tokens or 0, prepared.request.min_tokens
        for place, token in enumerate(() if self._only_echoes else step.tokens):
            # A speculative step can reach beyond the limit.
            if self.token_count == self._generation.max_tokens:
                break
            if token in prepared.end_tokens and self.token_count >= min_tokens:
                if self._generation.scores_prompt:
                    delta.scores.append(scored(prepared.pieces, token, step.scores[place], ""))
                self.stopped = True
                break
            self.token_count += 1
            text, was_reasoning = self._decoder.add(token), parser.is_reasoning
            delta.tokens.append(token)
            delta.events += parser.add(text, may_stop=self.token_count >= min_tokens)
            delta.reasoning_tokens += (is_reasoning := was_reasoning or parser.is_reasoning)
            if step.scores:
                delta.scores.append(scored(prepared.pieces, token, step.scores[place], text, is_reasoning=is_reasoning))
            if parser.stop_string is not None:
                self.stopped = True
                break
        return delta

    def finish(self) -> Delta:
        delta, parser = self._new_delta(()), self._parser
        if parser.stop_string is None:
            delta.events += parser.add(self._decoder.flush())
        delta.events += parser.finish()
        ran_out = not self.stopped and self.token_count >= self._generation.max_tokens
        if self._only_echoes or (ran_out and not parser.calls and parser.stop_string is None):
            delta.events.append(End("length"))
        else:
            delta.events.append(End("tool_calls" if parser.calls else "stop", parser.stop_string))
        return delta

    def _new_delta(self, prompt_scores: Sequence[Score]) -> Delta:
        """The first one starts with the echo."""
        delta = Delta(self._index)
        if self._echo is not None:
            delta.events.append(Text(self._echo))
            self._echo = None
            if self._generation.scores_prompt:
                pieces = self._prepared.pieces
                decoder = Decoder(pieces, continues_text=False, visible=self._prepared.visible_tokens)
                pairs = zip(self._generation.prompt, [None, *prompt_scores], strict=False)
                delta.scores += [scored(pieces, token, score, decoder.add(token)) for token, score in pairs]
        return delta
