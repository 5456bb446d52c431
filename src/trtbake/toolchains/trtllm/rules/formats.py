"""Number formats against the GPU, the model and the source's own format."""

from collections.abc import Iterator

from trtbake.errors import Change, Problem
from trtbake.toolchains.design import Target
from trtbake.toolchains.nvidia import rules
from trtbake.toolchains.nvidia.rules import UNQUANTIZED_SOURCE, needs_version
from trtbake.toolchains.trtllm import precision
from trtbake.toolchains.trtllm.families import family_of, support_for
from trtbake.toolchains.trtllm.methods import METHODS

NO_CACHE_DTYPE: list[Change] = [{"kv_cache_dtype": None}]


def other_quantizations(target: Target) -> list[Change]:
    """Methods of the same width come first, so that the model stays about the same size."""
    bits = method.weight_bits if (method := precision.method(target)) else 8
    names = sorted(("fp8", "int8", "nvfp4", "int4_awq", "int4"), key=lambda name: METHODS[name].weight_bits != bits)
    return [{"quantization": name} for name in (*names, None)]


def dtype_is_sixteen_bits(target: Target) -> Iterator[Problem]:
    used, own = precision.precision(target).dtype, target.shape.dtype
    if target.settings.adapters and not target.settings.dtype and own in ("bfloat16", "float32"):
        reason = f"an engine with adapters computes in {used}, which has less range than the model's own {own}"
        fix = "Check the answers and set `dtype: float16`, or serve through PyTorch."
        yield Problem("adapters", reason, fix, severity="warning")
    elif not (target.settings.adapters and used == "float16"):
        yield from rules.dtype_is_sixteen_bits(target, used)


def source_format_is_readable(target: Target) -> Iterator[Problem]:
    if not (source := target.model.prequantized):
        return
    known, details = precision.source_format(target), source.details
    if not known or not precision.converter_reads_format(target.model):
        reason = f"no converter reads {target.shape.architecture} in this checkpoint's format: {source.method}"
        yield Problem("source", reason, UNQUANTIZED_SOURCE, candidates=[{"backend": None}])
        return
    if source.method in ("awq", "gptq"):
        # The converters don't look at these, and would read the weights wrongly.
        needed = {
            "bits": (4,),
            "group_size": (64, 128),
            "desc_act": (False,),
            "sym": (True,),
            "version": ("gemm",),
        }
        del needed["sym" if source.method == "awq" else "version"]
        for key, allowed in needed.items():
            value = details.get(key, allowed[-1])
            if (value.lower() if isinstance(value, str) else value) not in allowed:
                choices = " or ".join(map(str, allowed))
                reason = f"this {source.method} checkpoint has `{key}` {value}, and only {choices} is supported"
                yield Problem("source", reason, UNQUANTIZED_SOURCE)
    if target.settings.quantization not in (None, known.same_as):
        reason = f"the source is already quantized ({source.method})"
        yield Problem("quantization", reason, "Remove `quantization`.", candidates=[{"quantization": None}])
    if target.settings.kv_cache_dtype not in (None, source.kv_cache_dtype):
        reason = "the source is already quantized, and has no scales for that cache type"
        yield Problem("kv_cache_dtype", reason, "Remove `kv_cache_dtype`.", candidates=NO_CACHE_DTYPE)


def quantization_suits_model(target: Target) -> Iterator[Problem]:
    asked, shape = target.settings.quantization, target.shape
    if asked and not target.model.prequantized and asked not in support_for(shape).quantizations:
        offered = ", ".join(sorted(support_for(shape).quantizations)) or "no quantization"
        reason = f"TensorRT-LLM has {offered} for {shape.architecture}, not {asked}"
        yield Problem("quantization", reason, "Choose another method.", candidates=other_quantizations(target))
    if precision.precision(target).quantization == "nvfp4":
        yield from needs_version(target, (0, 19), "nvfp4")


def quantization_suits_gpu(target: Target) -> Iterator[Problem]:
    if not (method := precision.method(target)):
        return
    gpu, name = target.gpu, precision.precision(target).quantization
    if gpu.sm < method.min_sm:
        reason = f"{name} needs compute capability {method.min_sm / 10}, and the target is {gpu}"
    elif 100 <= gpu.sm < 120 and not method.runs_on_sm100:
        reason = f"the builder refuses {name} on compute capability 10 and 11, and the target is {gpu}"
    else:
        return
    other_gpus: list[Change] = [{"gpu": "h100-sxm-80gb"}, {"gpu": "b200-sxm-180gb"}]
    candidates = other_gpus if target.model.prequantized else other_quantizations(target)
    yield Problem("quantization", reason, "Choose another method or GPU.", candidates=candidates)


def cache_dtype_is_possible(target: Target) -> Iterator[Problem]:
    cache, shape, gpu = precision.precision(target).kv_cache_dtype, target.shape, target.gpu
    method = precision.method(target)
    if target.model.prequantized or not cache:
        return
    if cache == "fp8" and gpu.sm < 89:
        reason = f"an FP8 cache needs compute capability 8.9, and the target is {gpu}"
    elif cache == "fp8" and "fp8" not in support_for(shape).quantizations:
        reason = f"TensorRT-LLM documents no FP8 for {shape.architecture}"
    elif cache == "fp8" and gpu.sm == 89 and shape.architecture == "Gemma2ForCausalLM":
        reason = "FP8 attention has no soft-capping kernel for compute capability 8.9"
    elif cache == "int8" and 100 <= gpu.sm < 120:
        reason = f"the builder refuses an int8 cache on compute capability 10 and 11, and the target is {gpu}"
    elif cache == "int8" and (family_of(shape) not in ("llama", "qwen", "gpt") or shape.experts):
        reason = f"an int8 cache can't be calibrated for {shape.architecture}"
    elif cache == "int8" and method and method.calibrates:
        reason = "an int8 cache goes only with 16-bit, int8 or int4 weights: newer ModelOpt exports drop its scales"
    else:
        return
    yield Problem("kv_cache_dtype", reason, "Choose another cache type.", candidates=NO_CACHE_DTYPE)


RULES = (
    dtype_is_sixteen_bits,
    source_format_is_readable,
    quantization_suits_model,
    quantization_suits_gpu,
    cache_dtype_is_possible,
    rules.cache_dtype_is_trusted,
)
