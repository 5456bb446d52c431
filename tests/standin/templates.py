"""Small config.pbtxt templates for the five Triton models, by studied release.

They have every placeholder and parameter of NVIDIA's templates, and those of its tensors that plain text needs.
A tensor is written `name type dims`, followed by any of the keys of MARKS.
"""

import re
from functools import cache

MARKS = {
    "optional": "optional: true",
    "scalar": "reshape: { shape: [] }",
    "ragged": "allow_ragged_batch: true",
}
BATCH = "max_batch_size: ${triton_max_batch_size}"
DECOUPLED = "model_transaction_policy { decoupled: ${decoupled_mode} }"
QUEUE = (
    "dynamic_batching { preferred_batch_size: [ ${triton_max_batch_size} ]"
    " max_queue_delay_microseconds: ${max_queue_delay_microseconds}"
    " default_queue_policy { max_queue_size: ${max_queue_size} } }"
)
LOGITS = "context_logits ${logits_datatype} -1,-1"
GUIDES = ("guided_decoding_guide_type", "guided_decoding_guide")
# What the ensemble's callers name differently from the engine.
ENGINE_NAMES = {"top_k": "runtime_top_k", "top_p": "runtime_top_p", "length_penalty": "len_penalty"}
ENGINE_NAMES["stream"] = "streaming"
ENGINE_PARAMETERS = """
    batch_scheduler_policy cancellation_check_period_ms cross_kv_cache_fraction cuda_graph_cache_size cuda_graph_mode
    decoding_mode eagle_choices enable_chunked_context enable_context_fmha_fp32_acc enable_kv_cache_reuse
    exclude_input_in_output gpu_device_ids gpu_weights_percent iter_stats_max_iterations kv_cache_free_gpu_mem_fraction
    kv_cache_host_memory_bytes kv_cache_onboard_blocks lora_cache_gpu_memory_fraction lora_cache_host_memory_bytes
    lora_cache_max_adapter_size lora_cache_optimal_adapter_size max_attention_window_size max_beam_width
    max_tokens_in_paged_kv_cache medusa_choices multi_block_mode normalize_log_probs participant_ids
    request_stats_max_iterations sink_token_length speculative_decoding_fast_logits stats_check_period_ms
"""
LATER_ENGINE_PARAMETERS = """
    guided_decoding_backend lookahead_ngram_size lookahead_verification_set_size lookahead_window_size
    lora_prefetch_dir num_nodes tokenizer_dir xgrammar_tokenizer_info_path
"""


def _tensors(section, *rows):
    for row in rows:
        name, kind, dims, *marks = row.split()
        fields = [f'name: "{name}"', f"data_type: {kind if '$' in kind else f'TYPE_{kind}'}", f"dims: [ {dims} ]"]
        yield f"{section} {{ {' '.join([*fields, *(MARKS[mark] for mark in marks)])} }}"


def _parameters(placeholders, **others):
    values = {name: f"${{{name}}}" for name in placeholders.split()} | others
    return [f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}' for key, value in values.items()]


def _instances(count):
    return f"instance_group {{ count: {count} kind: KIND_CPU }}"


def _settings(contract):
    """The type of each number that a request may carry, by its name in the ensemble."""
    shortest, seed = ("min_length", "random_seed") if contract == "25.01" else ("min_tokens", "seed")
    penalties = (f"{kind}_penalty" for kind in ("length", "repetition", "presence", "frequency"))
    return {
        **dict.fromkeys(("top_k", "beam_width", shortest), "INT32"),
        **dict.fromkeys(("top_p", "temperature", *penalties), "FP32"),
        **dict.fromkeys(("stream", "exclude_input_in_output"), "BOOL"),
        seed: "UINT64",
    }


def _guides(contract):
    return () if contract == "25.01" else GUIDES


def _prompt_table(contract):
    kind = "${prompt_embedding_table_data_type}" if contract == "26.07" else "FP16"
    return f"prompt_embedding_table {kind} -1,-1 optional"


def _text_request(contract):
    return [
        "text_input STRING 1",
        "max_tokens INT32 1",
        *(f"{name} STRING -1 optional" for name in ("bad_words", "stop_words")),
        *(f"{name} INT32 1 optional" for name in ("end_id", "pad_id")),
        *(f"{name} {kind} 1 optional" for name, kind in _settings(contract).items()),
    ]


def _preprocessing(contract):
    yield from ('backend: "python"', _instances("${preprocessing_instance_count}"))
    if contract != "25.01":
        yield QUEUE
    yield from _tensors(
        "input",
        "QUERY STRING 1",
        "REQUEST_OUTPUT_LEN INT32 1",
        *(f"{kind}_WORDS_DICT STRING -1 optional" for kind in ("BAD", "STOP")),
        *(f"{kind}_ID INT32 1 optional" for kind in ("END", "PAD")),
    )
    yield from _tensors(
        "output",
        *(f"{name} INT32 -1" for name in ("INPUT_ID", "REQUEST_OUTPUT_LEN")),
        *(f"{name} INT32 1" for name in ("REQUEST_INPUT_LEN", "OUT_END_ID", "OUT_PAD_ID")),
        *(f"{kind}_WORDS_IDS INT32 2,-1" for kind in ("BAD", "STOP")),
    )
    images = "visual_model_path" if contract == "25.01" else "multimodal_model_path"
    yield from _parameters(f"tokenizer_dir add_special_tokens max_num_images {images}", gpt_model_path="${engine_dir}")


def _postprocessing(contract):
    yield from ('backend: "python"', "dynamic_batching {}", _instances("${postprocessing_instance_count}"))
    yield from _tensors("input", "TOKENS_BATCH INT32 -1,-1", "SEQUENCE_LENGTH INT32 -1")
    yield from _tensors("output", "OUTPUT STRING -1")
    yield from _parameters("tokenizer_dir skip_special_tokens")


def _tensorrt_llm(contract):
    yield from ('backend: "${triton_backend}"', DECOUPLED, QUEUE, _instances(1))
    statistics = "return_kv_cache_reuse_stats" if contract == "25.01" else "return_perf_metrics"
    scalars = {**_settings(contract), "end_id": "INT32", "pad_id": "INT32", "lora_task_id": "UINT64"}
    scalars |= dict.fromkeys(("stop", "return_log_probs", statistics), "BOOL")
    yield from _tensors(
        "input",
        "input_ids INT32 -1 optional ragged",
        *(f"{name} INT32 1 scalar" for name in ("input_lengths", "request_output_len")),
        *(f"{kind}_words_list INT32 2,-1 optional ragged" for kind in ("bad", "stop")),
        "embedding_bias FP32 -1 optional ragged",
        "lora_weights FP16 -1,-1 optional ragged",
        "lora_config INT32 -1,3 optional ragged",
        *(f"{ENGINE_NAMES.get(name, name)} {kind} 1 optional scalar" for name, kind in scalars.items()),
        *(f"{name} STRING 1 optional ragged" for name in _guides(contract)),
        "encoder_input_features ${encoder_input_features_data_type} -1,-1 optional ragged",
        f"{_prompt_table(contract)} ragged",
    )
    yield from _tensors(
        "output",
        "output_ids INT32 -1,-1",
        "sequence_length INT32 -1",
        "output_log_probs FP32 -1,-1",
        LOGITS,
        *(f"kv_cache_{kind}_blocks INT32 1" for kind in ("alloc_new", "reused", "alloc_total")),
    )
    yield from _parameters(
        ENGINE_PARAMETERS + ("" if contract == "25.01" else LATER_ENGINE_PARAMETERS),
        gpt_model_type="${batching_strategy}",
        gpt_model_path="${engine_dir}",
        encoder_model_path="${encoder_engine_dir}",
        executor_worker_path="/opt/tritonserver/backends/tensorrtllm/trtllmExecutorWorker",
        FORCE_CPU_ONLY_INPUT_TENSORS="no",
    )


def _tensorrt_llm_bls(contract):
    yield from ('backend: "python"', DECOUPLED, _instances("${bls_instance_count}"))
    guides = (f"{name} STRING 1 optional" for name in _guides(contract))
    yield from _tensors("input", *_text_request(contract), *guides, _prompt_table(contract))
    yield from _tensors("output", "text_output STRING -1", LOGITS)
    yield from _parameters(
        "accumulate_tokens multimodal_encoders_name tensorrt_llm_draft_model_name tensorrt_llm_model_name"
    )


def _step(model, inputs, outputs):
    yield f'  step {{ model_name: "{model}" model_version: -1'
    for kind, names in (("input", inputs), ("output", outputs)):
        yield from (f'    {kind}_map {{ key: "{key}" value: "{value}" }}' for key, value in names.items())
    yield "  }"


def _ensemble(contract):
    yield 'platform: "ensemble"'
    guides = (f"{name} STRING 1 optional ragged" for name in _guides(contract))
    # Unlike the engine's, the type of this table is fixed in every release.
    yield from _tensors("input", *_text_request(contract), *guides, "prompt_embedding_table FP16 -1,-1 optional")
    # From 25.08 on, NVIDIA declares this output twice.
    blocks = ["kv_cache_alloc_total_blocks INT32 1"] * (1 if contract == "25.01" else 2)
    yield from _tensors("output", "text_output STRING -1", LOGITS, *blocks)

    asked = {"QUERY": "text_input", "REQUEST_OUTPUT_LEN": "max_tokens", "END_ID": "end_id", "PAD_ID": "pad_id"}
    asked |= {"BAD_WORDS_DICT": "bad_words", "STOP_WORDS_DICT": "stop_words"}
    # Each output of preprocessing, and the engine's input that it becomes.
    prepared = {
        "INPUT_ID": "input_ids",
        "REQUEST_INPUT_LEN": "input_lengths",
        "REQUEST_OUTPUT_LEN": "request_output_len",
        "BAD_WORDS_IDS": "bad_words_list",
        "STOP_WORDS_IDS": "stop_words_list",
        "OUT_END_ID": "end_id",
        "OUT_PAD_ID": "pad_id",
    }
    passed = (*_settings(contract), *_guides(contract), "prompt_embedding_table")
    inputs = {name: f"_{output}" for output, name in prepared.items()} | {ENGINE_NAMES.get(n, n): n for n in passed}
    outputs = {"output_ids": "_ids", "sequence_length": "_length"}
    outputs |= {name: name for name in ("context_logits", "kv_cache_alloc_total_blocks")}
    yield "ensemble_scheduling {"
    yield from _step("preprocessing", asked, {output: f"_{output}" for output in prepared})
    yield from _step("tensorrt_llm", inputs, outputs)
    yield from _step(
        "postprocessing", {"TOKENS_BATCH": "_ids", "SEQUENCE_LENGTH": "_length"}, {"OUTPUT": "text_output"}
    )
    yield "}"


MODELS = {
    "ensemble": _ensemble,
    "postprocessing": _postprocessing,
    "preprocessing": _preprocessing,
    "tensorrt_llm": _tensorrt_llm,
    "tensorrt_llm_bls": _tensorrt_llm_bls,
}


def templates_of(contract):
    """The text of each model's template."""
    return {model: "\n".join([f'name: "{model}"', BATCH, *lines(contract), ""]) for model, lines in MODELS.items()}


@cache
def required_placeholders(contract):
    """Those without which a template doesn't parse, as they stand outside quotes, or its model doesn't load."""
    unquoted = re.findall(r'(?<!")\$\{(\w+)\}', "".join(templates_of(contract).values()))
    return {*unquoted, "triton_backend", "engine_dir", "batching_strategy", "tokenizer_dir"}
