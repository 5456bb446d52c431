"""Keys that people bring from vLLM, from TensorRT-LLM's tools and from other servers, each with what to do instead."""


def _all(keys: str, advice: str) -> dict[str, str]:
    return dict.fromkeys(keys.split(), advice)


def _variable(name: str, more: str = "") -> str:
    return f"That is set when the container starts: use the variable {name}{more}."


def _none(keys: str, why: str) -> dict[str, str]:
    return _all(keys, f"There is no such key: {why}. Remove it.")


# These name a key of an entry.
RENAMED = {
    **_all(
        "max_input_len max_output_len max_model_len", "Use `max_seq_len`: it limits the prompt and the answer together."
    ),
    "max_num_seqs": "Use `max_batch_size`: it limits the requests in flight, and further ones wait.",
    "max_num_batched_tokens": "Use `max_num_tokens`: it limits the tokens of one engine step.",
    **_all(
        "gpu_memory_utilization kv_cache_memory_bytes num_gpu_blocks_override",
        "Use `kv_cache_fraction`, which differs: it is the cache's share of the memory that the weights and "
        "activations leave, not a share of the whole GPU.",
    ),
    **_all("tp tp_size tensor_parallel_size", "Use `tensor_parallel`."),
    **_all("pp pp_size pipeline_parallel_size", "Use `pipeline_parallel`."),
    "enable_expert_parallel": "Use `expert_parallel`, which is a number: give it the value of `tensor_parallel`.",
    "enable_prefix_caching": "Use `prefix_caching`. Left out, it is on wherever the plan allows it.",
    "no_enable_prefix_caching": "Use `prefix_caching: false`.",
    "served_model_name": "Use `served_names`, which takes one name or a list.",
    **_all("enable_lora lora_modules", "Use `adapters`, with a line such as `billing: ./lora/billing` for each."),
    "max_lora_rank": "Use `max_adapter_rank`.",
    "speculative_config": "Use `speculation`, with `method`, and with `source` and `tokens` where they apply.",
    "reasoning_parser": "Use `reasoning: separate`. The parser is chosen from the model's chat template.",
    **_all("code_revision tokenizer_revision", "Use `revision`: it pins the weights, tokenizer and code together."),
}
OTHERS = {
    "model": "Use `source` for the model's Hub id, in an entry under `models`.",
    **_all("token hf_token", "Keep tokens out of this file: set HF_TOKEN, or run `hf auth login`."),
    "api_key": "Keep keys out of this file: give the container TRTBAKE_API_KEY or TRTBAKE_API_KEY_FILE.",
    "host": _variable("TRTBAKE_HOST"),
    "port": _variable("TRTBAKE_OPENAI_PORT", ", which is 9000 by default"),
    "allowed_origins": _variable("TRTBAKE_CORS_ORIGINS"),
    "uvicorn_log_level": _variable("TRTBAKE_LOG_LEVEL"),
    "download_dir": "There is no such key: the weights are in the image. A build downloads them to HF_HOME.",
    **_none("enable_chunked_prefill no_enable_chunked_prefill", "prompts are chunked wherever the plan allows it"),
    **_none("enforce_eager compilation_config", "the build decides how the model is compiled"),
    **_none("enable_auto_tool_choice tool_call_parser", "tool calls are parsed as the chat template writes them"),
    **_none("guided_decoding_backend", "guided decoding always uses xgrammar"),
    **_none("swap_space cpu_offload_gb", "the weights and the cache stay on the GPUs"),
    **_none("block_size", "the backend chooses the size of the cache's blocks"),
    **_none("data_parallel_size", "an image serves one copy of the model, so deploy more replicas"),
    **_none("distributed_executor_backend", "an image runs on one machine, and starts its ranks itself"),
    **_none("load_format tokenizer tokenizer_mode", "the weights and the tokenizer are read from `source` as they are"),
    **_none("hf_overrides rope_scaling", "config.json is never rewritten, so edit a copy and name it as `source`"),
    **_none("max_loras max_cpu_loras", "the plan sizes the caches of `adapters`"),
    **_none("limit_mm_per_prompt", "the server takes only text"),
    **_none("seed", "each request gives its own `seed`"),
}
FOREIGN_KEYS = RENAMED | OTHERS
IN_SPECULATION = {
    **_all("model speculative_model speculative_model_dir", "Use `source`."),
    **_all("num_speculative_tokens max_draft_len num_nextn_predict_layers", "Use `tokens`."),
    "decoding_type": "Use `method`.",
}
