"""Damage one thing in a valid model: the plan names it, or the engine still gives the tokens that transformers does."""

import json
import random
import shutil

import numpy
import pytest
from safetensors.numpy import load_file

from lab.model_folders import edit_json, edit_tensors, plan_folder, rename_tensors, said, shard
from lab.scenarios import RECORDED
from lab.tiny_model import tiny_model
from trtbake.bake.staging import stage
from trtbake.compiler.cpu_convert import convert
from trtbake.model.selection import INDEX
from trtbake_server.cpu.engine import CpuGenerator, Generation
from trtbake_server.gateway.vocabulary import Vocabulary

CHAT = [{"role": "user", "content": "Grüße"}]
SEEDS = range(8)


def pick(dice, folder, pattern):
    return dice.choice(sorted(folder.glob(pattern)))


def change_a_dimension(dice, folder):
    keys = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"]
    key, factor = dice.choice([*keys, "vocab_size"]), dice.choice([0.5, 2])
    edit_json(folder / "config.json", lambda config: config.update({key: int(config[key] * factor)}))


def change_a_switch(dice, folder):
    changes = [{"tie_word_embeddings": True}, {"attention_bias": True}, {"mlp_bias": True}, {"head_dim": 64}]
    changes += [{"architectures": [name]} for name in ("FSDPLlamaForCausalLM", "Qwen2ForCausalLM", "LlamaModel")]
    edit_json(folder / "config.json", lambda config: config.update(dice.choice(changes)))


def change_a_tensor(dice, folder):
    def change(tensors):
        tensor = tensors.pop(name := dice.choice(sorted(tensors)))
        others = [{}, {name: tensor[1:]}, {name: tensor.reshape(1, -1)}, {name: tensor.astype("int16")}]
        others += [{name: tensor.astype("float32")}, {f"module.{name}": tensor}, {f"{name}s": tensor}]
        tensors |= dice.choice(others)

    edit_tensors(pick(dice, folder, "*.safetensors"), change)


def add_a_tensor(dice, folder):
    names = ["score.weight", "model.rotary_emb.inv_freq", "model.layers.1.self_attn.k_norm.weight", "model.norm.weight"]
    extra = {dice.choice([*names, "model.layers.4.input_layernorm.weight"]): numpy.ones(256, "float16")}
    files = [path for path in sorted(folder.glob("*.safetensors")) if not extra.keys() & load_file(path).keys()]
    edit_tensors(dice.choice(files), lambda tensors: tensors.update(extra))


def wrap_the_names(dice, folder):
    prefix = dice.choice(["_orig_mod.", "module.", "base_model.model.", "model.", "policy.net."])
    rename_tensors(folder, lambda name: prefix + name)


def change_the_index(dice, folder):
    def change(index):
        files = index["weight_map"]
        file = files.pop(name := dice.choice(sorted(files)))
        files |= dice.choice([{}, {name: "model-00001-of-00003.safetensors"}, {name: "gone"}, {"gone": file}])

    edit_json(folder / INDEX, change)


def flip_a_bit_of_a_header(dice, folder):
    content = bytearray((path := pick(dice, folder, "*.safetensors")).read_bytes())
    content[dice.randrange(8 + int.from_bytes(content[:8], "little"))] ^= 1 << dice.randrange(8)
    path.write_bytes(content)


def cut_a_file(dice, folder):
    content = (path := pick(dice, folder, "*")).read_bytes()
    path.write_bytes(dice.choice([b"", content[: dice.randrange(len(content))], b"version https://git-lfs.github.com"]))


def remove_a_file(dice, folder):
    """Without its tokenizer_config.json a model is a valid one that has no chat template."""
    dice.choice([path for path in sorted(folder.iterdir()) if path.name != "tokenizer_config.json"]).unlink()


def save_with_a_mark(dice, folder):
    path = pick(dice, folder, "*.json")
    path.write_text(path.read_text("utf-8"), dice.choice(["utf-8-sig", "utf-16"]))


def move_a_token_beyond_the_embedding(dice, folder):
    token = dice.choice(["<s>", "</s>", "u"])

    def change(tokenizer):
        tokenizer["model"]["vocab"][token] = 300
        for added in tokenizer["added_tokens"]:
            added["id"] = 300 if added["content"] == token else added["id"]

    edit_json(folder / "tokenizer.json", change)


DAMAGES = (
    change_a_dimension,
    change_a_switch,
    change_a_tensor,
    add_a_tensor,
    wrap_the_names,
    change_the_index,
    flip_a_bit_of_a_header,
    cut_a_file,
    remove_a_file,
    save_with_a_mark,
    move_a_token_beyond_the_embedding,
)


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    return shard(tiny_model(tmp_path_factory.mktemp("valid")))


def chat_prompt(folder):
    vocabulary = Vocabulary(folder)
    return vocabulary.encode(vocabulary.template.render(CHAT)), vocabulary.end_tokens


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("damage", DAMAGES)
def test_the_plan_names_the_damage_or_the_tokens_are_right(valid, tmp_path, cache, damage, seed):
    damage(random.Random(seed), folder := shutil.copytree(valid, tmp_path / "model"))
    outcome = plan_folder(folder, gpu="cpu")
    if said(outcome, "error"):
        assert all(problem.field == "source" and problem.fix for problem in outcome.problems)
        return
    (seen := tmp_path / "seen").mkdir()
    for name, path in stage(outcome.target, tmp_path / "staged").items():
        (seen / name).symlink_to(path)
    # As transformers reads them.
    assert all(json.loads(path.read_text("utf-8")) for path in seen.glob("*.json"))
    assert chat_prompt(seen) == chat_prompt(valid)
    convert(seen, tmp_path / "engine", "float32")
    recorded, engine = RECORDED["tiny"]["llama"], CpuGenerator(str(tmp_path / "engine"), concurrency=1)
    asked = Generation(recorded["prompt"], RECORDED["new_tokens"])
    assert engine.generate(asked, lambda token: True) == recorded["tokens"]
