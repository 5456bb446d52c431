"""Turn tokens into text as they come.

Tokens pass one at a time, so the text doesn't depend on how they were grouped, or on whether it is streamed.
"""

from collections.abc import Mapping, Sequence
from typing import Any

INCOMPLETE = "\ufffd"
# Bytes that never make a character would otherwise be decoded again with every further token.
MOST_PENDING_TOKENS = 256


class Pieces:
    """The text that tokens add in mid-sentence. Decoded alone, a SentencePiece token loses its leading space."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._anchor = tokenizer.encode("a", add_special_tokens=False).ids
        self._anchor_length = len(tokenizer.decode(self._anchor))
        self.of_one_token: dict[int, str] = {}

    def of(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode([*self._anchor, *tokens]))[self._anchor_length :]


class Decoder:
    def __init__(self, pieces: Pieces, *, continues_text: bool, visible: Mapping[int, str]) -> None:
        """Special tokens give no text, except those in `visible`."""
        self._pieces, self._started, self._visible = pieces, continues_text, visible
        self._pending: list[int] = []
        self._given = 0

    def add(self, token: int) -> str:
        if token in self._visible:
            return self.flush() + self._visible[token]
        is_alone = self._started and not self._pending
        if is_alone and (piece := self._pieces.of_one_token.get(token)) is not None:
            return piece
        self._pending.append(token)
        text = self._pending_text()
        if text.endswith(INCOMPLETE) and len(self._pending) < MOST_PENDING_TOKENS:
            new = text.rstrip(INCOMPLETE)[self._given :]
            self._given += len(new)
            return new
        if is_alone:
            self._pieces.of_one_token[token] = text
        return self._settle(text)

    def flush(self) -> str:
        return self._settle(self._pending_text()) if self._pending else ""

    def _pending_text(self) -> str:
        return self._pieces.of(self._pending) if self._started else str(self._pieces.tokenizer.decode(self._pending))

    def _settle(self, text: str) -> str:
        new = text[self._given :]
        # A lone SentencePiece space gives no text at the start, but the next token's space then counts.
        self._started = self._started or bool(self._pieces.of(self._pending))
        self._pending, self._given = [], 0
        return new
