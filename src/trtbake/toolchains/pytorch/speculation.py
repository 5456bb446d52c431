"""What each method of speculation asks of `LLM`, and what it takes away from a request."""

from dataclasses import dataclass, replace
from typing import Any

from trtbake.model.config import Section
from trtbake.model.draft import DRAFT_FOLDER
from trtbake.model.formats import read_format
from trtbake.model.model import Model
from trtbake.toolchains.design import NO_SPECULATION, Target
from trtbake_server.manifest import SpeculationRecord
from trtbake_server.pytorch.arguments import CLASS, DRAFT_PATH

MOST_TOKENS = 16
# The longest run of tokens that is looked up. Shorter ones are tried after it.
NGRAM_SIZE = 3
# The C++ sampler takes one token a step, so guesses need the default one. That ignores the penalties, a seed and bad
# words, counts the prompt towards `min_tokens`, and gives a bias to the wrong rows once a request has several. Its log
# probabilities are those of its own choices, which need not be the guesses that it keeps.
LACKS = ("penalties", "seed", "min_tokens", "logit_bias", "bad_words", "logprobs")


@dataclass(frozen=True)
class Method:
    # In `tensorrt_llm.llmapi`.
    config_class: str
    usual_tokens: int
    # Whether the guessing is part of the model's step, with layers in the model's own cache.
    is_built_in: bool
    needs_source: bool = False


METHODS = {
    "ngram": Method("NGramDecodingConfig", 4, is_built_in=False),
    "draft": Method("DraftTargetDecodingConfig", 4, is_built_in=False, needs_source=True),
    "eagle3": Method("EagleDecodingConfig", 3, is_built_in=True, needs_source=True),
    "mtp": Method("MTPDecodingConfig", 1, is_built_in=True),
}


def method_of(target: Target) -> str | None:
    return asked.method if (asked := target.settings.speculation) else None


def tokens(target: Target) -> int:
    """How many are guessed in a step. 0 without speculation."""
    asked = target.settings.speculation
    return (asked.tokens or METHODS[asked.method].usual_tokens) if asked else 0


def predicting_layers(target: Target) -> int:
    """Those that the model has for `mtp`."""
    return Section(target.model.config).count("num_nextn_predict_layers")


def draft_target(target: Target) -> Target | None:
    """The draft, as if it were served by itself on the same GPUs. It is never quantized."""
    if not (draft := target.draft):
        return None
    source_format = read_format({"config.json": draft.config})
    model = Model(draft.snapshot, draft.folder, draft.config, {}, draft.shape, source_format, draft.weights)
    return replace(target, recipe=target.recipe.changed({**NO_SPECULATION, "quantization": None}), model=model)


def lacks(target: Target) -> tuple[str, ...]:
    if not (method := method_of(target)):
        return ()
    # Inside the model's own step the likeliest token is chosen, whatever the request says.
    return ("sampling", *LACKS) if METHODS[method].is_built_in else LACKS


def record(target: Target) -> SpeculationRecord | None:
    return target.speculation_record(tokens(target), lacks(target)) if method_of(target) else None


def arguments(target: Target) -> dict[str, Any]:
    """Those of `LLM`."""
    if not (name := method_of(target)):
        return {}
    method = METHODS[name]
    config = {
        CLASS: method.config_class,
        "num_nextn_predict_layers" if name == "mtp" else "max_draft_len": tokens(target),
        **({DRAFT_PATH: DRAFT_FOLDER} if method.needs_source else {}),
        # A public pool would guess one client's text for another, and is never emptied.
        **({"max_matching_ngram_size": NGRAM_SIZE, "is_public_pool": False} if name == "ngram" else {}),
    }
    return {"speculative_config": config, "sampler_type": "auto", "disable_overlap_scheduler": not method.is_built_in}
