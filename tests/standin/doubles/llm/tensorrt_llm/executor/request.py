"""A request on its way to rank 0, and the checks that it meets there."""

from dataclasses import dataclass
from pathlib import Path

import numpy

INTEGERS = ("max_tokens", "min_tokens", "end_id", "top_k", "seed", "no_repeat_ngram_size")
NOT_NEGATIVE = ("min_tokens", "seed", "length_penalty", "no_repeat_ngram_size", "min_p")


@dataclass(slots=True)
class LoRARequest:
    lora_name: str
    lora_int_id: int
    lora_path: str = ""

    def __post_init__(self):
        if not (self.lora_path and Path(self.lora_path).exists()):
            raise ValueError(f"lora_path ({self.lora_path}) does not exist.")


@dataclass
class GenerationRequest:
    id: int
    prompt: list
    params: object
    streaming: bool
    cache_salt: str | None
    lora_request: LoRARequest | None
    max_tokens: int = 0

    def admit(self, max_seq_len):
        """Too many new tokens are cut down silently. The other checks are those of the C++ request."""
        params, room = self.params, max_seq_len - len(self.prompt)
        given = {name: value for name in (*INTEGERS, *NOT_NEGATIVE) if (value := getattr(params, name)) is not None}
        assert room > 0, f"`default_max_tokens` ({room}) must be greater than 0"
        assert all(isinstance(given.get(name, 0), int | numpy.integer) for name in INTEGERS), "incompatible arguments"
        self.max_tokens = min(given.get("max_tokens", room), room)
        assert self.max_tokens > 0, f"`max_tokens` ({self.max_tokens}) must be greater than 0"
        for name in NOT_NEGATIVE:
            assert given.get(name, 0) >= 0, f"Assertion failed: {name} >= 0"
        # SamplingParams takes a top_p of 0 to mean greedy, and then this refuses it.
        assert params.top_p != 0, "Assertion failed: topP.value() > 0.f"
        assert params.repetition_penalty is None or params.repetition_penalty > 0, "Assertion failed: penalty > 0"
        assert given.get("min_p", 0) <= 1 and given.get("seed", 0) < 2**64, "Assertion failed: min_p or seed"
        assert params.embedding_bias is None or params.embedding_bias.ndim == 1, "Assertion failed: bias shape"
        params._get_bad_words()
