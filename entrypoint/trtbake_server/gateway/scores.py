"""Log probabilities, with the tokens spelled as clients get them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trtbake_server.gateway.decoding import INCOMPLETE, Pieces
from trtbake_server.gateway.generation import Score

# JSON has no infinity. This is OpenAI's value for a token that can't come.
LEAST_LOGPROB = -9999.0
# A byte-level vocabulary writes a printable byte as itself, and the others as the characters from 256 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + place): byte for place, byte in enumerate(_OTHERS)}


@dataclass(slots=True)
class ScoredToken:
    # Not always whole characters.
    spelling: bytes
    # None for a prompt's first token.
    logprob: float | None
    alternatives: Sequence[tuple[bytes, float]]
    # How many characters it adds to the text.
    length: int
    is_reasoning: bool = False


def scored(pieces: Pieces, token: int, score: Score | None, text: str, *, is_reasoning: bool = False) -> ScoredToken:
    if not score:
        return ScoredToken(spelling_of(pieces, token), None, (), len(text))
    others = [(spelling_of(pieces, other), max(LEAST_LOGPROB, logprob)) for other, logprob in score.alternatives]
    return ScoredToken(spelling_of(pieces, token), max(LEAST_LOGPROB, score.logprob), others, len(text), is_reasoning)


def spelling_of(pieces: Pieces, token: int) -> bytes:
    text = pieces.of_one_token.get(token) or pieces.of([token])
    if text and INCOMPLETE not in text:
        return text.encode()
    # A special token, or a part of a character.
    name: str = pieces.tokenizer.id_to_token(token) or ""
    if byte := re.fullmatch("<0x([0-9A-F]{2})>", name):
        return bytes.fromhex(byte[1])
    return bytes(map(BYTE_OF.__getitem__, name)) if text and set(name) <= BYTE_OF.keys() else name.encode()


def token_name(spelling: bytes) -> str:
    """OpenAI writes what is no whole character as bytes, so that two such tokens stay apart."""
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


def described(token: ScoredToken) -> dict[str, Any]:
    """As chat completions and responses have it."""

    def entry(spelling: bytes, logprob: float | None) -> dict[str, Any]:
        return {"token": token_name(spelling), "logprob": logprob, "bytes": list(spelling)}

    return entry(token.spelling, token.logprob) | {"top_logprobs": [entry(*other) for other in token.alternatives]}
