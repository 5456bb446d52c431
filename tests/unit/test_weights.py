"""`plan` holds the headers of a folder's weights against config.json and the index."""

import json

import numpy
import pytest
from safetensors.numpy import save_file

from lab.model_folders import SAVED, edit_json, edit_tensors, plan_folder, rename_tensors, said, shard
from lab.tiny_model import ARCHITECTURES as TINY_ARCHITECTURES
from lab.tiny_model import tiny_model
from trtbake.model.architectures import ARCHITECTURES
from trtbake.model.selection import INDEX
from trtbake.model.shape import read_shape

pytestmark = pytest.mark.usefixtures("cache")
LAYER = "model.layers.0"
Q = f"{LAYER}.self_attn.q_proj"


def zeros(*shape, dtype="float16"):
    return numpy.zeros(shape, dtype)


def saved(folder, variant, change=lambda tensors: None, **config):
    """A folder as transformers saves it, with any change to its tensors and its config.json."""
    tensors = {name: zeros(*shape) for name, shape in SAVED[variant]["tensors"].items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(SAVED[variant]["config"] | config))
    (folder / "tokenizer.model").touch()
    return folder


def about_the_files(folder, **settings):
    outcome = plan_folder(folder, triton="25.09", **settings)
    assert outcome.target.model.comparison
    return [str(problem) for problem in outcome.problems if problem.field == "source" and "PhiMoE" not in str(problem)]


def test_every_architecture_is_recorded():
    laid_out = {name for name, layout in ARCHITECTURES.items() if layout.laid_out}
    assert {read_shape(row["config"]).architecture for row in SAVED.values()} == laid_out


@pytest.mark.parametrize("variant", SAVED)
def test_exactly_the_tensors_that_transformers_saves_are_expected(tmp_path, variant):
    assert about_the_files(saved(tmp_path, variant)) == []
    found = plan_folder(tmp_path).target.model.comparison
    assert (found.stored.keys(), found.unused, found.new_names) == (SAVED[variant]["tensors"].keys(), [], {})


@pytest.mark.parametrize("architecture", [name for name in TINY_ARCHITECTURES if ARCHITECTURES[name].laid_out])
def test_the_tests_own_models_are_sound(tmp_path, architecture):
    assert about_the_files(tiny_model(tmp_path, architecture=architecture)) == []


def without_body(tensors):
    for name in list(tensors):
        tensors[name.removeprefix("transformer.")] = tensors.pop(name)
    tensors |= {"h.0.attn.bias": zeros(1, 1, 40, 40), "h.0.attn.masked_bias": zeros()}


@pytest.mark.parametrize(
    ("variant", "change"),
    [
        ("gpt2", without_body),
        ("gemma", lambda tensors: tensors.update({"lm_head.weight": zeros(50, 128)})),
        ("llama", lambda tensors: tensors.update({f"{LAYER}.self_attn.rotary_emb.inv_freq": zeros(16)})),
        ("llama", lambda tensors: tensors.update({"model.rotary_emb.inv_freq": zeros(16)})),
        ("llama", lambda tensors: tensors.update({f"{Q}.weight": zeros(128, 128, dtype="float32")})),
    ],
)
def test_valid_oddities_pass_in_silence(tmp_path, variant, change):
    assert about_the_files(saved(tmp_path, variant, change)) == []


def quantize(parts):
    def change(tensors):
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            new = parts(*tensors.pop(name).shape)
            tensors |= {f"{name.removesuffix('weight')}{part}": tensor for part, tensor in new.items()}

    return change


def groups(outputs):
    return {"qzeros": zeros(1, outputs // 8, dtype="int32"), "scales": zeros(1, outputs)}


GPTQ = quantize(lambda out, ins: {"qweight": zeros(ins // 8, out, dtype="int32"), "bias": zeros(out), **groups(out)})
AWQ = quantize(lambda out, ins: {"qweight": zeros(ins, out // 8, dtype="int32"), **groups(out)})
# numpy has no 8-bit float. Any type of that width will do.
FP8 = quantize(lambda *size: {"weight": zeros(*size, dtype="uint8"), "weight_scale": zeros(), "input_scale": zeros()})
NVFP4 = quantize(lambda out, ins: {"weight": zeros(out, ins // 2, dtype="uint8"), "weight_scale": zeros(out, 8)})


@pytest.mark.parametrize(
    ("change", "method"), [(GPTQ, "gptq"), (AWQ, "awq"), (FP8, "fbgemm_fp8"), (FP8, "FP8"), (NVFP4, "NVFP4")]
)
def test_quantized_matrices_are_known_by_their_packed_shapes(tmp_path, change, method):
    if method.isupper():
        (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": method}}))
    stated = {} if method.isupper() else {"quantization_config": {"quant_method": method}}
    assert about_the_files(saved(tmp_path, "llama", change, **stated)) == []
    (problem,) = about_the_files(saved(tmp_path, "llama", change, intermediate_size=256, **stated))
    assert "`intermediate_size`" in problem


def test_a_config_that_is_wrong_about_quantization(tmp_path):
    assert "no `quantization_config`" in said(plan_folder(saved(tmp_path, "llama", GPTQ)), "error")
    stale = saved(tmp_path, "llama", quantization_config={"quant_method": "awq"})
    assert "but none of them is" in said(plan_folder(stale), "warning")


def add(name, *shape):
    return lambda tensors: tensors.update({name: zeros(*shape)})


def second_layer(tensors):
    tensors |= {name.replace(".0.", ".1."): tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("variant", "change", "config", "words"),
    [
        ("llama", dict, {"vocab_size": 48}, "set `vocab_size` to 50"),
        ("llama", dict, {"intermediate_size": 256}, "set `intermediate_size` to 192"),
        ("llama", dict, {"num_key_value_heads": 4}, "[64, 128], where config.json calls for [128, 128] by `num_key"),
        ("llama", dict, {"num_hidden_layers": 10**9}, "lack `model.layers.1`"),
        ("llama", second_layer, {}, "set `num_hidden_layers` to 2"),
        ("llama", lambda tensors: tensors.pop("lm_head.weight"), {}, "set `tie_word_embeddings` to true"),
        ("llama", lambda tensors: tensors.pop(f"{Q}.weight"), {}, f"lack `{Q}.weight`"),
        ("llama", dict, {"attention_bias": True}, "o_proj.bias"),
        ("llama", add(f"{Q}.weight", 0), {}, "unless it gathers"),
        ("llama", add(f"{Q}.lora_A.default.weight", 8, 128), {}, "merge_and_unload"),
        ("llama", add(f"module.{Q}.weight", 128, 128), {}, "more than one copy"),
        ("llama", dict.clear, {}, "no tensor"),
        ("phi3", dict, {"architectures": ["LlamaForCausalLM"]}, "qkv_proj.weight` instead"),
        ("gpt2", dict, {"n_positions": 80}, "set `n_positions` to 40"),
        ("mixtral", dict, {"num_local_experts": 2}, "set `num_local_experts` to 3"),
        ("qwen2", lambda tensors: tensors.pop(f"{Q}.bias"), {}, f"lack `{Q}.bias`"),
    ],
)
def test_a_fault_is_named_once_with_its_fix(tmp_path, variant, change, config, words):
    (problem,) = about_the_files(saved(tmp_path, variant, change, **config))
    assert problem.startswith("error") and words in problem


def test_a_fault_of_the_files_does_not_hide_the_change_that_cures_another(tmp_path):
    outcome = plan_folder(saved(tmp_path, "llama", vocab_size=48), max_seq_len=100)
    assert [problem.change for problem in outcome.problems if problem.severity == "error"] == [
        None,
        {"max_seq_len": 40},
    ]


def test_a_models_own_code_may_lay_out_its_tensors_differently(tmp_path):
    saved(tmp_path, "llama", vocab_size=48, auto_map={"AutoModelForCausalLM": "own.Model"})
    assert "vocab_size" in said(plan_folder(tmp_path, trust_remote_code=True), "warning")
    assert "vocab_size" in said(plan_folder(tmp_path), "error")


def test_tensors_without_a_place_warn_and_the_cpu_engine_refuses_those_of_a_layer(tmp_path):
    edit_tensors(tiny_model(tmp_path) / "model.safetensors", add("v_head.summary.weight", 1, 256))
    assert "v_head" in said(outcome := plan_folder(tmp_path, gpu="cpu"), "warning") and outcome.ok
    edit_tensors(tmp_path / "model.safetensors", add(f"{LAYER}.self_attn.q_norm.weight", 32))
    assert "q_norm" in said(plan_folder(tmp_path), "warning")
    assert "q_norm" in said(plan_folder(tmp_path, gpu="cpu"), "error")


def test_an_index_that_disagrees_with_the_shards(tmp_path):
    index = shard(tiny_model(tmp_path)) / INDEX
    assert plan_folder(tmp_path).problems == ()
    edit_json(index, lambda it: it["weight_map"].update({"lm_head.weight": "model-00002-of-00003.safetensors"}))
    assert "disagrees with the shards about `lm_head.weight`" in said(plan_folder(tmp_path), "warning")
    edit_tensors(tmp_path / "model-00002-of-00003.safetensors", add("lm_head.weight", 264, 256))
    assert "more than one copy of `lm_head.weight`" in said(plan_folder(tmp_path), "error")
    index.write_text('{"weight_map": []}')
    assert "no object under `weight_map`" in said(plan_folder(tmp_path), "error")


@pytest.mark.parametrize(
    ("old", "new"), [(b'"F16"', b'"F32"'), (b'"shape":[256]', b'"shape":[257]'), (b"[0,", b"[2,"), (b'{"', b'["')]
)
def test_a_header_that_contradicts_itself(tmp_path, old, new):
    file = tiny_model(tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(old, new, 1))
    assert "not a safetensors file" in said(plan_folder(tmp_path), "error")


def test_pickles_are_not_read(tmp_path):
    (tiny_model(tmp_path, weights=False) / "pytorch_model.bin").write_bytes(b"PK")
    assert plan_folder(tmp_path).problems == ()


def test_an_embedding_model_is_refused(tmp_path):
    (tiny_model(tmp_path) / "modules.json").write_text('[{"type": "sentence_transformers.models.Pooling"}]')
    assert "an embedding model" in said(plan_folder(tmp_path), "error")


def test_plan_says_what_it_read_and_what_the_build_will_mend(project):
    rename_tensors(tiny_model(project.folder / "tiny"), lambda name: f"_orig_mod.{name}")
    printed = project.write({"m": {"source": "./tiny", "gpu": "l4"}}).run("plan").stdout
    assert "39 tensors, compared with config.json" in printed
    assert "such as `_orig_mod.lm_head.weight` for `lm_head.weight`; the build renames them" in printed
