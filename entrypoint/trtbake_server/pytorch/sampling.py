"""A generation as the arguments of TensorRT-LLM's `SamplingParams`."""

from collections.abc import Collection, Sequence
from typing import Any

from trtbake_server.models.generation import Generation

# All that `sampling_arguments` and the runner may pass. The build compares them with the base's own.
ARGUMENTS = (
    *("max_tokens", "min_tokens", "end_id", "ignore_eos", "stop_token_ids", "include_stop_str_in_output"),
    *("temperature", "top_k", "top_p", "seed", "repetition_penalty", "presence_penalty", "frequency_penalty"),
    *("bad", "bad_token_ids", "embedding_bias", "guided_decoding", "logprobs", "detokenize"),
)
# The arguments of `GuidedDecodingParams`, by `guided_decoding_guide_type`.
GUIDES = {"json_schema": "json", "regex": "regex"}


def _single_tokens(words: Sequence[Sequence[int]]) -> list[int] | None:
    return [word[0] for word in words if len(word) == 1] or None


def sampling_arguments(asked: Generation, *, with_scores: bool) -> dict[str, Any]:
    has_end = asked.end_id >= 0
    arguments = {
        "max_tokens": asked.max_tokens,
        "min_tokens": asked.min_tokens if has_end and asked.min_tokens > 0 else None,
        # Without one, `LLM` takes the tokenizer's, and adds those of generation_config.json as stop words.
        "end_id": max(asked.end_id, 0),
        "ignore_eos": not has_end,
        "stop_token_ids": _single_tokens(asked.stop_words) if has_end else None,
        # Otherwise a stop word is taken off the end of the tokens.
        "include_stop_str_in_output": True,
        "bad_token_ids": _single_tokens(asked.bad_words),
        "embedding_bias": None if asked.bias is None else asked.bias.tolist(),
        "repetition_penalty": None if asked.repetition_penalty == 1 else asked.repetition_penalty,
        "presence_penalty": asked.presence_penalty or None,
        "frequency_penalty": asked.frequency_penalty or None,
        # The C++ sampler gives only the chosen token's, whatever the number.
        "logprobs": 1 if with_scores else None,
        "detokenize": False,
    }
    if asked.is_greedy:
        return arguments | {"top_k": 1}
    # The sampler refuses a top_p of 0, which to NVIDIA's Triton model means that there is none.
    sampled = {"temperature": asked.temperature, "top_k": asked.top_k, "top_p": asked.top_p or 1.0}
    return arguments | sampled | {"seed": asked.seed}


def lacked_features(asked: Generation, lacks: Collection[str], *, with_scores: bool) -> list[str]:
    """Those that the request uses, by their names in the manifest's record of the speculation."""
    uses = {
        "sampling": not asked.is_greedy,
        "penalties": asked.repetition_penalty != 1 or asked.presence_penalty or asked.frequency_penalty,
        "seed": asked.seed is not None and not asked.is_greedy,
        "min_tokens": asked.min_tokens > 0 and asked.end_id >= 0,
        "logit_bias": asked.bias is not None,
        "bad_words": asked.bad_words,
        "logprobs": with_scores,
    }
    return [name for name in lacks if uses[name]]


def unwatched_stop_words(asked: Generation) -> list[list[int]]:
    """`LLM` takes a longer word only as text, and with `ignore_eos` it drops all of them."""
    return [list(word) for word in asked.stop_words if len(word) > 1 or asked.end_id < 0]
