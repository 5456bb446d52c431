"""Find the architecture that a config.json names, or say why it can't be served."""

from difflib import get_close_matches

from trtbake.model.architectures import ARCHITECTURES
from trtbake.model.config import Config, Section
from trtbake.model.formats import read_format
from trtbake.model.snapshot import BadModel

ENCODER_SUFFIXES = ("MaskedLM", "Classification", "QuestionAnswering", "PreTraining", "Model")
LISTED = "Choose a model from the table in docs/planning.md#models."
TOO_NEW = "needs TensorRT-LLM 1.3, which no Triton image has yet"
# By what comes before `For` in the name, with the nearest models that can be served.
EARLIER_MODELS = {
    "Qwen3_5": "Qwen3 or Qwen3-VL",
    "Qwen3_5Moe": "Qwen3-Next or Qwen3's mixtures of experts",
    "Gemma4": "Gemma 3",
    "Gemma4Unified": "Gemma 3",
    "KimiK25": "DeepSeek V3.2",
    "Kimi_K25": "DeepSeek V3.2",
    "GlmMoeDsa": "GLM 4.7",
    "DeepseekV4": "DeepSeek V3.2",
    "Ministral3": "Mistral Small 3.1",
}
# FSDP renames the class that it wraps, and transformers spells PhiMoE in another way than its makers.
_KNOWN = {name.lower(): name for name in ARCHITECTURES}


def _known(name: object) -> str | None:
    return _KNOWN.get(str(name).removeprefix("FSDP").lower())


def _family(name: str) -> str:
    return name.removeprefix("FSDP").partition("For")[0]


def is_multimodal(config: Config) -> bool:
    """A text model that was cut out of a multimodal one may keep its `vision_config`, so the name decides."""
    names = config.get("architectures")
    known = _known(names[0]) if isinstance(names, list) and names else None
    return bool(known and ARCHITECTURES[known].vision)


def read_architecture(config: Config) -> str:
    names = config.get("architectures")
    if not isinstance(names, list) or not names:
        raise Section(config).bad("architectures", 'a list such as ["LlamaForCausalLM"]')
    if not (known := _known(names[0])):
        raise _unknown(str(names[0]), config)
    if wanted := ARCHITECTURES[known].text_model_type:
        _check_text_model(known, Section(config).inner("text_config").text("model_type") or wanted, config)
    return known


def _too_new(name: str, family: str, why: str = "") -> BadModel:
    return BadModel(f"{name} {TOO_NEW}{why}", f"Until one has, serve {EARLIER_MODELS[family]} instead. {LISTED}")


def _check_text_model(name: str, stated: str, config: Config) -> None:
    if stated == "ministral3":
        why = ": its text model `ministral3` dates from transformers 5"
        if (source := read_format({"config.json": config})) and source.method == "fp8":
            why += ". Also, its FP8 has no blocks, and neither backend reads that"
        raise _too_new(name, "Ministral3", why)
    if stated != ARCHITECTURES[name].text_model_type:
        raise BadModel(f"neither backend has {name} with the text model {stated!r}", LISTED)


def _unknown(name: str, config: Config) -> BadModel:
    if config.get("is_encoder_decoder"):
        return BadModel(f"{name} is an encoder-decoder model; only decoder-only models are served", LISTED)
    if name.endswith(ENCODER_SUFFIXES) and "LMHead" not in name:
        return BadModel(f"{name} is an encoder model: it has no head that generates text", LISTED)
    if (family := _family(name)) in EARLIER_MODELS:
        return _too_new(name, family)
    hint = ""
    if inner := next((known for known in ARCHITECTURES if name.endswith(known)), None):
        hint = f"If it only wraps a {inner}, write that under `architectures` in config.json. "
    elif near := get_close_matches(family, families := {_family(known): known for known in ARCHITECTURES}, 1, 0.8):
        hint = f"The nearest name that is served is {families[near[0]]}. "
    return BadModel(f"neither backend has the architecture {name}", hint + LISTED)
