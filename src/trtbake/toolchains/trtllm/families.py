"""What TensorRT-LLM offers for each architecture."""

from dataclasses import dataclass

from trtbake.model.shape import Shape
from trtbake.toolchains.nvidia.releases import Version

WEIGHT_ONLY = frozenset({"int8", "int4"})
UP_TO_FP8 = WEIGHT_ONLY | {"int8_sq", "int4_awq", "w4a8_awq", "fp8"}


@dataclass(frozen=True)
class Support:
    # The folder of its converter.
    family: str
    # The methods that TensorRT-LLM documents for it, and that work.
    quantizations: frozenset[str]
    # The first TensorRT-LLM version whose engine builder has it.
    since: Version = (0, 17)


_QWEN3 = Support("qwen", WEIGHT_ONLY | {"fp8"}, since=(1, 0))
_GEMMA = Support("gemma", WEIGHT_ONLY | {"int4_awq", "fp8"})
_GPT = Support("gpt", WEIGHT_ONLY | {"int8_sq", "fp8"})

SUPPORT = {
    "LlamaForCausalLM": Support("llama", UP_TO_FP8 | {"nvfp4"}),
    "MistralForCausalLM": Support("llama", UP_TO_FP8),
    "MixtralForCausalLM": Support("llama", WEIGHT_ONLY | {"fp8", "nvfp4"}),
    "Qwen2ForCausalLM": Support("qwen", UP_TO_FP8),
    "Qwen2MoeForCausalLM": Support("qwen", WEIGHT_ONLY),
    "Qwen3ForCausalLM": _QWEN3,
    "Qwen3MoeForCausalLM": _QWEN3,
    "GemmaForCausalLM": _GEMMA,
    "Gemma2ForCausalLM": _GEMMA,
    "Gemma3ForCausalLM": Support("gemma", _GEMMA.quantizations, since=(0, 19)),
    "PhiForCausalLM": Support("phi", frozenset()),
    # int8 is documented for these two, but their converter never writes the scales that it needs.
    "Phi3ForCausalLM": Support("phi", frozenset({"fp8"})),
    "PhiMoEForCausalLM": Support("phi", frozenset()),
    "GPT2LMHeadModel": _GPT,
    "GPTBigCodeForCausalLM": Support("gpt", WEIGHT_ONLY),
    "Starcoder2ForCausalLM": _GPT,
    "NemotronForCausalLM": Support("gpt", WEIGHT_ONLY | {"fp8"}),
}


def support_for(shape: Shape) -> Support:
    return SUPPORT[shape.architecture]


def family_of(shape: Shape) -> str:
    return support_for(shape).family
