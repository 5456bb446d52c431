"""What the converter is given, in place of files that it would misread."""

import json

import pytest
from safetensors.numpy import load_file

from lab.model_folders import SAVED, edit_json, plan_folder, rename_tensors, said, shard
from lab.planning import plan_of, published
from lab.tiny_model import tiny_model
from trtbake.bake.staging import stage, staged_config
from trtbake.errors import TrtbakeError
from trtbake.model.selection import INDEX

pytestmark = pytest.mark.usefixtures("cache")
WRAPPED = {
    "torch.compile": lambda name: f"_orig_mod.{name}",
    "compiled layers": lambda name: name.replace(".0.", ".0._orig_mod."),
    "DDP around compile": lambda name: f"module._orig_mod.{name}",
    "FSDP": lambda name: f"_fsdp_wrapped_module.{name}".replace(".1.", ".1._checkpoint_wrapped_module."),
    "PEFT without adapters": lambda name: f"base_model.model.{name}".replace("_proj.", "_proj.base_layer."),
    "Lightning": lambda name: f"model.{name}",
    "the body alone": lambda name: name.removeprefix("model."),
}


def contents(paths):
    return {name: path.read_bytes() for name, path in paths.items()}


def tensors_of(paths):
    files = {name: load_file(path) for name, path in paths.items() if name.endswith(".safetensors")}
    return {name: (file, tensor.tobytes()) for file, tensors in files.items() for name, tensor in tensors.items()}


def files_of(folder):
    return {path.name: path for path in folder.iterdir()}


def test_a_sound_model_is_passed_on_as_it_is(tmp_path):
    model = shard(tiny_model(tmp_path / "model"))
    assert stage(plan_folder(model).target, tmp_path / "staged") == files_of(model)


@pytest.mark.parametrize("wrapper", WRAPPED)
def test_a_wrappers_names_are_mended_in_a_copy(tmp_path, wrapper):
    model = shard(tiny_model(tmp_path / "model"))
    right = tensors_of(files_of(model))
    rename_tensors(model, WRAPPED[wrapper])
    before, outcome = contents(files_of(model)), plan_folder(model)
    assert outcome.ok and "the build renames them" in said(outcome, "warning")
    staged = stage(outcome.target, tmp_path / "staged")
    assert tensors_of(staged) == right
    assert json.loads(staged[INDEX].read_text())["weight_map"] == {name: file for name, (file, _) in right.items()}
    assert contents(files_of(model)) == before


def test_a_tied_embedding_that_was_saved_as_the_head(tmp_path):
    model = tiny_model(tmp_path / "model", tie_word_embeddings=True)
    right = tensors_of(files_of(model))
    rename_tensors(model, lambda name: name.replace("model.embed_tokens", "lm_head"))
    assert tensors_of(stage(plan_folder(model).target, tmp_path / "staged")) == right


@pytest.mark.parametrize(
    "damage", [lambda index: index.unlink(), lambda index: edit_json(index, lambda it: it["weight_map"].popitem())]
)
def test_the_index_is_made_from_the_shards(tmp_path, damage):
    index = shard(tiny_model(tmp_path / "model")) / INDEX
    right = json.loads(index.read_text())["weight_map"]
    damage(index)
    staged = stage(plan_folder(index.parent).target, tmp_path / "staged")
    assert json.loads(staged[INDEX].read_text())["weight_map"] == right


def test_a_copy_that_would_not_fit_is_not_begun(tmp_path, monkeypatch):
    rename_tensors(model := tiny_model(tmp_path / "model"), WRAPPED["torch.compile"])
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 1000}))
    with pytest.raises(TrtbakeError, match=r"renaming the tensors needs 5\.0 MB"):
        stage(plan_folder(model).target, tmp_path / "staged")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_files_lose_their_byte_order_marks(tmp_path, encoding):
    model = shard(tiny_model(tmp_path / "model"))
    (model / "chat_template.jinja").write_text("{{ bos_token }}é", "utf-8")
    right = contents(files_of(model))
    for path in [*model.glob("*.json"), model / "chat_template.jinja"]:
        path.write_text(path.read_text("utf-8"), encoding)
    outcome = plan_folder(model)
    assert outcome.problems == ()
    assert contents(stage(outcome.target, tmp_path / "staged")) == right


def staged(variant, **changes):
    return staged_config(plan_of({"config.json": SAVED[variant]["config"] | changes}).target)


def test_an_architecture_gets_the_name_that_the_converter_knows(tmp_path):
    outcome = plan_folder(tiny_model(tmp_path, architectures=["FSDPLlamaForCausalLM"]))
    assert outcome.ok and "FSDPLlamaForCausalLM; the build reads it as LlamaForCausalLM" in said(outcome, "warning")
    assert staged_config(outcome.target)["architectures"] == ["LlamaForCausalLM"]
    assert staged("phimoe")["architectures"] == ["PhiMoEForCausalLM"]
    refused = plan_folder(tiny_model(tmp_path, architectures=["LlavaLlamaForCausalLM"]))
    assert "If it only wraps a LlamaForCausalLM" in said(refused, "error")


def test_what_transformers_5_saves_is_staged_as_transformers_4_reads_it():
    phi = staged("phi3 with a long context")
    assert phi["rope_scaling"] == {"type": "longrope", "short_factor": [1.0] * 16, "long_factor": [2.0] * 16}
    assert (phi["original_max_position_embeddings"], phi["rope_theta"]) == (20, 10000)
    assert staged("qwen3_moe")["num_experts"] == 3
    assert staged("gemma3_text")["sliding_window_pattern"] == 3


def test_a_processor_is_staged_without_its_way_to_remote_code(tmp_path):
    model = tiny_model(tmp_path / "model")
    config = published("gemma-3-27b-it")["config.json"]
    edit_json(model / "config.json", lambda text: config.update(text_config=text | {"architectures": None}))
    (model / "config.json").write_text(json.dumps(config))
    (model / "preprocessor_config.json").write_text(json.dumps({"auto_map": {"AutoProcessor": "a/b--c.D"}, "size": 9}))
    paths = stage(plan_folder(model).target, tmp_path / "staged")
    assert json.loads(paths["preprocessor_config.json"].read_text()) == {"size": 9}
