"""Lookahead decoding: the engine guesses n-grams from its own text, and checks them in the same step."""

from trtbake.toolchains.design import Target
from trtbake.toolchains.nvidia.base import flags
from trtbake_server.manifest import SpeculationRecord

USUAL_TOKENS = 3
# This gives the sizes of NVIDIA's example and tests. A step's tokens grow with its square.
MOST_TOKENS = 6
# Its decoder is greedy, has no layer for these penalties or for bad words, and records no probabilities. A guide
# masks only the first of a step's tokens. Biases, the least length and stop words are applied to all of them.
LACKS = ("sampling", "penalties", "bad_words", "logprobs", "guided_decoding")
SIZES = ("lookahead_window_size", "lookahead_ngram_size", "lookahead_verification_set_size")
PARAMETERS = ("decoding_mode", *SIZES)


def tokens(target: Target) -> int:
    """The most guesses that one step accepts, which is one less than an n-gram has. 0 without speculation."""
    return (asked.tokens or USUAL_TOKENS) if (asked := target.settings.speculation) else 0


def draft_length(target: Target) -> int:
    """How many tokens a request adds to each step, besides its own one."""
    window = ngram = verified = tokens(target) + 1
    return max(ngram - 2, 0) + (window - 1 + verified) * (ngram - 1)


def build_flags(target: Target) -> list[str]:
    length = draft_length(target)
    return flags(speculative_decoding_mode="lookahead_decoding", max_draft_len=length) if length else []


def parameters(target: Target) -> dict[str, str]:
    return {"decoding_mode": "lookahead", **dict.fromkeys(SIZES, str(tokens(target) + 1))}


def record(target: Target) -> SpeculationRecord | None:
    return target.speculation_record(tokens(target), LACKS) if target.settings.speculation else None
