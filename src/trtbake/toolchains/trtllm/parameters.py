"""Values for the placeholders of NVIDIA's five templates."""

from trtbake.toolchains.design import Limits, Obstacle, Target
from trtbake.toolchains.nvidia.rules import window_obstacle
from trtbake.toolchains.trtllm import lookahead, lora, memory
from trtbake.toolchains.trtllm.precision import paging_obstacle
from trtbake_server.manifest import ROOT

GRAMMAR_FILE = "xgrammar_tokenizer_info.json"
# Starting points that no key of models.yaml sets, so `triton_parameters` may replace them.
ADJUSTABLE = {
    "preprocessing_instance_count": "1",
    "postprocessing_instance_count": "1",
    "bls_instance_count": "1",
    "max_queue_delay_microseconds": "0",
    "max_queue_size": "0",
    "batch_scheduler_policy": "guaranteed_no_evict",
    "skip_special_tokens": "true",
    "accumulate_tokens": "false",
    # The backend's default scales them to the top k tokens, which makes every greedy one 0.
    "normalize_log_probs": "false",
}
GUIDED_DECODING = {
    "guided_decoding_backend": "xgrammar",
    "xgrammar_tokenizer_info_path": f"{ROOT}/tokenizer/{GRAMMAR_FILE}",
}
FIXED = {
    "triton_backend": "tensorrtllm",
    "batching_strategy": "inflight_fused_batching",
    "engine_dir": f"{ROOT}/engine",
    "tokenizer_dir": f"{ROOT}/tokenizer",
    "tensorrt_llm_model_name": "tensorrt_llm",
    "max_beam_width": "1",
    "exclude_input_in_output": "true",
    "add_special_tokens": "true",
    # The ensemble fixes these two tensors at float16, whatever the model's type.
    "encoder_input_features_data_type": "TYPE_FP16",
    "prompt_embedding_table_data_type": "TYPE_FP16",
}
# What the plan sets, with the key of models.yaml that decides it where there is one.
PLANNED: dict[str, str | None] = {
    **dict.fromkeys((*FIXED, *GUIDED_DECODING, "logits_datatype", "enable_chunked_context")),
    "enable_kv_cache_reuse": "prefix_caching",
    "triton_max_batch_size": "max_batch_size",
    "decoupled_mode": "streaming",
    "kv_cache_free_gpu_mem_fraction": "kv_cache_fraction",
    "max_tokens_in_paged_kv_cache": "kv_cache_fraction",
    "max_attention_window_size": "max_seq_len",
}


def planned_for_features(target: Target) -> dict[str, str]:
    """Like PLANNED, for those that only adapters and speculation need. Older templates lack some."""
    return {
        **dict.fromkeys(lora.PARAMETERS if target.settings.adapters else (), "adapters"),
        **dict.fromkeys(lookahead.PARAMETERS if target.settings.speculation else (), "speculation"),
    }


def attention_windows(target: Target, limits: Limits) -> str | None:
    """An engine doesn't record the model's sliding window. The backend repeats this list over the layers."""
    window = target.shape.sliding_window
    if not window or window >= limits.max_seq_len:
        return None
    if not (every := target.shape.layout.full_attention_every):
        return str(window)
    every = target.model.config.get("sliding_window_pattern") or every
    return ",".join(map(str, [*[window] * (every - 1), limits.max_seq_len]))


def reuse_obstacle(target: Target, limits: Limits) -> Obstacle | None:
    window = target.shape.sliding_window
    return paging_obstacle(target) or (window_obstacle(window) if window and window < limits.max_seq_len else None)


def parameters(target: Target, limits: Limits, *, paged_context: bool, logits: str = "float32") -> dict[str, str]:
    settings, windows = target.settings, attention_windows(target, limits)
    values = {
        **ADJUSTABLE,
        **settings.triton_parameters,
        **FIXED,
        "triton_max_batch_size": str(limits.max_batch_size),
        "decoupled_mode": str(settings.streaming).lower(),
        "logits_datatype": "TYPE_FP16" if logits == "float16" else "TYPE_FP32",
        "kv_cache_free_gpu_mem_fraction": str(settings.kv_cache_fraction),
        "enable_chunked_context": str(paged_context).lower(),
        "enable_kv_cache_reuse": str(paged_context and not windows and settings.prefix_caching is not False).lower(),
    }
    values |= lora.parameters(target, memory.estimate(target, limits)) if settings.adapters else {}
    values |= lookahead.parameters(target) if settings.speculation else {}
    return values | ({"max_attention_window_size": windows} if windows else {})
