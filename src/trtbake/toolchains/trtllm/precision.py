"""Which number formats a target ends up with, and which of NVIDIA's tools produces them."""

from dataclasses import dataclass, replace
from typing import Literal

from trtbake.errors import Change
from trtbake.model.model import Model
from trtbake.toolchains.design import Obstacle, Precision, Target
from trtbake.toolchains.nvidia.rules import head_size_obstacle
from trtbake.toolchains.trtllm import lora
from trtbake.toolchains.trtllm.families import family_of
from trtbake.toolchains.trtllm.methods import METHODS, Method


@dataclass(frozen=True)
class SourceFormat:
    """A kind of pre-quantized checkpoint that a converter reads."""

    method: Method
    families: tuple[str, ...]
    # The `quantization` value that means the same, and so may be set beside it.
    same_as: str
    converter_flags: tuple[str, ...] = ()


_GROUPED_INT4 = replace(METHODS["int4_awq"], algorithm="W4A16_GPTQ", scale_bytes=4)
_ROW_FP8 = replace(METHODS["fp8"], algorithm="FP8_PER_CHANNEL_PER_TOKEN", runs_on_sm100=False, fp8_attention=False)
SOURCE_FORMATS = {
    "awq": SourceFormat(_GROUPED_INT4, ("llama", "qwen"), "int4_awq"),
    "gptq": SourceFormat(_GROUPED_INT4, ("llama", "qwen"), "int4"),
    "fbgemm_fp8": SourceFormat(_ROW_FP8, ("llama",), "fp8"),
    "modelopt fp8": SourceFormat(METHODS["fp8"], ("llama",), "fp8", ("--use_fp8",)),
    "modelopt nvfp4": SourceFormat(METHODS["nvfp4"], ("llama",), "nvfp4", ("--use_nvfp4",)),
}


def source_format(target: Target) -> SourceFormat | None:
    found = target.model.prequantized
    return SOURCE_FORMATS.get(found.method) if found else None


def converter_reads_format(model: Model) -> bool:
    if not model.prequantized:
        return True
    known = SOURCE_FORMATS.get(model.prequantized.method)
    return bool(known and family_of(model.shape) in known.families and not model.shape.experts)


def method(target: Target) -> Method | None:
    if (known := source_format(target)) and target.model.prequantized:
        group_size = target.model.prequantized.details.get("group_size")
        regrouped = known.method is _GROUPED_INT4 and group_size in (64, 128)
        return replace(known.method, group_size=group_size) if regrouped else known.method
    return METHODS.get(target.settings.quantization or "")


def precision(target: Target) -> Precision:
    settings, known, source = target.settings, source_format(target), target.model.prequantized
    # Engines compute in 16 bits. bfloat16 keeps float32's range; the converters take a missing type as float16.
    own = {"bfloat16": "bfloat16", "float32": "bfloat16"}.get(target.shape.dtype or "", "float16")
    return Precision(
        dtype=settings.dtype or (lora.DTYPE if settings.adapters else own),
        quantization=known.same_as if known else settings.quantization,
        kv_cache_dtype=settings.kv_cache_dtype or (source.kv_cache_dtype if source else None),
    )


def tool(target: Target) -> Literal["converter", "quantize.py"]:
    """quantize.py replaces the converter wherever ModelOpt has to calibrate."""
    if target.model.prequantized:
        return "converter"
    chosen = method(target)
    needs_modelopt = (chosen and chosen.calibrates) or target.settings.kv_cache_dtype == "fp8"
    return "quantize.py" if needs_modelopt else "converter"


def calibrates(target: Target) -> bool:
    return tool(target) == "quantize.py" or target.settings.kv_cache_dtype == "int8"


def fp8_attention(target: Target) -> bool:
    chosen = method(target)
    return bool(chosen and chosen.fp8_attention) and precision(target).kv_cache_dtype == "fp8"


def paging_obstacle(target: Target) -> Obstacle | None:
    """Older builders raise in the cases where newer ones turn paged context attention off."""
    cache = precision(target).kv_cache_dtype
    if (obstacle := head_size_obstacle(target)) or cache is None or fp8_attention(target):
        return obstacle
    reason = f"an engine can neither chunk prompts nor reuse their cache when that is {cache}"
    candidates: list[Change] = [{"kv_cache_dtype": None}]
    if cache == "fp8":
        reason += ", unless the weights are fp8, w4a8_awq or nvfp4"
        # Weights that were quantized on purpose would grow.
        candidates.insert(1 if method(target) else 0, {"quantization": "fp8"})
    return Obstacle("kv_cache_dtype" if target.settings.kv_cache_dtype else "source", reason, candidates)


def paged_context(target: Target) -> bool:
    """Chunked context and KV reuse need it."""
    return paging_obstacle(target) is None
