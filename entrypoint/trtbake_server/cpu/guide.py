"""Guided decoding with llguidance."""

from functools import lru_cache
from typing import Any

import numpy
from llguidance import LLMatcher, LLTokenizer

JSON_STYLE: Any = {
    # Given free white space, a small model may write nothing else.
    "whitespace_flexible": False,
    "item_separator": ", ?",
    "key_separator": ": ?",
}


def grammar_of(kind: str, guide: str) -> str:
    """`kind` is the value of TensorRT-LLM's `guided_decoding_guide_type`."""
    if kind not in ("json_schema", "regex"):
        raise ValueError("guided_decoding_guide_type must be json_schema or regex")
    is_regex = kind == "regex"
    grammar = LLMatcher.grammar_from_regex(guide) if is_regex else LLMatcher.grammar_from_json_schema(guide, JSON_STYLE)
    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar)
    if failed:
        raise ValueError(messages[0].partition("\n")[0])
    return grammar


@lru_cache(2)
def _tokenizer(path: str, end_id: int) -> LLTokenizer:
    return LLTokenizer(path, eos_token=end_id)


class GrammarGuide:
    def __init__(self, grammar: str, tokenizer_path: str, *, end_id: int, vocabulary: int) -> None:
        if end_id < 0:
            raise ValueError("a guided request needs an end_id")
        self._matcher = LLMatcher(_tokenizer(tokenizer_path, end_id), grammar, log_level=0)
        self._vocabulary = vocabulary

    def allowed(self) -> Any:
        bits = numpy.frombuffer(self._matcher.compute_bitmask(), numpy.uint8)
        if self._matcher.is_error():
            raise ValueError(f"the guide can't be followed: {self._matcher.get_error().splitlines()[0]}")
        # The model may have more logits than its tokenizer has tokens, or fewer.
        return numpy.unpackbits(bits, count=self._vocabulary, bitorder="little").astype(bool)

    def take(self, token: int) -> None:
        self._matcher.consume_token(token)
