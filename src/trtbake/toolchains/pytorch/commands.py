"""The arguments of `LLM`, the steps of a build, and the values for the Triton models' placeholders."""

import json
from typing import Any

from trtbake.compiler.executor import ENTRY_DIR, MODEL_DIR, Step
from trtbake.compiler.workspace import PROGRAM
from trtbake.toolchains.design import Limits, Obstacle, Target
from trtbake.toolchains.nvidia.adapters import GPU_SLOTS
from trtbake.toolchains.nvidia.base import CALIBRATION_DIR, flags
from trtbake.toolchains.nvidia.rules import head_size_obstacle, window_obstacle
from trtbake.toolchains.nvidia.sizing import max_prompt_tokens
from trtbake.toolchains.pytorch import adapters, formats, memory, speculation
from trtbake.toolchains.pytorch.families import SUPPORT
from trtbake_server.manifest import ADAPTERS, ROOT
from trtbake_server.pytorch.arguments import BY_SM
from trtbake_server.pytorch.kernels import KERNELS

CHECKPOINT_DIR = f"{ENTRY_DIR}/engine"
KERNELS_DIR = f"{ENTRY_DIR}/{KERNELS}"
WARM_UP = "warm-up"
# What no key of models.yaml sets, so `triton_parameters` may replace it.
ADJUSTABLE = {"stream_interval": "1"}
# What the plan sets, with the key of models.yaml that decides it where there is one.
PLANNED: dict[str, str | None] = {
    **dict.fromkeys(("engine_dir", "tokenizer_dir", "llm_arguments", "max_prompt_tokens", "vocabulary_size")),
    "adapters_dir": "adapters",
    "speculation_lacks": "speculation",
    "triton_max_batch_size": "max_batch_size",
    "decoupled_mode": "streaming",
    "kv_cache_free_gpu_mem_fraction": "kv_cache_fraction",
}


def _expert_kernels(target: Target) -> dict[int, str]:
    """By compute capability, where the default lacks the format."""
    if target.shape.architecture == formats.GPT_OSS:
        return dict.fromkeys(formats.HOPPER, "TRITON") | dict.fromkeys(formats.BLACKWELL, "TRTLLM")
    if target.shape.experts and formats.format_of(target) is formats.FP8_BLOCKS:
        return dict.fromkeys(formats.BLACKWELL, "DEEPGEMM")
    return {}


def reuse_obstacle(target: Target, limits: Limits) -> Obstacle | None:
    if not SUPPORT[target.shape.architecture].reuses_cache:
        return Obstacle("source", f"the PyTorch backend can't reuse the cache of {target.shape.architecture}")
    windows = memory.attention_windows(target, limits)
    return head_size_obstacle(target) or (window_obstacle(min(windows)) if windows else None)


def planned_arguments(target: Target, limits: Limits, *, serving: bool = False) -> dict[str, Any]:
    """Every limit is passed, as the defaults are far too large. The image adds its paths and the cache's share.

    Only those for `serving` follow `prefix_caching` and the number of adapters, which stay out of the engine key.
    """
    settings, shape, support = target.settings, target.shape, SUPPORT[target.shape.architecture]
    windows, chunked = memory.attention_windows(target, limits), memory.sizing(target).chunks_prompts
    may_reuse = not serving or settings.prefix_caching is not False
    cache = {
        "enable_block_reuse": may_reuse and not reuse_obstacle(target, limits),
        "dtype": settings.kv_cache_dtype,
        "max_attention_window": windows,
        "mamba_ssm_cache_dtype": shape.state_dtype,
    }
    groups = settings.expert_parallel
    arguments = {
        "tensor_parallel_size": settings.tensor_parallel,
        "pipeline_parallel_size": settings.pipeline_parallel,
        "moe_tensor_parallel_size": settings.tensor_parallel // groups if shape.experts else None,
        "moe_expert_parallel_size": groups if shape.experts else None,
        "max_batch_size": limits.max_batch_size,
        "max_seq_len": limits.max_seq_len,
        "max_num_tokens": limits.max_num_tokens,
        "enable_chunked_prefill": chunked,
        "kv_cache_config": _stated(cache),
        # The default sampler ignores the penalties, the seed and bad words, without a word.
        "sampler_type": "TRTLLMSampler",
        "guided_decoding_backend": "xgrammar",
        "trust_remote_code": target.runs_remote_code,
        BY_SM: {str(sm): {"moe_config": {"backend": name}} for sm, name in _expert_kernels(target).items()} or None,
    }
    # By default only a batch of up to 32, of 64 or of 128 requests has a graph. None turns them off.
    graphs = {"enable_padding": True, "max_batch_size": limits.max_batch_size}
    if settings.adapters:
        arguments |= adapters.arguments(target, host_slots=adapters.host_slots(target) if serving else GPU_SLOTS)
    # A graph would replay the step without the adapters.
    has_graphs = support.has_cuda_graphs and not settings.adapters
    return _stated(arguments) | speculation.arguments(target) | {"cuda_graph_config": graphs if has_graphs else None}


def _stated(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def prompt_limit(target: Target, limits: Limits) -> int:
    return max_prompt_tokens(limits, chunked=memory.sizing(target).chunks_prompts)


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def steps(target: Target, limits: Limits) -> tuple[Step, ...]:
    made, vocabulary = formats.made_format(target), target.shape.vocabulary
    writing = flags(
        model_dir=MODEL_DIR,
        output_dir=CHECKPOINT_DIR,
        dtype=formats.precision(target).dtype,
        vocab_size=vocabulary,
        modelopt_config=made and made.modelopt_config,
        calib_dataset=made and CALIBRATION_DIR,
        draft_positions=target.shape.positions if speculation.method_of(target) == "eagle3" else None,
    )
    checkpoint = Step("quantize" if made else "copy", (*PROGRAM, "checkpoint", *writing), CHECKPOINT_DIR)
    if not target.settings.warm_up:
        return (checkpoint,)
    warming = flags(
        model_dir=CHECKPOINT_DIR,
        tokenizer_dir=f"{ENTRY_DIR}/tokenizer",
        output_dir=KERNELS_DIR,
        arguments=_text(planned_arguments(target, limits)),
        max_prompt_tokens=prompt_limit(target, limits),
        vocab_size=vocabulary,
        adapted_layers=target.shape.layers if target.settings.adapters else None,
        adapted_matrices=_text(adapters.matrices(target)) if target.settings.adapters else None,
        lacks=_text(lacks) if (lacks := speculation.lacks(target)) else None,
    )
    return checkpoint, Step(WARM_UP, (*PROGRAM, WARM_UP, *warming), KERNELS_DIR, writes_weights=False)


def parameters(target: Target, limits: Limits) -> dict[str, str]:
    settings = target.settings
    return {
        **ADJUSTABLE,
        **settings.triton_parameters,
        "engine_dir": f"{ROOT}/engine",
        "tokenizer_dir": f"{ROOT}/tokenizer",
        "llm_arguments": _text(planned_arguments(target, limits, serving=True)),
        "adapters_dir": f"{ROOT}/{ADAPTERS}",
        "speculation_lacks": _text(speculation.lacks(target)),
        "max_prompt_tokens": str(prompt_limit(target, limits)),
        "vocabulary_size": str(target.shape.vocabulary),
        "triton_max_batch_size": str(limits.max_batch_size),
        "decoupled_mode": str(settings.streaming).lower(),
        "kv_cache_free_gpu_mem_fraction": str(settings.kv_cache_fraction),
    }
