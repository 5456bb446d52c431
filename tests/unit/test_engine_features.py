"""Adapters and lookahead on an engine: what is refused, what is built, and the files that the backend reads."""

import json
from dataclasses import replace

import numpy
import pytest
from safetensors.numpy import load_file

from lab.adapters import WEIGHTS, random_adapter
from lab.planned_adapters import header_adapter, plan_with
from lab.planning import errors_of, flags_of, model_of, published, recipe_of, with_config
from lab.tiny_model import CONFIG, family
from standin import lookahead, lora
from trtbake.errors import Refused, TrtbakeError
from trtbake.model import headers
from trtbake.model.adapter import Adapter
from trtbake.model.snapshot import PinnedFile, Snapshot
from trtbake.plan.planner import make_plans
from trtbake.toolchains.trtllm import adapter_files

LLAMA, QWEN = published("Llama-3.1-8B-Instruct"), published("Qwen2.5-7B-Instruct")
GEMMA, SMOLLM2 = published("gemma-2-2b-it"), published("SmolLM2-135M-Instruct")
WINDOWED = with_config(published("Trendyol-LLM-7b-chat-v1.0"), sliding_window=4096)
WIDE_HEADS = with_config(LLAMA, head_dim=64)
ONE = {"adapters": {"a": "org/a"}}
LOOKAHEAD = {"speculation": "lookahead"}
PYTORCH = {"backend": "pytorch"}

REFUSALS = {
    "adapters before the prefetch": (LLAMA, ONE | {"triton": "25.05"}, "at its start", {"triton": "25.06"}),
    "adapters of Gemma": (GEMMA, ONE, "not Gemma2ForCausalLM", None),
    "an output that is not square": (WIDE_HEADS, ONE, "changes o_proj", None),
    "adapters in bfloat16": (LLAMA, ONE | {"dtype": "bfloat16"}, "only in float16", {"dtype": None}),
    "adapters on nvfp4": (LLAMA, ONE | {"gpu": "b200", "quantization": "nvfp4"}, "NVFP4", {"quantization": "fp8"}),
    "padded matrices": (
        with_config(LLAMA, intermediate_size=14368),
        ONE | {"quantization": "int8"},
        "multiples of 64",
        {"quantization": "fp8"},
    ),
    "copied KV heads": (
        with_config(LLAMA, num_key_value_heads=2),
        ONE | {"tensor_parallel": 4},
        "not copied",
        {"tensor_parallel": 2},
    ),
    "uneven stages": (LLAMA, ONE | {"pipeline_parallel": 3}, "wrong layers", {"pipeline_parallel": 2}),
    "no room beside the adapters": (
        LLAMA,
        ONE | {"gpu": "l4", "max_adapter_rank": 1024},
        "adapters 2",
        {"max_adapter_rank": 8},
    ),
    "a cache of one's own": (
        LLAMA,
        ONE | {"triton_parameters": {"lora_cache_host_memory_bytes": 1}},
        "set by the plan",
        {"triton_parameters": None},
    ),
    "a fused MLP": (
        LLAMA,
        ONE | {"extra_args": {"build": ["--gemm_swiglu_plugin", "fp8"]}},
        "combined with `adapters`",
        {"extra_args": None},
    ),
    "a method of the other backend": (LLAMA, {"speculation": "ngram"}, "only `lookahead`", PYTORCH),
    "lookahead before its parameters": (LLAMA, LOOKAHEAD | {"triton": "25.01"}, "0.20", {"triton": "25.06"}),
    "lookahead for Gemma": (GEMMA, LOOKAHEAD, "not for Gemma2ForCausalLM", None),
    "lookahead with other heads": (with_config(LLAMA, head_dim=96), LOOKAHEAD, "not 96", None),
    "lookahead on Blackwell": (LLAMA, LOOKAHEAD | {"gpu": "b200"}, "capability 10", None),
    "lookahead in stages": (LLAMA, LOOKAHEAD | {"pipeline_parallel": 2}, "only with tensor", None),
    "lookahead with an int8 cache": (LLAMA, LOOKAHEAD | {"kv_cache_dtype": "int8"}, "FP8", {"kv_cache_dtype": None}),
    "lookahead past a window": (WINDOWED, LOOKAHEAD | {"max_seq_len": 8192}, "window", {"max_seq_len": 4096}),
    "a step too small for the guesses": (
        LLAMA,
        LOOKAHEAD | {"max_batch_size": 16, "max_num_tokens": 256},
        "each take 24",
        {"max_num_tokens": None},
    ),
    "a draft length of one's own": (
        LLAMA,
        LOOKAHEAD | {"extra_args": {"build": ["--max_draft_len=9"]}},
        "combined with `speculation`",
        {"extra_args": None},
    ),
    "a mode of one's own": (
        LLAMA,
        LOOKAHEAD | {"triton_parameters": {"decoding_mode": "top_k"}},
        "set by the plan",
        {"triton_parameters": None},
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_a_change_that_works(case):
    documents, entry, words, change = REFUSALS[case]
    (error,) = [error for error in errors_of(plan_with(documents, **entry)) if words in error.reason]
    assert error.change == change or not change
    changed = {key: value for key, value in (entry | error.change).items() if value is not None}
    assert plan_with(documents, **changed).ok


def built_modules(plan):
    command = plan.accepted.steps[1].command
    return set(command[command.index("--lora_target_modules") + 1 :])


def test_modules_are_built_in_their_groups_and_the_rank_is_padded():
    entry = ONE | {"adapter_modules": ["v_proj", "up_proj"], "max_adapter_rank": 12}
    plan = plan_with(LLAMA, {"modules": ["v_proj"]}, **entry)
    assert built_modules(plan) == {"attn_q", "attn_k", "attn_v", "mlp_h_to_4h", "mlp_gate"}
    assert flags_of(plan.accepted.steps[1].command)["--max_lora_rank"] == "16"
    assert "attn_dense" not in built_modules(plan_with(WIDE_HEADS, {"modules": ["q_proj"]}, **ONE))


def test_adapters_make_the_engine_float16_with_a_warning_that_stating_it_ends():
    plan = plan_with(LLAMA, **ONE)
    assert flags_of(plan.accepted.steps[0].command)["--dtype"] == "float16"
    assert ["less range" in warning.reason for warning in plan.problems] == [True]
    assert plan_with(LLAMA, **ONE, dtype="float16").problems == ()


def engine_config(plan):
    """What the builder would write for the plan."""
    shape, settings, given = plan.target.shape, plan.target.settings, flags_of(plan.accepted.steps[1].command)
    model = {
        **plan.target.model.config,
        "dtype": "float16",
        "head_size": shape.head_size,
        "mapping": {"tp_size": settings.tensor_parallel, "pp_size": settings.pipeline_parallel},
    }
    built = {"max_lora_rank": int(given["--max_lora_rank"]), "lora_target_modules": sorted(built_modules(plan))}
    return {
        "pretrained_config": model,
        "build_config": {"lora_config": built, "plugin_config": {"lora_plugin": "auto"}},
    }


@pytest.mark.parametrize(("rank", "split"), [(64, {}), (5, {"tensor_parallel": 4}), (24, {"pipeline_parallel": 2})])
def test_the_backends_caches_hold_every_adapter_and_take_what_the_plan_counts(rank, split):
    plan = plan_with(QWEN, {"rank": rank}, adapters=dict.fromkeys("abcde", "org/a"), **split)
    use = plan.accepted.memory
    free = use.capacity - use.weights - use.activations - use.overhead
    cache = lora.PeftCache(engine_config(plan), plan.accepted.triton_parameters, free)
    whole = [(module, layer, -(-rank // 8) * 8) for layer in range(28) for module in range(1, 8)]
    page = 2 * cache.page_slots * cache.page_width
    assert cache.pages["host"] == 5 * cache.pages_for(whole) == use.adapters_host / plan.target.ranks / page
    assert cache.pages["device"] >= 4
    assert abs(cache.pages["device"] * page - use.adapters) <= page
    assert use.kv_cache == int(0.9 * (free - use.adapters))


def test_an_engine_without_the_plugin_is_not_served(tmp_path):
    plan = plan_with(LLAMA, **ONE)
    (tmp_path / "engine").mkdir()

    def serving(config):
        (tmp_path / "engine/config.json").write_text(json.dumps(config))
        return plan.target.toolchain.serving(plan.target, plan.accepted, tmp_path)

    config = engine_config(plan)
    assert serving(config).triton_parameters == plan.accepted.triton_parameters
    config["build_config"]["plugin_config"]["lora_plugin"] = None
    with pytest.raises(TrtbakeError, match="not built for the adapters"):
        serving(config)


def opened(folder):
    snapshot = Snapshot(source="./adapter", commit=None, files={WEIGHTS: PinnedFile()})
    config = json.loads((folder / "adapter_config.json").read_text())
    return Adapter(snapshot, folder, config, headers.read_tensors(WEIGHTS, folder / WEIGHTS))


def test_each_row_of_the_files_is_a_matrixs_scaled_and_padded_factors(tmp_path):
    folder = random_adapter(tmp_path / "adapter", CONFIG, rank=5, lora_alpha=15, layers_to_transform=[1, 3])
    adapter_files.write(opened(folder), tmp_path)
    ((weights,), (config,)) = (numpy.load(tmp_path / f"model.lora_{kind}.npy") for kind in ("weights", "config"))
    names = ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.down", "mlp.up")
    assert config.tolist() == [[module, layer, 8, 0] for layer in (1, 3) for module in range(1, 8)]
    assert (weights.dtype, config.dtype) == (numpy.float16, numpy.int32)
    tensors = load_file(folder / WEIGHTS)
    for row, (module, layer, rank, _) in zip(weights.astype(numpy.float32), config, strict=True):
        a, b = (
            tensors[f"base_model.model.model.layers.{layer}.{names[module - 1]}_proj.lora_{f}.weight"] for f in "AB"
        )
        down, up, rest = numpy.split(row, [rank * a.shape[1], rank * (a.shape[1] + b.shape[0])])
        numpy.testing.assert_allclose(up.reshape(-1, rank) @ down.reshape(rank, -1), 3 * b @ a, atol=1e-3)
        assert not rest.any()


def test_values_past_float16_are_refused(tmp_path):
    with pytest.raises(Refused, match="float16 can't hold"):
        adapter_files.write(opened(random_adapter(tmp_path / "adapter", CONFIG, lora_alpha=1e9)), tmp_path)


@pytest.mark.parametrize(("tokens", "drafted", "batch"), [(1, 3, 256), (None, 23, 64), (6, 83, 16)])
def test_lookahead_is_built_for_the_sizes_that_it_is_served_with(tokens, drafted, batch):
    design = plan_with(LLAMA, speculation={"method": "lookahead", "tokens": tokens}).accepted
    assert flags_of(design.steps[1].command)["--max_draft_len"] == str(drafted)
    assert lookahead.ngram_size({"max_draft_len": drafted}, design.triton_parameters) == design.speculation.tokens + 1
    assert design.limits.max_batch_size == batch
    plain = plan_with(LLAMA, **vars(design.limits)).accepted.memory
    assert design.memory.activations - plain.activations == 16 * batch * drafted * 128256


@pytest.mark.parametrize(("more", "fix"), [({"tokens": 7}, "6 or less"), ({"source": "org/draft"}, "Remove its")])
def test_lookahead_takes_few_guesses_and_no_second_model(more, fix):
    (error,) = errors_of(plan_with(LLAMA, speculation={"method": "lookahead", **more}))
    assert fix in error.fix


def test_a_chosen_length_stays_within_the_window_under_lookahead():
    assert [plan_with(WINDOWED, **entry).accepted.limits.max_seq_len for entry in ({}, LOOKAHEAD)] == [32768, 4096]


@pytest.mark.parametrize("tied", [False, True])
def test_a_merge_that_unties_the_head_needs_a_converter_that_reads_it(tied):
    config = CONFIG | family("GemmaForCausalLM", "gemma") | {"head_dim": 32, "tie_word_embeddings": tied}
    model = model_of({"config.json": config})
    (plan,) = make_plans(recipe_of(), replace(model, merged=header_adapter(model)))
    assert ["for the head" in error.reason for error in errors_of(plan)] == [True] * (not tied)
