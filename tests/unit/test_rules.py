"""What the planner refuses, and the working setting that it names instead."""

import pytest

from lab.planning import errors_of, flags_of, model_of, plan_of, published, recipe_of, with_config
from lab.tiny_model import CONFIG, family
from trtbake.plan.planner import make_plans

LLAMA, LLAMA_70B, LLAMA2 = "Llama-3.1-8B-Instruct", "Llama-3.1-70B-Instruct", "Llama-2-7b-hf"
QWEN, MIXTRAL, GEMMA, PHI = (
    "Qwen2.5-7B-Instruct",
    "Mixtral-8x7B-Instruct-v0.1",
    "gemma-2-2b-it",
    "Phi-3-mini-128k-instruct",
)
TINY = {"config.json": CONFIG}

REFUSALS = {
    "a release without the builder": (LLAMA, {"triton": "26.09"}, "1.3 removed the builder", {"triton": "26.07"}),
    "a release without the tools": (LLAMA, {"triton": "24.12"}, "lacks the converters", {"triton": "25.01"}),
    "an architecture before its release": ("Qwen3-8B", {}, "needs TensorRT-LLM 1.0", {"triton": "25.09"}),
    "a GPU before its release": (QWEN, {"gpu": "rtx-5090", "triton": "25.01"}, "sm_120", {"triton": "25.06"}),
    "heads": (
        QWEN,
        {"tensor_parallel": 8},
        "28 heads and 4 KV heads allow tensor parallel 1, 2 or 4",
        {"tensor_parallel": 4},
    ),
    "gemma's KV heads": (GEMMA, {"tensor_parallel": 8}, "1, 2 or 4", {"tensor_parallel": 4}),
    "uneven layers": (
        LLAMA,
        {"pipeline_parallel": 3, "triton": "25.01"},
        "drop the remainder",
        {"pipeline_parallel": 2},
    ),
    "phi in stages": (PHI, {"pipeline_parallel": 2}, "no pipeline parallelism", {"pipeline_parallel": 1}),
    "two machines": (LLAMA, {"tensor_parallel": 8, "pipeline_parallel": 2}, "16 GPUs", {"pipeline_parallel": 1}),
    "experts of a dense model": (
        LLAMA,
        {"tensor_parallel": 2, "expert_parallel": 2},
        "no experts",
        {"expert_parallel": 1},
    ),
    "expert groups": (
        MIXTRAL,
        {"tensor_parallel": 2, "expert_parallel": 4},
        "do not divide by 4",
        {"expert_parallel": 2},
    ),
    "experts after quantize.py": (
        MIXTRAL,
        {"tensor_parallel": 2, "expert_parallel": 2, "quantization": "fp8"},
        "can't place experts",
        {"expert_parallel": 1},
    ),
    "groups against a rank's slice": (
        "Qwen2.5-72B",
        {"tensor_parallel": 4, "quantization": "int4_awq"},
        "29568 over 4 rank(s) is 7392, not a multiple of 128",
        {"tensor_parallel": 1},
    ),
    "fp8 on Ampere": (
        LLAMA,
        {"gpu": "a100", "quantization": "fp8"},
        "compute capability 8.9",
        {"quantization": "int8"},
    ),
    "int4 on Blackwell": (LLAMA, {"gpu": "b200", "quantization": "int4"}, "capability 10", {"quantization": "nvfp4"}),
    "nvfp4 on Hopper": (LLAMA, {"quantization": "nvfp4"}, "capability 10.0", {"quantization": "int4_awq"}),
    "an fp8 cache on Ampere": (LLAMA, {"gpu": "a100", "kv_cache_dtype": "fp8"}, "FP8 cache", {"kv_cache_dtype": None}),
    "an int8 cache on Blackwell": (
        LLAMA,
        {"gpu": "b200", "kv_cache_dtype": "int8"},
        "int8 cache",
        {"kv_cache_dtype": None},
    ),
    "quantizing twice": (
        "Llama-3.1-70B-Instruct-FP8",
        {"gpu": "h200", "quantization": "int8"},
        "already",
        {"quantization": None},
    ),
    "context": (LLAMA, {"max_seq_len": 256000}, "131072 positions", {"max_seq_len": 131072}),
    "weights": (LLAMA_70B, {}, "the weights take 131.4 GiB", {"quantization": "fp8"}),
    "activations": (
        LLAMA,
        {"gpu": "l4", "max_batch_size": 2048, "max_seq_len": 8192},
        "holds 0 tokens",
        {"max_batch_size": None},
    ),
    "a cache under one request": (
        LLAMA,
        {"gpu": "l4", "max_seq_len": "128k"},
        "one request may need 131072",
        {"max_seq_len": 30720},
    ),
    "a step under the batch": (
        LLAMA,
        {"max_batch_size": 512, "max_num_tokens": 128},
        "can't serve",
        {"max_num_tokens": None},
    ),
    "float32": (LLAMA, {"dtype": "float32"}, "no float32", {"dtype": None}),
    "lora": (LLAMA, {"extra_args": {"build": ["--lora_dir", "x"]}}, "serve the base model", {"extra_args": None}),
    "a planned flag": (
        LLAMA,
        {"extra_args": {"build": ["--max_batch_size=4"]}},
        "set by the plan",
        {"extra_args": None},
    ),
    "a shortened flag": (LLAMA, {"extra_args": {"convert": ["--tp", "2"]}}, "--tp_size is set", {"extra_args": None}),
    "a planned parameter": (
        LLAMA,
        {"triton_parameters": {"engine_dir": "/x"}},
        "set by the plan",
        {"triton_parameters": None},
    ),
    "the CPU in bfloat16": (QWEN, {"gpu": "cpu", "dtype": "bf16"}, "only float32", {"dtype": "float32"}),
    "the CPU in two ranks": (QWEN, {"gpu": "cpu", "tensor_parallel": 2}, "does not apply", {"tensor_parallel": None}),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_a_setting_that_works(case):
    name, settings, reason, change = REFUSALS[case]
    (error,) = errors_of(plan_of(published(name), **settings))
    assert reason in error.reason
    assert error.change == change
    assert plan_of(published(name), **settings | change).ok


def quantized(**details):
    return with_config(TINY, quantization_config=details)


@pytest.mark.parametrize(
    ("documents", "settings", "reason"),
    [
        (quantized(quant_method="gptq", group_size=32), {}, "`group_size` 32, and only 64 or 128"),
        (quantized(quant_method="gptq", desc_act=True), {}, "`desc_act`"),
        (quantized(quant_method="gptq", bits=8), {}, "`bits` 8"),
        (quantized(quant_method="awq", version="GEMV"), {}, "`version`"),
        (quantized(quant_method="compressed-tensors"), {}, "format: compressed-tensors"),
        (quantized(quant_method="bitsandbytes"), {}, "format: bitsandbytes"),
        (with_config(quantized(quant_method="fbgemm_fp8"), **family("Qwen2ForCausalLM", "qwen2")), {}, "fbgemm_fp8"),
        ({**TINY, "hf_quant_config.json": {"quantization": {"quant_algo": "W4A8_AWQ"}}}, {}, "modelopt w4a8_awq"),
        (with_config(TINY, rope_scaling={"rope_type": "novel"}), {}, "does not implement `novel` rope"),
        (
            with_config(TINY, rope_scaling={"type": "yarn", "factor": 4}),
            {},
            "`yarn` rope scaling needs TensorRT-LLM 1.2",
        ),
        (
            with_config(TINY, rope_scaling={"type": "linear"}, **family("GemmaForCausalLM", "gemma")),
            {},
            "gemma converter",
        ),
        (with_config(TINY, head_dim=24), {}, "head size 24"),
        (
            with_config(TINY, intermediate_size=520, **family("GemmaForCausalLM", "gemma")),
            {"quantization": "int8"},
            "multiple of 64",
        ),
        ({**TINY, "tokenizer_config.json": {"auto_map": {}}}, {}, "runs code from its repository"),
        (with_config(TINY, hidden_act="gelu"), {"gpu": "cpu"}, "activation `gelu`"),
        (with_config(TINY, rope_scaling={"type": "yarn"}), {"gpu": "cpu"}, "`yarn` rope"),
        (with_config(TINY, partial_rotary_factor=0.5), {"gpu": "cpu"}, "partial_rotary_factor"),
        (with_config(TINY, sliding_window=128), {"gpu": "cpu", "max_seq_len": 256}, "no sliding window"),
        (with_config(TINY, **family("Qwen3ForCausalLM", "qwen3")), {"gpu": "cpu"}, "does not implement Qwen3"),
        (quantized(quant_method="awq"), {"gpu": "cpu"}, "already quantized"),
    ],
)
def test_a_model_that_would_be_read_wrongly_is_refused(documents, settings, reason):
    (error,) = errors_of(plan_of(documents, **settings))
    assert reason in error.reason


def test_several_faults_are_cured_together():
    settings = {"gpu": "a100", "quantization": "fp8", "tensor_parallel": 8, "max_seq_len": "64k"}
    errors = errors_of(plan_of(published(QWEN), **settings))
    assert [error.field for error in errors] == ["quantization", "tensor_parallel", "max_seq_len"]
    assert all(error.change == {"quantization": "int8", "tensor_parallel": 4, "max_seq_len": 32768} for error in errors)


def test_the_models_own_type_is_kept_and_a_downcast_warns():
    own, forced = (plan_of(published(QWEN), dtype=dtype) for dtype in (None, "fp16"))
    assert (own.accepted.precision.dtype, own.problems) == ("bfloat16", ())
    assert [(problem.severity, problem.field) for problem in forced.problems] == [("warning", "dtype")]


def test_chosen_limits_fit_and_a_small_model_shows_where_the_memory_goes():
    large, small = (plan_of(published(LLAMA), gpu=gpu).accepted for gpu in ("h100", "l4"))
    assert large.limits.max_seq_len == 131072
    assert 8192 <= small.limits.max_seq_len <= small.memory.kv_cache_tokens < 131072
    assert small.limits.max_batch_size < large.limits.max_batch_size
    tiny = plan_of(TINY, kv_cache_fraction=0.5).accepted
    assert tiny.memory.kv_cache == pytest.approx(tiny.memory.capacity / 2, rel=0.03)
    assert tiny.triton_parameters["kv_cache_free_gpu_mem_fraction"] == "0.5"


def test_the_images_of_one_list_share_their_limits():
    documents = published(LLAMA)
    plans = make_plans(recipe_of(gpu=["h100", "l4"]), model_of(documents))
    assert plans[0].accepted.limits == plans[1].accepted.limits == plan_of(documents, gpu="l4").accepted.limits


@pytest.mark.parametrize(
    ("settings", "paged", "fp8_attention"),
    [
        ({}, True, False),
        ({"quantization": "fp8"}, True, False),
        ({"quantization": "fp8", "kv_cache_dtype": "fp8"}, True, True),
        ({"quantization": "fp8", "kv_cache_dtype": "fp8", "gpu": "l40s", "triton": "25.01"}, True, True),
        ({"kv_cache_dtype": "fp8"}, False, False),
        ({"quantization": "int4_awq", "kv_cache_dtype": "fp8"}, False, False),
        ({"kv_cache_dtype": "int8"}, False, False),
    ],
)
def test_long_prompts_are_chunked_where_the_engine_can_and_fit_one_step_elsewhere(settings, paged, fp8_attention):
    design = plan_of(published(QWEN), max_seq_len="32k", **settings).accepted
    flags = flags_of(design.steps[1].command)
    assert (flags["--use_paged_context_fmha"] == "enable") == paged
    assert (flags["--use_fp8_context_fmha"] == "enable") == fp8_attention
    assert design.triton_parameters["enable_chunked_context"] == str(paged).lower()
    assert (design.max_prompt_tokens, design.limits.max_num_tokens) == (32767, 8192 if paged else 32768)


def test_the_attention_window_is_the_models_own_and_never_less():
    def window(name, **settings):
        return plan_of(published(name), **settings).accepted.triton_parameters.get("max_attention_window_size")

    assert (window(GEMMA), window(GEMMA, max_seq_len=4096), window(QWEN), window(LLAMA)) == (
        "4096,8192",
        None,
        None,
        None,
    )
