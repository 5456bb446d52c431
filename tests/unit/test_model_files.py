import json

import pytest

from lab.tiny_model import tiny_model
from trtbake.model import folder, selection
from trtbake.model.snapshot import BadModel

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
INDEX = "model.safetensors.index.json"
SMALL = ["LICENSE", "chat_template.jinja", "config.json", "merges.txt", "tokenizer.json", "vocab.json"]
CLUTTER = ["README.md", "optimizer.pt", "training_args.bin", "checkpoint-500/model.safetensors", "onnx/config.json"]


def needed(*names):
    contents = {
        INDEX: {"weight_map": dict(enumerate(SHARDS))},
        "adapter_config.json": {"base_model_name_or_path": "org/base"},
    }
    return selection.needed_files(names, lambda name: json.dumps(contents[name]).encode())


@pytest.mark.parametrize(
    ("present", "weights"),
    [
        ([INDEX, *SHARDS, "consolidated.safetensors", "original/consolidated.00.pth"], [*SHARDS, INDEX]),
        (["model.safetensors", "pytorch_model.bin", "model.gguf"], ["model.safetensors"]),
        ([INDEX, *SHARDS, "model-00001-of-00009.safetensors"], [*SHARDS, INDEX]),
        (["pytorch_model.bin"], ["pytorch_model.bin"]),
        (["gptq_model-4bit-128g.safetensors"], ["gptq_model-4bit-128g.safetensors"]),
        ([INDEX], []),
    ],
)
def test_only_one_copy_of_the_weights_is_taken(present, weights):
    assert needed(*SMALL, *CLUTTER, *present) == sorted(SMALL + weights)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["model.safetensors"], "there is no config.json"),
        (["hf/config.json"], "subfolder `hf`"),
        (["config.json", "model.Q4_K_M.gguf"], "GGUF"),
        (["adapter_config.json", "adapter_model.bin"], "only weights are a pickle"),
        (["config.json", INDEX, SHARDS[0]], f"missing shards: {SHARDS[1]}"),
    ],
)
def test_files_that_are_no_usable_model_name_the_cause(names, cause):
    with pytest.raises(BadModel, match=cause):
        needed(*names)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (lambda whole: whole[:-1], "truncated"),
        (lambda whole: b"", "truncated"),
        (lambda whole: b"<html>Sign in</html>", "not a safetensors file"),
    ],
)
def test_damaged_weights(tmp_path, cache, damage, cause):
    weights = tiny_model(tmp_path / "model") / "model.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(BadModel, match=cause):
        folder.scan(weights.parent, "model", hash_everything=True)


def test_a_truncated_configuration(project):
    (tiny_model(project.folder / "model", weights=False) / "config.json").write_text('{"architectures": ["Ll')
    (item,) = project.write({"m": {"source": "./model", "gpu": "l4"}}).plan(expect=2)
    assert "config.json is truncated" in item["problems"][0]["reason"]
