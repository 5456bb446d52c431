"""The formats, sizes and files of checkpoints that the PyTorch backend loads as they are."""

import json

import numpy
import pytest
from safetensors.numpy import save_file

from lab.dimensions import FP8_BLOCKS
from lab.model_folders import SAVED
from lab.planning import model_of, published
from trtbake.model import folder, selection
from trtbake.model.model import open_model
from trtbake.plan.weight_rules import weight_problems

pytestmark = pytest.mark.usefixtures("cache")
BY_CHANNEL = {
    "weights": {"num_bits": 8, "type": "float", "strategy": "channel"},
    "input_activations": {"strategy": "token"},
}
IN_BLOCKS = {
    "weights": {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [128, 128]},
    "input_activations": {"strategy": "group", "group_size": 128},
}


def compressed(*groups):
    return {"quant_method": "compressed-tensors", "config_groups": {f"group_{n}": it for n, it in enumerate(groups)}}


def changed(group, part, **changes):
    return group | {part: group[part] | changes}


@pytest.mark.parametrize(
    ("stated", "method"),
    [
        (FP8_BLOCKS, "fp8 blocks"),
        (FP8_BLOCKS | {"weight_block_size": None}, "fp8"),
        (FP8_BLOCKS | {"weight_block_size": [64, 64]}, "fp8 in blocks other than 128 x 128"),
        ({"quant_method": "mxfp4"}, "mxfp4"),
        (compressed(BY_CHANNEL), "compressed-tensors fp8 by channel"),
        (compressed(IN_BLOCKS), "compressed-tensors fp8 blocks"),
        (compressed(changed(BY_CHANNEL, "weights", type="int")), "compressed-tensors"),
        (compressed(changed(BY_CHANNEL, "weights", num_bits=4)), "compressed-tensors"),
        (compressed(changed(BY_CHANNEL, "input_activations", strategy="tensor")), "compressed-tensors"),
        (compressed(changed(IN_BLOCKS, "input_activations", group_size=64)), "compressed-tensors"),
        (compressed(BY_CHANNEL | {"input_activations": None}), "compressed-tensors"),
        (compressed(BY_CHANNEL, IN_BLOCKS), "compressed-tensors"),
        (compressed("junk"), "compressed-tensors"),
        (compressed(), "compressed-tensors"),
    ],
)
def test_a_format_gets_its_own_name_only_in_the_form_that_is_loaded(stated, method):
    source = model_of({"config.json": SAVED["llama"]["config"] | {"quantization_config": stated}}).prequantized
    assert (source.method, source.details) == (method, stated)


def opened(path, config, tensors):
    save_file({name: numpy.zeros(*tensor) for name, tensor in tensors.items()}, path / "model.safetensors")
    (path / "config.json").write_text(json.dumps(config))
    (path / "tokenizer.model").touch()
    return open_model(folder.scan(path, str(path), hash_everything=False), path, locked=False)


def reasons(model):
    return [problem.reason for problem in weight_problems(model, runs_remote_code=False)]


@pytest.mark.parametrize(
    ("stated", "scale"),
    [(FP8_BLOCKS, "_scale_inv"), (compressed(BY_CHANNEL), "_scale"), (compressed(IN_BLOCKS), "_scale")],
)
def test_fp8_matrices_need_their_scales(tmp_path, stated, scale):
    config, shapes = SAVED["qwen3"]["config"] | {"quantization_config": stated}, SAVED["qwen3"]["tensors"]
    tensors = {name: (shape, "uint8" if "_proj" in name else "float16") for name, shape in shapes.items()}
    scales = {name + scale: ((1, 1), "float32") for name in shapes if "_proj" in name}
    assert reasons(opened(tmp_path, config, tensors | scales)) == []
    (reason,) = reasons(opened(tmp_path, config, tensors))
    assert f"weight{scale}`" in reason


def layers(prefix, numbers):
    return {f"{prefix}layers.{number}.norm.weight": (10, "float16") for number in numbers}


@pytest.mark.parametrize("prefix", ["model.", "backbone.", "language_model.model.", "model.language_model."])
def test_layers_that_predict_further_tokens_are_stored_but_not_served(tmp_path, prefix):
    config = published("DeepSeek-V3")["config.json"] | {"num_hidden_layers": 2}
    tower = {"vision_tower.transformer.layers.9.norm.weight": (100, "uint8")}
    model = opened(tmp_path, config, layers(prefix, range(3)) | layers("mtp.", [0]) | tower)
    assert model.stored_bytes == (180, 140, 100)
    assert model.comparison is None and reasons(model) == []
    assert model_of({"config.json": config}).stored_bytes is None


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (layers("model.", range(23)), "lack layer 23"),
        (layers("_orig_mod.model.", range(24)), "no layer of a GptOssForCausalLM"),
        (layers("model.", range(24)) | {"model.layers.0.q_proj.lora_A.weight": (1, "float16")}, "not merged"),
    ],
)
def test_gross_faults_are_named_without_knowing_the_tensors(tmp_path, tensors, words):
    (reason,) = reasons(opened(tmp_path, published("gpt-oss-20b")["config.json"], tensors))
    assert words in reason


def selected(config, shards, *others):
    """The files that are chosen, and those that were read to choose them."""
    contents = {"config.json": config, selection.INDEX: {"weight_map": dict(enumerate(shards))}}
    read = []
    names = selection.needed_files(
        [*contents, *shards, *others], lambda name: read.append(name) or json.dumps(contents[name]).encode()
    )
    return set(names) - contents.keys(), read


def test_gpt_oss_is_taken_without_its_two_other_copies():
    shards = [f"model-0000{number}-of-00002.safetensors" for number in range(3)]
    others = ["metal/model.bin", "original/config.json", "original/dtypes.json", "original/model.safetensors"]
    names, read = selected(published("gpt-oss-20b")["config.json"], shards, *others)
    assert (names, read) == (set(shards), [selection.INDEX])


def test_only_a_multimodal_model_is_taken_with_its_processor():
    shards, processor = ["model-00001-of-00001.safetensors"], selection.PROCESSOR_FILES
    config = published("Mistral-Small-3.1-24B-Instruct-2503")["config.json"]
    others = ["consolidated.safetensors", "params.json", "tekken.json", *processor]
    assert selected(config, shards, *others)[0] == {*shards, *processor}
    assert selected(config | {"architectures": ["MistralForCausalLM"]}, shards, *others)[0] == set(shards)
