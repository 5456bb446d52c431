"""The parameters of a request."""

import json
from dataclasses import astuple, dataclass

import numpy
from tensorrt_llm.llmapi.arguments import SamplingArguments


@dataclass(kw_only=True, slots=True)
class GuidedDecodingParams:
    json: str | dict | None = None
    regex: str | None = None
    grammar: str | None = None
    json_object: bool = False
    structural_tag: str | None = None


def _listed(texts):
    return [texts] if isinstance(texts, str) else texts or []


@dataclass(kw_only=True, slots=True)
class SamplingParams(SamplingArguments):
    def __post_init__(self):
        self.pad_id = self.end_id if self.pad_id is None else self.pad_id
        self.best_of = self.best_of or self.n
        if self.embedding_bias is not None:
            self.embedding_bias = numpy.array(self.embedding_bias, numpy.float32)
        refused = {
            "top_p must be from 0 to 1": not 0 <= (self.top_p or 0) <= 1,
            "top_k can't be negative": (self.top_k or 0) < 0,
            "temperature can't be negative": (self.temperature or 0) < 0,
            "best_of can't be below n": self.best_of < self.n,
            "greedy decoding has only one answer": self.best_of > 1 and self._greedy_decoding,
            "truncate_prompt_tokens must be positive": self.truncate_prompt_tokens is not None
            and self.truncate_prompt_tokens < 1,
            "a request takes one guide": self.guided_decoding and sum(map(bool, astuple(self.guided_decoding))) > 1,
        }
        for reason, applies in refused.items():
            if applies:
                raise ValueError(reason)

    @property
    def _greedy_decoding(self):
        unset = self.temperature is None and self.top_k is None and self.top_p is None
        return not self.use_beam_search and (unset or self.top_k == 1 or self.top_p == 0 or self.temperature == 0)

    def _setup(self, tokenizer, generation_config):
        """`LLM` calls this only where end_id is None. With an end_id, words given as text are never encoded."""
        self.end_id = tokenizer.eos_token_id
        self._bad_word_ids = [tokenizer.encode(text, add_special_tokens=False) for text in _listed(self.bad)]
        self._stop_word_ids = [tokenizer.encode(text, add_special_tokens=False) for text in _listed(self.stop)]
        ends = generation_config.get("eos_token_id")
        for token in [ends] if isinstance(ends, int) else ends or []:
            if token != self.end_id and token not in (self.stop_token_ids or ()):
                # The caller's own list grows.
                self.stop_token_ids = self.stop_token_ids or []
                self.stop_token_ids.append(token)

    def _words(self, kind, tokens, encoded):
        if getattr(self, kind) is not None and encoded is None:
            raise RuntimeError(f"SamplingParams.{kind} is not processed by tokenizer")
        return [*([int(token)] for token in tokens or ()), *(encoded or ())]

    def _get_bad_words(self):
        return self._words("bad", self.bad_token_ids, self._bad_word_ids)

    def _get_stop_words(self):
        return self._words("stop", self.stop_token_ids, self._stop_word_ids)

    def _get_stop_reasons_and_words(self):
        return zip([*(self.stop_token_ids or ()), *_listed(self.stop)], self._get_stop_words(), strict=True)

    def _get_guide(self):
        match self.guided_decoding:
            case GuidedDecodingParams(json_object=True):
                return "json_schema", '{"type": "object"}'
            case GuidedDecodingParams(json=str() | dict() as schema):
                return "json_schema", schema if isinstance(schema, str) else json.dumps(schema)
            case GuidedDecodingParams(regex=str() as pattern):
                return "regex", pattern
            case GuidedDecodingParams(grammar=str()) | GuidedDecodingParams(structural_tag=str()):
                raise NotImplementedError("the stand-in follows only schemas and patterns")
        return None
