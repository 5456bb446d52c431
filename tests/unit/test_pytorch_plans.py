"""Plans for the PyTorch backend: which models get it, what they take, and what is refused."""

import json
from dataclasses import replace

import pytest

from lab.dimensions import FP8_BLOCKS
from lab.planning import errors_of, llm_arguments_of, model_of, plan_of, published, published_folder, with_config
from lab.tiny_model import CONFIG, tiny_model
from trtbake.model.headers import Tensor
from trtbake.model.weights import Weights
from trtbake.plan.layers import estimate, too_deep
from trtbake.plan.planner import make_plans
from trtbake.toolchains.pytorch.toolchain import PytorchToolchain

KIB, MIB = 2**10, 2**20
LLAMA, QWEN_FP8, GPT_OSS = published("Llama-3.1-8B-Instruct"), published("Qwen3-8B-FP8"), published("gpt-oss-20b")
GEMMA, DEEPSEEK = published("gemma-3-27b-it"), published("DeepSeek-V3")
NANO = published("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16")
EIGHT_H200 = {"gpu": "h200", "tensor_parallel": 8}
FP8_ROWS = {
    "quant_method": "compressed-tensors",
    "config_groups": {
        "group_0": {
            "weights": {"num_bits": 8, "type": "float", "strategy": "channel"},
            "input_activations": {"strategy": "token"},
        }
    },
}


def quantized(documents, config):
    return with_config(documents, quantization_config=config)


@pytest.mark.parametrize(
    ("documents", "backend"),
    [
        (LLAMA, "tensorrt"),
        (quantized(LLAMA, {"quant_method": "awq"}), "tensorrt"),
        # Neither reads it, and the engine's refusal is the one that users know.
        (quantized(LLAMA, {"quant_method": "bitsandbytes"}), "tensorrt"),
        (quantized(LLAMA, FP8_ROWS), "pytorch"),
        (QWEN_FP8, "pytorch"),
        (GPT_OSS, "pytorch"),
        (quantized(GPT_OSS, {"quant_method": "bitsandbytes"}), "pytorch"),
    ],
)
def test_auto_is_an_engine_wherever_a_converter_reads_the_model(documents, backend):
    target = plan_of(documents).target
    assert (target.toolchain.backend, target.release) == (backend, "26.07" if backend == "pytorch" else "25.08")


def test_stating_the_backend_changes_no_engine_key():
    assert plan_of(LLAMA).engine_key == plan_of(LLAMA, backend="tensorrt", warm_up=False).engine_key
    assert plan_of(GPT_OSS).engine_key == plan_of(GPT_OSS, backend="pytorch", triton="26.07").engine_key


def test_only_what_reaches_a_step_changes_the_key():
    serving = {"kv_cache_fraction": 0.5, "streaming": False, "triton_parameters": {"stream_interval": 4}}
    keys = [plan_of(QWEN_FP8, **more).engine_key for more in ({}, serving, {"warm_up": False}, {"max_batch_size": 8})]
    assert keys[0] == keys[1] and len({*keys}) == 3


def test_each_reference_model_is_planned_or_refused_as_its_sources_say(project, reference):
    folders = {path.name: path for path in (reference / "model-configs-pytorch").glob("*/")}
    models = {name.lower(): {"source": path, "gpu": "h200", "tensor_parallel": 8} for name, path in folders.items()}
    plans = {plan["name"]: plan for plan in project.write(models).plan(expect=2)}
    refused = {name: plan["problems"][0] for name, plan in plans.items() if not plan["ok"]}
    assert refused.keys() == {"devstral-small-2-24b-instruct", "qwen3.5-27b"} and len(plans) == 9
    assert all("needs TensorRT-LLM 1.3" in problem["reason"] for problem in refused.values())
    assert not any("LlamaForCausalLM" in problem["fix"] for problem in refused.values())
    assert {plan["backend"] for plan in plans.values() if plan["ok"]} == {"pytorch"}


@pytest.mark.parametrize(
    ("documents", "settings", "kib"),
    [
        (GPT_OSS, {}, 48),
        (QWEN_FP8, {}, 144),
        (QWEN_FP8, {"kv_cache_dtype": "fp8"}, 72),
        (QWEN_FP8, {"pipeline_parallel": 2, "tensor_parallel": 2}, 144),
        # Every rank holds all of a latent cache, and a copy of a KV head where there are too few.
        (DEEPSEEK, EIGHT_H200, 8 * 68.625),
        (NANO, {"tensor_parallel": 4}, 2 * 6),
        # 80 in the layers that see the whole context, and as much again is the share of the others.
        (GEMMA, {}, 2 * 80),
        (GEMMA, {"max_seq_len": 1024}, 496),
    ],
)
def test_the_cache_takes_so_much_for_a_token(documents, settings, kib):
    assert plan_of(documents, **settings).accepted.memory.kv_bytes_per_token_all_ranks == kib * KIB


def test_a_recurrent_state_is_set_aside_for_each_sequence_and_turns_reuse_off():
    one, two = (plan_of(NANO, max_batch_size=size, max_seq_len=8192) for size in (1, 2))
    # The decoder's buffers for one more request are 3 MiB.
    assert round((two.accepted.memory.activations - one.accepted.memory.activations) / MIB) == 47 + 3
    assert llm_arguments_of(one)["kv_cache_config"] == {
        "enable_block_reuse": False,
        "mamba_ssm_cache_dtype": "float32",
        "free_gpu_memory_fraction": 0.9,
    }


def test_the_cache_is_told_of_windows_where_the_model_or_its_memory_needs_that():
    def windows(documents, **settings):
        return llm_arguments_of(plan_of(documents, **settings))["kv_cache_config"].get("max_attention_window")

    assert windows(GEMMA, max_seq_len=8192)[:7] == [1024, 1024, 1024, 1024, 1024, 8192, 1024]
    assert windows(GPT_OSS) is None
    mistral = {"config.json": {**CONFIG, "architectures": ["MistralForCausalLM"], "sliding_window": 256}}
    assert windows(mistral, backend="pytorch") == [256] * 4


@pytest.mark.parametrize(
    ("documents", "settings", "kernels"),
    [
        (GPT_OSS, {}, {90: "TRITON", 100: "TRTLLM", 120: None}),
        (DEEPSEEK, EIGHT_H200, {90: None, 100: "DEEPGEMM"}),
        (NANO, {}, {80: None, 100: None}),
    ],
)
def test_the_experts_get_the_kernels_of_the_gpu_that_the_image_starts_on(documents, settings, kernels):
    plan = plan_of(documents, **settings)
    assert {sm: llm_arguments_of(plan, sm).get("moe_config", {}).get("backend") for sm in kernels} == kernels


def test_the_size_of_a_quantized_checkpoint_is_that_of_modelopts_export():
    """Measured on an H200, with benchmarks/quantizing.py."""
    memory = plan_of(LLAMA, backend="pytorch", quantization="fp8").accepted.memory
    assert memory.engine_all_ranks == pytest.approx(9_081_280_648, rel=0.02)
    assert memory.quantizing_gpu_memory == pytest.approx(17_048_600_576, rel=0.25)
    assert memory.build_host_memory == pytest.approx(6_947_377_152, rel=0.25)


def test_the_headers_outweigh_the_formula():
    by_formula = plan_of(GPT_OSS)
    size = by_formula.accepted.memory.weights
    tensor = Tensor(dtype="U8", shape=(2 * size,), data_offsets=(0, 2 * size))
    model = replace(model_of(GPT_OSS), weights=Weights(files={"model.safetensors": {"all": tensor}}))
    (plan,) = make_plans(by_formula.target.recipe, model)
    assert plan.design.memory.weights == pytest.approx(2 * size) == plan.design.memory.engine_all_ranks


@pytest.mark.parametrize(
    ("documents", "settings", "reason", "change"),
    [
        (GPT_OSS, {"triton": "25.08"}, "takes 26.04 to 26.07, not 25.08", {"triton": "26.07"}),
        (GPT_OSS, {"backend": "tensorrt"}, "no engine converter reads GptOss", {"backend": "pytorch"}),
        (QWEN_FP8, {"backend": "tensorrt", "triton": "26.07"}, "format: fp8 blocks", {"backend": None}),
        (published("gemma-2-2b-it"), {"backend": "pytorch"}, "has no Gemma2", {"backend": "tensorrt"}),
        (quantized(LLAMA, {"quant_method": "awq"}), {"backend": "pytorch"}, "format: awq", {"backend": None}),
        (quantized(LLAMA, {"quant_method": "fp8"}), {"backend": "pytorch"}, "format: fp8", None),
        (GPT_OSS, {"gpu": "a100"}, "in MXFP4 needs compute capability 9.0, 10.0", {"gpu": "h100-sxm-80gb"}),
        (QWEN_FP8, {"gpu": "l40s"}, "in FP8 in blocks needs", {"gpu": "h100-sxm-80gb"}),
        (quantized(LLAMA, FP8_ROWS), {"gpu": "b200"}, "by channel needs", {"gpu": "h100-sxm-80gb"}),
        (LLAMA, {"backend": "pytorch", "quantization": "nvfp4"}, "NVFP4 needs", {"quantization": "fp8"}),
        (LLAMA, {"backend": "pytorch", "quantization": "int8"}, "not int8", {"quantization": "fp8"}),
        (NANO, {"quantization": "fp8"}, "can't quantize NemotronH", {"quantization": None}),
        (QWEN_FP8, {"quantization": "fp8", "warm_up": False}, "already quantized", {"quantization": None}),
        (QWEN_FP8, {"kv_cache_dtype": "int8"}, "no int8 cache", {"kv_cache_dtype": "fp8"}),
        (GPT_OSS, {"dtype": "float16"}, "compute in bfloat16", {"dtype": None}),
        (GPT_OSS, {"pipeline_parallel": 2}, "no pipeline parallelism", {"pipeline_parallel": None}),
        (QWEN_FP8, {"tensor_parallel": 3}, "allow tensor parallel 1, 2, 4 or 8", {"tensor_parallel": 2}),
        (GPT_OSS, {"extra_args": {"build": ["--x"]}}, "does not run", {"extra_args": None}),
        (GPT_OSS, {"triton_parameters": {"max_queue_size": 1}}, "not a parameter", {"triton_parameters": None}),
        (GPT_OSS, {"triton_parameters": {"stream_interval": 0}}, "above 0", {"triton_parameters": None}),
    ],
)
def test_refusals_name_the_way_out(documents, settings, reason, change):
    (error,) = errors_of(plan_of(documents, **settings))
    assert (reason in error.reason, error.change) == (True, change), error


def test_experts_in_fp8_blocks_are_kept_whole_where_a_slice_would_cut_a_block():
    mixture = {"architectures": ["Qwen3MoeForCausalLM"], "num_experts": 128, "moe_intermediate_size": 768}
    (error,) = errors_of(plan_of(with_config(QWEN_FP8, **mixture, quantization_config=FP8_BLOCKS), tensor_parallel=4))
    assert "768 over 4 rank(s) is 192" in error.reason and error.change == {"expert_parallel": 2}


def test_yarn_does_not_stretch_the_context_on_this_backend():
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    assert plan_of(stretched := with_config(QWEN_FP8, rope_scaling=yarn)).accepted.limits.max_seq_len == 40960
    for asked in (65536, 200_000):
        assert errors_of(plan_of(stretched, max_seq_len=asked))[0].change == {"max_seq_len": 40960}


def test_every_batch_size_has_a_cuda_graph_unless_the_model_needs_positions_in_three_dimensions():
    graphs = llm_arguments_of(plan_of(QWEN_FP8, max_batch_size=200))["cuda_graph_config"]
    assert graphs == {"enable_padding": True, "max_batch_size": 200}
    vision = {"architectures": ["Qwen3VLForConditionalGeneration"], "text_config": {"num_hidden_layers": 2}}
    assert llm_arguments_of(plan_of({"config.json": vision}))["cuda_graph_config"] is None


def test_a_multimodal_model_is_planned_for_text_and_says_so():
    plan = plan_of(GEMMA)
    assert plan.ok and any("takes only text" in problem.reason for problem in plan.problems)


def test_only_the_warm_up_and_quantizing_need_a_gpu():
    def gpus(**settings):
        return plan_of(LLAMA, backend="pytorch", tensor_parallel=4, **settings).target.build_gpus

    assert (gpus(), gpus(warm_up=False, quantization="fp8"), gpus(warm_up=False)) == (4, 1, 0)


def test_too_many_shards_share_layers_and_the_suggested_limit_is_enough():
    def with_shards(limit):
        plan = plan_of(DEEPSEEK, **EIGHT_H200, max_layer_size=limit)
        shards = replace(plan.design.shards, sizes=(4_300_000_000,) * 163)
        return replace(plan, design=replace(plan.design, shards=shards))

    enough = too_deep(with_shards("10GB")).fix.split()[3]
    assert not too_deep(plan := with_shards(enough))
    assert (sum(estimate(plan).engine_layers), estimate(plan).join_bytes) == (163 * 4_300_000_000, 0)


def test_add_picks_the_backend_and_the_release_whatever_the_defaults_say(project):
    published_folder(project.folder / "oss", "gpt-oss-20b")
    project.run("init")
    project.run("add", "./oss", "--gpu", "h100")
    assert 'backend: pytorch\n    triton: "26.07"' in (project.folder / "models.yaml").read_text()
    assert project.plan("oss")[0]["ok"]


@pytest.mark.parametrize("on_the_hub", [False, True])
def test_render_and_list_know_what_auto_came_to(project, hub, on_the_hub):
    source = "org/tiny" if on_the_hub else "./tiny"
    hub.publish("org/tiny", tiny_model(project.folder / "tiny", quantization_config=FP8_BLOCKS, weights=False))
    entry = {"source": source, "gpu": "h100", "base_image": f"localhost/base@sha256:{'0' * 64}"}
    project.write({"m": entry})
    if on_the_hub:
        project.run("lock")
        hub.requests.clear()
    project.run("render")
    assert 'dev.trtbake.toolchain="pytorch"' in (project.folder / "images/m/Dockerfile").read_text()
    rendered = (project.folder / "images/m/recipe.yaml").read_text()
    assert "backend: pytorch" in rendered and "triton: '26.07'" in rendered
    assert json.loads(project.run("list", "--json").stdout)["models"][0]["settings"]["triton"] == "26.07"
    assert hub.requests == []

    # Another model is judged anew.
    tiny_model(project.folder / "other", weights=False)
    project.write({"m": {**entry, "source": "./other"}}).run("lock")
    assert "backend" not in project.lock["models"]["m"]


def test_an_empty_key_cancels_the_release_of_the_defaults(project):
    published_folder(project.folder / "oss", "gpt-oss-20b")
    project.write({"m": {"source": "./oss", "gpu": "h100", "triton": None}}, defaults={"triton": "25.08"})
    assert project.plan()[0]["triton"] == "26.07"


def test_only_the_newer_openai_is_where_tensorrt_llm_looks(tmp_path):
    for name in ("openai", "openai-1.109.1.dist-info", "numpy"):
        (tmp_path / name).mkdir()
    (toolchain := PytorchToolchain()).finish_libraries(tmp_path, None)
    seen = tmp_path / toolchain.compiling_libraries
    assert sorted(path.name for path in seen.iterdir()) == ["openai", "openai-1.109.1.dist-info"]
