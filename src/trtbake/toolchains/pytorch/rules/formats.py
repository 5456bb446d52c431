"""Number formats against the GPU, the model and the source's own format."""

from collections.abc import Iterator

from trtbake.errors import Change, Problem
from trtbake.toolchains.design import Target
from trtbake.toolchains.nvidia import rules
from trtbake.toolchains.nvidia.rules import FIRST_VERSION_FOR_SM, either
from trtbake.toolchains.pytorch import formats
from trtbake.toolchains.pytorch.families import SUPPORT

CAPABLE_GPUS: list[Change] = [{"gpu": "h100-sxm-80gb"}, {"gpu": "b200-sxm-180gb"}]


def other_quantizations(target: Target) -> list[Change]:
    if target.model.prequantized:
        return []
    return [{"quantization": name} for name in (*SUPPORT[target.shape.architecture].quantizations, None)]


def dtype_has_kernels(target: Target) -> Iterator[Problem]:
    dtype = formats.precision(target).dtype
    if dtype == "float16" and target.shape.architecture == formats.GPT_OSS:
        reason = "the kernels of this model's experts compute in bfloat16"
        yield Problem("dtype", reason, "Use that.", candidates=[{"dtype": None}, {"dtype": "bfloat16"}])
    else:
        yield from rules.dtype_is_sixteen_bits(target, dtype)


def source_format_is_loaded(target: Target) -> Iterator[Problem]:
    if not (source := target.model.prequantized):
        return
    if not (known := formats.source_format(target.model)):
        architecture = target.shape.architecture
        reason = f"the PyTorch backend can't load {architecture} in this checkpoint's format: {source.method}"
        can_quantize = SUPPORT[architecture].quantizations
        fix = rules.UNQUANTIZED_SOURCE if can_quantize else "Name the model as its makers or NVIDIA publish it."
        yield Problem("source", reason, fix, candidates=[{"backend": None}])
    # Without a warm-up, that key alone would make the build ask for a GPU.
    elif target.settings.quantization not in (None, known.name if target.settings.warm_up else None):
        reason = f"the source is already quantized ({source.method})"
        yield Problem("quantization", reason, "Remove `quantization`.", candidates=[{"quantization": None}])


def quantization_suits_model(target: Target) -> Iterator[Problem]:
    asked, architecture = target.settings.quantization, target.shape.architecture
    offered = SUPPORT[architecture].quantizations
    if not asked or target.model.prequantized or asked in offered:
        return
    if offered:
        reason = f"the PyTorch backend has {either(offered)} for {architecture}, not {asked}"
        fix = "Choose another method."
    else:
        reason = f"a build can't quantize {architecture}"
        fix = "Remove `quantization`, or name a checkpoint that is quantized already as `source`."
    yield Problem("quantization", reason, fix, candidates=other_quantizations(target))


def format_suits_gpu(target: Target) -> Iterator[Problem]:
    gpu, weights, able = target.gpu, formats.format_of(target), formats.capable_sms(target)
    # A GPU that no table lists has a warning of its own.
    if gpu.sm in able or gpu.sm not in FIRST_VERSION_FOR_SM:
        return
    what = target.shape.architecture + (f" in {weights.description}" if weights else "")
    reason = f"{what} needs compute capability {either(sm / 10 for sm in able)}, and the target is {gpu}"
    if formats.made_format(target):
        yield Problem("quantization", reason, "Choose another method or GPU.", candidates=other_quantizations(target))
    else:
        yield Problem("gpu", reason, "Choose another GPU.", candidates=CAPABLE_GPUS)


def cache_dtype_is_possible(target: Target) -> Iterator[Problem]:
    source = target.model.prequantized
    if (stored := source and source.details.get("kv_cache_quant_algo")) and stored != "FP8":
        reason = f"this checkpoint's cache is quantized to {stored}, and only FP8 is offered"
        yield Problem("source", reason, "Name one with a cache in FP8 or in 16 bits.")
    if target.settings.kv_cache_dtype == "int8":
        candidates: list[Change] = [{"kv_cache_dtype": "fp8"}, {"kv_cache_dtype": None}]
        yield Problem("kv_cache_dtype", "the PyTorch backend has no int8 cache", "Use fp8.", candidates=candidates)


RULES = (
    dtype_has_kernels,
    source_format_is_loaded,
    quantization_suits_model,
    format_suits_gpu,
    cache_dtype_is_possible,
    rules.cache_dtype_is_trusted,
)
