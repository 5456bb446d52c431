"""The command lines for NVIDIA's converters, quantize.py and trtllm-build."""

from trtbake.compiler.executor import ENTRY_DIR, MODEL_DIR, WORK_DIR, Step
from trtbake.recipe import calibration
from trtbake.recipe.schema import Calibration
from trtbake.toolchains.design import Limits, Target
from trtbake.toolchains.nvidia.base import CALIBRATION_DIR, flags
from trtbake.toolchains.nvidia.releases import RELEASES
from trtbake.toolchains.nvidia.sizing import max_prompt_tokens
from trtbake.toolchains.trtllm import lookahead, lora, precision
from trtbake.toolchains.trtllm.families import family_of

CHECKPOINT_DIR = f"{WORK_DIR}/checkpoint"
ENGINE_DIR = f"{ENTRY_DIR}/engine"
QUANTIZE = "/app/examples/quantization/quantize.py"
# Each converter thread holds one rank's weights in host memory.
MOST_CONVERTER_THREADS = 2


def steps(target: Target, limits: Limits) -> tuple[Step, Step]:
    extra = target.settings.extra_args
    return (
        Step("convert", (*convert_command(target), *extra.convert), CHECKPOINT_DIR),
        Step("build", (*build_command(target, limits), *extra.build), ENGINE_DIR),
    )


def calibration_of(target: Target) -> Calibration | None:
    return (target.settings.calibration or calibration.DEFAULT) if precision.calibrates(target) else None


def _switch(on: bool) -> str:
    return "enable" if on else "disable"


def convert_command(target: Target) -> list[str]:
    if precision.tool(target) == "quantize.py":
        return ["python3", QUANTIZE, *_quantize_flags(target)]
    family = family_of(target.shape)
    script = f"{RELEASES[target.settings.triton].converters}/{family}/convert_checkpoint.py"
    return ["python3", script, *(_gemma_flags(target) if family == "gemma" else _converter_flags(target))]


def _shared_flags(target: Target) -> list[str]:
    return flags(
        model_dir=MODEL_DIR,
        output_dir=CHECKPOINT_DIR,
        dtype=precision.precision(target).dtype,
        tp_size=target.settings.tensor_parallel,
        pp_size=target.settings.pipeline_parallel,
    )


def _quantize_flags(target: Target) -> list[str]:
    method, data = precision.method(target), calibration_of(target)
    return _shared_flags(target) + flags(
        qformat=method.qformat if method else "full_prec",
        awq_block_size=method.group_size if method and "awq" in method.qformat else None,
        kv_cache_dtype=target.settings.kv_cache_dtype,
        calib_dataset=CALIBRATION_DIR,
        calib_size=data and data.samples,
    )


def _converter_flags(target: Target) -> list[str]:
    settings, shape = target.settings, target.shape
    words = _shared_flags(target)
    if shape.experts:
        groups = settings.expert_parallel
        words += flags(moe_tp_size=settings.tensor_parallel // groups, moe_ep_size=groups)
    if source := precision.source_format(target):
        words += source.converter_flags
        words += ["--fp8_kv_cache"] if precision.precision(target).kv_cache_dtype else []
    elif settings.quantization:
        words += ["--use_weight_only", *flags(weight_only_precision=settings.quantization)]
    if data := calibration_of(target):
        words += ["--int8_kv_cache", *flags(calib_dataset=CALIBRATION_DIR)]
        words += flags(calib_size=data.samples if family_of(shape) == "llama" else None)
    elif family_of(shape) == "gpt":
        words += ["--load_model_on_cpu"]  # It would otherwise put the whole unsplit model on the GPU.
    if shape.architecture == "GPTBigCodeForCausalLM":
        words += flags(gpt_variant="starcoder")  # The converter guesses this from the path.
    if target.ranks > 1:
        words += flags(workers=min(target.ranks, MOST_CONVERTER_THREADS))
    return words


def _gemma_flags(target: Target) -> list[str]:
    values = {
        "ckpt-type": "hf",
        "model-dir": MODEL_DIR,
        "output-model-dir": CHECKPOINT_DIR,
        "dtype": precision.precision(target).dtype,
        "world-size": target.settings.tensor_parallel,
        "use-weight-only-with-precision": target.settings.quantization,
    }
    return [*flags(**values), "--load_model_on_cpu"]


def build_command(target: Target, limits: Limits) -> list[str]:
    """Every limit is passed, as the defaults are far too large. Tuning follows NVIDIA's performance guide."""
    settings, paged = target.settings, precision.paged_context(target)
    quantization = precision.precision(target).quantization or ""
    # The builder keeps the fused all-reduce only in this case, and it needs peer access between the GPUs.
    fuses = target.shape.architecture == "LlamaForCausalLM" and target.gpu.nvlink
    fuses = fuses and settings.tensor_parallel > 1 and settings.pipeline_parallel == 1
    return [
        "trtllm-build",
        *flags(
            checkpoint_dir=CHECKPOINT_DIR,
            output_dir=ENGINE_DIR,
            max_batch_size=limits.max_batch_size,
            max_input_len=max_prompt_tokens(limits, chunked=paged),
            max_seq_len=limits.max_seq_len,
            max_num_tokens=limits.max_num_tokens,
            max_beam_width=1,
            gemm_plugin={"fp8": "disable", "nvfp4": "nvfp4"}.get(quantization, "auto"),
            use_paged_context_fmha=_switch(paged),
            use_fp8_context_fmha=_switch(precision.fp8_attention(target)),
            # The builder's split into profiles breaks on 64 tokens or fewer.
            multiple_profiles=_switch(limits.max_num_tokens > 64),
            reduce_fusion="enable" if fuses else None,
            # The builder lowers this to the number of GPUs that it sees.
            workers=target.ranks if target.ranks > 1 else None,
        ),
        *lora.build_flags(target),
        *lookahead.build_flags(target),
    ]
