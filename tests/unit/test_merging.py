"""An adapter as `source`: what the planner and the compiler see. tests/integration compares it with the real PEFT."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy
import pytest
from safetensors.numpy import load_file, save_file

from lab.adapters import WEIGHTS, merged_model, random_adapter
from lab.model_folders import edit_json, edit_tensors, plan_folder, rename_tensors, said, shard
from lab.tiny_model import CHAT_TEMPLATE, CONFIG, tiny_model
from lab.tools import CHECKOUT
from trtbake.bake.staging import stage
from trtbake.errors import TrtbakeError
from trtbake.model.adapter import open_adapter
from trtbake.model.folder import scan
from trtbake.model.selection import INDEX
from trtbake_server.chat_templates import template_sources

pytestmark = pytest.mark.usefixtures("cache")
QUERY = "model.layers.1.self_attn.q_proj"
ONE_MATRIX = {"modules": ["q_proj"], "layers_to_transform": [1]}
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


@pytest.fixture
def base(tmp_path):
    return tiny_model(tmp_path / "base")


@pytest.fixture
def adapter(tmp_path):
    return random_adapter(tmp_path / "adapter", CONFIG, **ONE_MATRIX)


@pytest.fixture
def merge(adapter, base, tmp_path):
    return lambda: merged_model(adapter, base, tmp_path / "merged")


def tensors_in(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def product(adapter, module=QUERY):
    down, up = (load_file(adapter / WEIGHTS)[f"base_model.model.{module}.lora_{name}.weight"] for name in "AB")
    return up.astype(float) @ down.astype(float)


def save_whole(adapter, tensors):
    edit_tensors(adapter / WEIGHTS, lambda it: it.update({f"base_model.model.{k}": v for k, v in tensors.items()}))


def document(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("settings", "scale"),
    [
        ({}, 2),
        ({"use_rslora": True}, 4),
        ({"lora_alpha": 0.5, "use_rslora": None, "alpha_pattern": None}, 0.125),
        ({"r": 64, "rank_pattern": {"q_proj": 4}}, 2),
        ({"alpha_pattern": {"proj": 40, r"layers\.0\..*": 80, r"1\.self_attn\.[qk]_proj": 12, "q_proj": 20}}, 3),
    ],
)
def test_one_matrix_gets_the_scaled_product_and_the_rest_stays(adapter, base, merge, settings, scale):
    edit_json(adapter / "adapter_config.json", lambda config: config.update(settings))
    before, after = tensors_in(base), tensors_in(merge())
    wanted = before.pop(f"{QUERY}.weight") + scale * product(adapter)
    numpy.testing.assert_allclose(after.pop(f"{QUERY}.weight"), wanted, rtol=2**-10, atol=1e-6)
    numpy.testing.assert_equal(after, before)


def test_bfloat16_stays_and_is_rounded_once(adapter, base, merge):
    edit_tensors(base / "model.safetensors", lambda it: it.update({k: it[k].astype(ml_dtypes.bfloat16) for k in it}))
    wanted = tensors_in(base)[f"{QUERY}.weight"].astype(float) + 2 * product(adapter)
    found = tensors_in(merge())[f"{QUERY}.weight"]
    assert found.dtype == ml_dtypes.bfloat16
    numpy.testing.assert_allclose(found.astype(float), wanted, rtol=2**-8, atol=1e-6)


def test_only_the_shard_that_changes_is_written(base, merge):
    own = document(shard(base) / INDEX)["weight_map"][f"{QUERY}.weight"]
    assert [path.name for path in merge().glob("*.safetensors") if path.resolve().parent != base] == [own]


def test_names_that_a_trainer_wrapped_are_found_on_both_sides(adapter, base, merge, tmp_path):
    plain = tensors_in(merged_model(adapter, base, tmp_path / "plain"))
    rename_tensors(base, lambda name: f"_orig_mod.{name}")
    rename_tensors(adapter, lambda name: name.replace(".1.", ".1._checkpoint_wrapped_module."))
    numpy.testing.assert_equal(tensors_in(merge()), plain)


@pytest.mark.parametrize("stored", [[EMBEDDING], [HEAD], [EMBEDDING, HEAD]])
def test_a_trained_head_unties_the_base_whichever_of_the_pair_it_stores(adapter, base, merge, stored):
    shared = (tensors := tensors_in(tiny_model(base, tie_word_embeddings=True))).pop(EMBEDDING)
    save_file(tensors | dict.fromkeys(stored, shared), base / "model.safetensors")
    shard(base)
    edit_json(adapter / "adapter_config.json", lambda config: config.update(modules_to_save=["lm_head"]))
    save_whole(adapter, {HEAD: shared + 1})
    found = tensors_in(merged := merge())
    numpy.testing.assert_equal((found[EMBEDDING], found[HEAD]), (shared, shared + 1))
    assert document(merged / INDEX)["weight_map"].keys() == found.keys()
    assert document(merged / "config.json")["tie_word_embeddings"] is False


def test_a_plan_sees_the_resized_model_and_its_tokenizer_without_numpy(adapter, base, project):
    shutil.copy(base / "tokenizer.json", adapter)
    edit_json(adapter / "tokenizer.json", lambda it: it["added_tokens"].append({"id": 270, "content": "<new>"}))
    assert "beyond the model's `vocab_size` of 264" in said(plan_folder(adapter, base_model=str(base)), "warning")
    save_whole(adapter, dict.fromkeys((EMBEDDING, HEAD), numpy.ones((272, 256), numpy.float32)))
    plan = plan_folder(adapter, base_model=str(base))
    assert (plan.target.shape.vocabulary, "vocab_size" in said(plan, "warning"), plan.ok) == (272, False, True)
    assert plan.target.model.stored_bytes.total == plan_folder(base).target.model.stored_bytes.total + 2 * 8 * 256 * 2
    project.write({"m": {"source": adapter, "base_model": base, "gpu": "h100"}})
    command = [sys.executable, "-X", "importtime", "-m", "trtbake", "plan"]
    variables = {"PYTHONPATH": f"{CHECKOUT}/src:{CHECKOUT}/entrypoint", "TRTBAKE_CACHE": str(project.folder / "cache")}
    done = subprocess.run(command, cwd=project.folder, env=variables, capture_output=True, text=True, check=True)
    assert "trtbake.model.merge" in done.stderr and "numpy" not in done.stderr


@pytest.mark.parametrize("in_base", ["tokenizer_config.json", "chat_template.jinja"])
@pytest.mark.parametrize("in_adapter", ["tokenizer_config.json", "chat_template.json", "chat_template.jinja", None])
def test_the_adapters_template_wins_wherever_each_keeps_its_own(adapter, base, merge, in_base, in_adapter):
    if in_base == "chat_template.jinja":
        (base / in_base).write_text(CHAT_TEMPLATE)
    text = "its own" if in_adapter == "chat_template.jinja" else json.dumps({"chat_template": "its own"})
    (adapter / (in_adapter or "tokenizer_config.json")).write_text(text if in_adapter else "{}")
    wanted = "its own" if in_adapter else CHAT_TEMPLATE
    assert plan_folder(adapter, base_model=str(base)).target.model.stray_tokens.template == wanted
    assert template_sources(merge()) == {"default": wanted}


def test_nothing_of_the_bases_tokenizer_is_left_beside_the_adapters_and_both_licences_are(adapter, base, merge):
    for name in ("tokenizer.model", "special_tokens_map.json", "added_tokens.json", "LICENSE"):
        (base / name).write_text("{}")
    own = {"tokenizer.json": (base / "tokenizer.json").read_text() + " ", "LICENSE": "the adapter's"}
    own |= {"tokenizer_config.json": '{"chat_template": "x"}', "generation_config.json": '{"eos_token_id": 3}'}
    for name, text in own.items():
        (adapter / name).write_text(text, "utf-8-sig" if name == "generation_config.json" else "utf-8")
    found = {path.name: path for path in merge().iterdir() if path.is_file()}
    own |= {"LICENSE": "{}", "LICENSE.adapter": own["LICENSE"]}
    assert found.keys() == {"config.json", "model.safetensors", *own}
    assert {name: found[name].read_text() for name in own} == own


def test_a_served_adapter_is_merged_on_top_and_brings_no_tokenizer(adapter, base, tmp_path):
    served = random_adapter(tmp_path / "served", CONFIG, seed=1, **ONE_MATRIX)
    (served / "chat_template.jinja").write_text("unused")
    target = plan_folder(adapter, base_model=str(base)).target
    second = open_adapter(scan(served, "served", hash_everything=False), served)
    paths = stage(replace(target, model=target.model.with_merged(second, own_tokenizer=False)), tmp_path / "staged")
    wanted = tensors_in(base)[f"{QUERY}.weight"] + 2 * (product(adapter) + product(served))
    numpy.testing.assert_allclose(load_file(paths["model.safetensors"])[f"{QUERY}.weight"], wanted, atol=1e-3)
    assert paths.keys() == {path.name for path in base.iterdir()}


def test_a_merge_allocates_less_than_its_largest_tensor(tmp_path):
    config = document(tiny_model(tmp_path / "base", vocab_size=16384, num_hidden_layers=1) / "config.json")
    adapter = random_adapter(tmp_path / "adapter", config, modules=["lm_head"], use_dora=True)
    save_whole(adapter, {"lm_head.lora_magnitude_vector": numpy.ones(16384, numpy.float32)})
    target = plan_folder(adapter, base_model=str(tmp_path / "base")).target
    tracemalloc.start()
    try:
        paths = stage(target, tmp_path / "staged")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    head = load_file(paths["model.safetensors"])[HEAD]
    assert peak < head.nbytes
    numpy.testing.assert_allclose(numpy.linalg.norm(head.astype(float), axis=1), 1, rtol=1e-3)


@pytest.mark.parametrize("value", [numpy.nan, 1e30])
def test_values_that_the_bases_type_cannot_hold_stop_the_merge(adapter, merge, value):
    edit_tensors(adapter / WEIGHTS, lambda it: it[f"base_model.model.{QUERY}.lora_B.weight"].fill(value))
    with pytest.raises(TrtbakeError, match=r"(?s)q_proj.*infinite or not numbers.*earlier checkpoint"):
        merge()


def test_a_full_disk_is_found_before_anything_is_merged(merge, monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=1000))
    with pytest.raises(TrtbakeError, match="merging the adapter needs"):
        merge()
    assert not list((tmp_path / "merged").rglob("*.safetensors"))


def test_add_finds_the_base_on_the_hub_and_reads_the_adapters_template(project, hub, adapter, base):
    edit_json(adapter / "adapter_config.json", lambda config: config.update(base_model_name_or_path="org/base"))
    (adapter / "chat_template.jinja").write_text(CHAT_TEMPLATE + "<think>")
    hub.publish("org/base", base)
    hub.publish("org/tuned", adapter)
    project.run("add", "org/tuned", "--gpu", "l4")
    (entry,) = json.loads(project.run("list", "--json").stdout)["models"]
    assert (entry["settings"]["source"], entry["settings"]["reasoning"]) == ("org/tuned", "separate")
    assert not [name for name in hub.downloads if name.endswith(".safetensors")]


def test_add_takes_the_base_that_an_adapter_does_not_name(project, adapter, base):
    assert "`base_model`" in project.run("add", "../adapter", "--gpu", "l4", expect=2).stderr
    project.run("add", "../adapter", "--gpu", "l4", "--base-model", "../base")
    assert "base_model: ../base" in (project.folder / "models.yaml").read_text()
