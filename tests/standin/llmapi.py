"""The arguments of TensorRT-LLM 1.2's `LLM` that the double takes. It needs no library, so tests can import it."""

from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

# In the tables, the default of an argument that has none, and that of a config which the double makes anew.
REQUIRED, FACTORY = "<required>", "<factory>"
IGNORED_BY_DEFAULT_SAMPLER = (
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
    *("seed", "bad", "bad_token_ids", "min_p", "no_repeat_ngram_size"),
)
# A request with one of these seeds causes a failure after its first token. py_executor.py says what each is like.
FAULT_SEEDS = {"forward": 660_000_100, "loop": 660_000_200, "worker": 660_000_300, "killed": 660_000_400}


@dataclass(kw_only=True)
class LlmArguments:
    """llm_args.py gives the nested configs their types."""

    model: str | Path
    tokenizer: Any = None
    tokenizer_mode: Literal["auto", "slow"] = "auto"
    skip_tokenizer_init: bool = False
    trust_remote_code: bool = False
    tensor_parallel_size: int = 1
    dtype: str = "auto"
    revision: str | None = None
    tokenizer_revision: str | None = None
    pipeline_parallel_size: int = 1
    context_parallel_size: int = 1
    moe_tensor_parallel_size: int | None = None
    moe_expert_parallel_size: int | None = None
    enable_lora: bool = False
    lora_config: Any = None
    guided_decoding_backend: Literal["xgrammar", "llguidance"] | None = None
    speculative_config: Any = None
    max_batch_size: int | None = None
    max_input_len: int | None = None
    max_seq_len: int | None = None
    max_beam_width: int | None = None
    max_num_tokens: int | None = 8192
    load_format: str = "auto"
    enable_chunked_prefill: bool = False
    kv_cache_config: Any = FACTORY
    gpus_per_node: int | None = None
    enable_attention_dp: bool = False
    disable_overlap_scheduler: bool = False
    attn_backend: str = "TRTLLM"
    cuda_graph_config: Any = FACTORY
    moe_config: Any = FACTORY
    enable_autotuner: bool = True
    torch_compile_config: Any = None
    scheduler_config: Any = FACTORY
    peft_cache_config: Any = None
    enable_iter_perf_stats: bool = False
    num_postprocess_workers: int = 0
    allreduce_strategy: str | None = "AUTO"
    force_dynamic_quantization: bool = False
    backend: str | None = None
    sampler_type: Literal["auto", "TorchSampler", "TRTLLMSampler"] = "auto"
    stream_interval: int = 1
    return_perf_metrics: bool = False
    fail_fast_on_attention_window_too_large: bool = False
    orchestrator_type: Literal["rpc", "ray"] | None = None
    disable_flashinfer_sampling: bool = False
    env_overrides: dict[str, str] | None = None


@dataclass(kw_only=True)
class KvCacheArguments:
    enable_block_reuse: bool = True
    enable_partial_reuse: bool = True
    max_tokens: int | None = None
    max_attention_window: list[int] | None = None
    free_gpu_memory_fraction: float | None = 0.9
    host_cache_size: int | None = None
    dtype: str = "auto"
    mamba_ssm_cache_dtype: Literal["auto", "float16", "bfloat16", "float32"] = "auto"
    tokens_per_block: int = 32
    max_gpu_total_bytes: int = 0


@dataclass
class GenerateArguments:
    inputs: str | list[int] | dict
    sampling_params: Any = None
    lora_request: Any = None
    prompt_adapter_request: Any = None
    streaming: bool = False
    cache_salt: str | None = None


@dataclass(kw_only=True, slots=True)
class SamplingArguments:
    max_tokens: int = 32
    min_tokens: int | None = None
    end_id: int | None = None
    pad_id: int | None = None
    ignore_eos: bool = False
    n: int = 1
    best_of: int | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    length_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    use_beam_search: bool = False
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    include_stop_str_in_output: bool = False
    bad: str | list[str] | None = None
    bad_token_ids: list[int] | None = None
    guided_decoding: Any = None
    embedding_bias: Any = None
    detokenize: bool = True
    add_special_tokens: bool = True
    truncate_prompt_tokens: int | None = None
    skip_special_tokens: bool = True
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    exclude_input_from_output: bool = True
    return_perf_metrics: bool = False
    _bad_word_ids: list[list[int]] | None = field(default=None, init=False)
    _stop_word_ids: list[list[int]] | None = field(default=None, init=False)


@dataclass(kw_only=True)
class LoraArguments:
    lora_dir: list[str] = field(default_factory=list)
    lora_ckpt_source: Literal["hf", "nemo"] = "hf"
    max_lora_rank: int = 64
    lora_target_modules: list[str] = field(default_factory=list)
    trtllm_modules_to_hf_modules: dict[str, str] = field(default_factory=dict)
    max_loras: int | None = None
    max_cpu_loras: int | None = None
    swap_gate_up_proj_lora_b_weight: bool = True


@dataclass(kw_only=True)
class PeftCacheArguments:
    max_adapter_size: int = 64


@dataclass(kw_only=True)
class NGramArguments:
    max_draft_len: int | None = None
    max_matching_ngram_size: int = 0
    is_keep_all: bool = True
    is_use_oldest: bool = True
    is_public_pool: bool = True


@dataclass(kw_only=True)
class DraftTargetArguments:
    max_draft_len: int | None = None
    speculative_model_dir: str | Path | None = None
    max_concurrency: int | None = None


@dataclass(kw_only=True)
class EagleArguments(DraftTargetArguments):
    allow_advanced_sampling: bool = False
    eagle3_one_model: bool | None = True


@dataclass(kw_only=True)
class MtpArguments:
    num_nextn_predict_layers: int = 1
    use_relaxed_acceptance_for_thinking: bool = False
    allow_advanced_sampling: bool = False


def _default(one):
    if one.default_factory is not MISSING:
        return one.default_factory()
    return REQUIRED if one.default is MISSING else one.default


def _defaults(arguments):
    return {one.name: _default(one) for one in fields(arguments) if one.init}


LLM = _defaults(LlmArguments)
KV_CACHE_CONFIG = _defaults(KvCacheArguments)
GENERATE_ASYNC = _defaults(GenerateArguments)
SAMPLING_PARAMS = _defaults(SamplingArguments)
LORA_CONFIG = _defaults(LoraArguments)
PEFT_CACHE_CONFIG = _defaults(PeftCacheArguments)
SPECULATIVE = {
    "NGramDecodingConfig": _defaults(NGramArguments),
    "DraftTargetDecodingConfig": _defaults(DraftTargetArguments),
    "EagleDecodingConfig": _defaults(EagleArguments),
    "MTPDecodingConfig": _defaults(MtpArguments),
}
