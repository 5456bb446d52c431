"""Served adapters on the PyTorch backend: what is built for, what is refused, and the folder that the backend reads."""

import json

import ml_dtypes
import numpy
import pytest
from safetensors.numpy import load_file

from lab.adapters import random_adapter
from lab.planning import errors_of, llm_arguments_of, published, with_config
from lab.pytorch_drafts import pytorch_plan
from lab.tiny_model import CONFIG, family
from trtbake.model.adapter import open_adapter
from trtbake.model.folder import scan
from trtbake_server.models.adapters import adapter_folders, for_adapter
from trtbake_server.pytorch.adapters import tensor_name

LLAMA = published("Llama-3.1-8B-Instruct")
MISTRAL = with_config(LLAMA, **family("MistralForCausalLM", "mistral"), rope_scaling=None)
GEMMA = {"config.json": CONFIG | family("Gemma3ForCausalLM", "gemma3_text") | {"head_dim": 64}}
PHI = {"config.json": CONFIG | family("Phi3ForCausalLM", "phi3")}
ONE = {"adapters": {"a": "org/a"}}
ONLY_QUERIES = {"modules": ["q_proj"]}


def test_the_modules_are_stated_in_whole_groups_and_graphs_are_off():
    plan = pytorch_plan(LLAMA, adapter=ONLY_QUERIES, adapter_modules=["q_proj", "up_proj"], max_adapter_rank=12, **ONE)
    arguments = llm_arguments_of(plan)
    assert arguments["lora_config"]["lora_target_modules"] == ["attn_q", "attn_k", "attn_v", "mlp_h_to_4h", "mlp_gate"]
    assert arguments["lora_config"]["max_lora_rank"] == arguments["peft_cache_config"]["max_adapter_size"] == 16
    assert arguments["cuda_graph_config"] is None


def test_phi_3_has_fused_matrices_whose_halves_stay_in_place():
    config = llm_arguments_of(pytorch_plan(PHI, adapter={"modules": ["o_proj"]}, **ONE))["lora_config"]
    assert config["lora_target_modules"] == ["attn_qkv", "attn_dense", "mlp_gate_up", "mlp_4h_to_h"]
    assert config["swap_gate_up_proj_lora_b_weight"] is False


def test_the_host_holds_all_adapters_and_only_the_gpus_cache_costs_tokens():
    few, many = (pytorch_plan(LLAMA, adapters={f"a{n}": "org/a" for n in range(count)}) for count in (1, 9))
    assert llm_arguments_of(many)["lora_config"]["max_cpu_loras"] == 9
    assert many.accepted.memory.adapters_host > few.accepted.memory.adapters_host
    # Four slots of rank 64 for seven matrices in 32 layers, each as four rows of k_proj's 4096 + 1024.
    assert few.accepted.memory.adapters == many.accepted.memory.adapters == 4 * 64 * 7 * 32 * 4 * 5120 * 2
    assert few.accepted.memory.kv_cache < pytorch_plan(LLAMA).accepted.memory.kv_cache


def test_adapters_that_outgrow_what_the_cache_leaves_are_warned_of():
    def warned(count):
        plan = pytorch_plan(LLAMA, adapter={"rank": 64}, adapters={f"a{n}": "org/a" for n in range(count)})
        return any("of the first GPU" in problem.reason for problem in plan.problems)

    assert (warned(2), warned(30)) == (False, True)


@pytest.mark.parametrize(
    ("documents", "settings", "field", "reason"),
    [
        (published("Qwen2.5-72B-Instruct"), {}, "adapters", "can't apply adapters to Qwen2ForCausalLM"),
        (MISTRAL, {}, "adapters.a", "adapts q_proj, k_proj, v_proj or o_proj in MistralForCausalLM, not down_proj"),
        (
            MISTRAL,
            {"adapter": ONLY_QUERIES, "adapter_modules": ["q_proj", "up_proj"]},
            "adapter_modules",
            "not up_proj",
        ),
        (GEMMA, {"adapter": {"modules": ["o_proj"]}}, "adapters.a", "this model's is 256 by 512"),
        (LLAMA, {"quantization": "fp8", "kv_cache_dtype": "fp8"}, "adapters.a", "gets its input in FP8"),
        (LLAMA, {"quantization": "int4_awq"}, "quantization", "INT4 AWQ changes the input"),
        (LLAMA, {"quantization": "fp8", "tensor_parallel": 2}, "quantization", "FP8 over several GPUs"),
        (LLAMA, {"pipeline_parallel": 3}, "pipeline_parallel", "32 layers don't divide by 3"),
        ({"config.json": CONFIG}, {"tensor_parallel": 8}, "tensor_parallel", "4 KV heads don't divide by 8"),
    ],
)
def test_what_the_backend_would_drop_or_fail_on_is_refused(documents, settings, field, reason):
    (error,) = errors_of(pytorch_plan(documents, **settings, **ONE))
    assert error.field == field and reason in error.reason


def test_an_adapter_within_what_a_model_offers_needs_no_adapter_modules():
    config = llm_arguments_of(pytorch_plan(MISTRAL, adapter=ONLY_QUERIES, **ONE))["lora_config"]
    assert config["lora_target_modules"] == ["attn_q", "attn_k", "attn_v", "attn_dense"]


@pytest.mark.parametrize(("dtype", "kind"), [("float16", numpy.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_a_written_adapter_has_one_rank_no_scale_and_whole_groups_in_every_layer(tmp_path, dtype, kind):
    stated = {"use_rslora": True, "alpha_pattern": {"v_proj": 3}, "layers_to_transform": [1]}
    source = random_adapter(tmp_path / "source", CONFIG, rank=9, modules=["q_proj", "v_proj"], **stated)
    adapter = open_adapter(scan(source, "./source", hash_everything=True), source)
    plan = pytorch_plan({"config.json": CONFIG}, dtype=dtype, **ONE)
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        plan.target.toolchain.write_adapter(plan.target, adapter, tmp_path / name)
    first, second = (tmp_path / name / "adapter_model.safetensors" for name in ("one", "two"))
    assert first.read_bytes() == second.read_bytes()
    config = json.loads((tmp_path / "one/adapter_config.json").read_text())
    assert config == {"peft_type": "LORA", "r": 16, "lora_alpha": 16, "target_modules": ["q_proj", "k_proj", "v_proj"]}

    written, original = load_file(first), load_file(source / "adapter_model.safetensors")
    assert len(written) == 4 * 3 * 2 and {tensor.dtype for tensor in written.values()} == {numpy.dtype(kind)}

    def product(tensors, layer, module):
        down, up = (tensors[tensor_name(layer, f"self_attn.{module}", factor)] for factor in "AB")
        return up.astype(numpy.float32) @ down.astype(numpy.float32)

    for module, alpha in (("q_proj", 18), ("v_proj", 3)):
        assert product(written, 1, module) == pytest.approx(alpha / 3 * product(original, 1, module), abs=0.005)
    assert not product(written, 1, "k_proj").any() and not product(written, 0, "q_proj").any()


def test_an_id_without_a_folder_is_refused(tmp_path):
    (tmp_path / "7").mkdir()
    assert for_adapter(adapter_folders(tmp_path), 7) == tmp_path / "7"
    for parent, number in ((tmp_path, 8), (tmp_path / "absent", 7)):
        with pytest.raises(ValueError, match=f"no adapter with the lora_task_id {number}"):
            for_adapter(adapter_folders(parent), number)
