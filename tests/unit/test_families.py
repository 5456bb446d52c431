"""The architectures of the PyTorch backend, against transformers' counts and the published files."""

import json
import re
from copy import deepcopy

import pytest

from lab.dimensions import PYTORCH_MODELS
from lab.planning import model_of
from lab.tiny_model import CONFIG
from lab.tools import CHECKOUT
from trtbake.model.architectures import ARCHITECTURES
from trtbake.model.layers import MOST_LAYERS
from trtbake.model.restating import restated_config
from trtbake.model.shape import read_shape
from trtbake.model.snapshot import BadModel

FAMILIES = json.loads((CHECKOUT / "tests/data/families.json").read_text())
KIB, MIB = 2**10, 2**20
NANO, NEXT = "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "Qwen3-Next-80B-A3B-Instruct"
MISTRAL, GEMMA = "Mistral-Small-3.1-24B-Instruct-2503", "gemma-3-27b-it"
TOO_NEW = "needs TensorRT-LLM 1.3, which no Triton image has yet"


def config_of(name, **changes):
    return deepcopy(FAMILIES[name]["config"]) | changes


def saved_by_5(name):
    return deepcopy(FAMILIES[name]["saved_by_5"]) | {"architectures": FAMILIES[name]["config"]["architectures"]}


def restated(config):
    return restated_config(config, read_shape(config))


def refusal(config):
    with pytest.raises(BadModel) as caught:
        read_shape(config)
    return caught.value


@pytest.mark.parametrize("form", [config_of, saved_by_5, lambda name: restated(saved_by_5(name))])
@pytest.mark.parametrize("name", FAMILIES)
def test_parameters_and_windows_equal_those_of_transformers(name, form):
    shape, recorded = read_shape(form(name)), FAMILIES[name]
    in_layers = sum(layer.parameters for layer in shape.stack)
    assert (shape.parameters, in_layers) == (recorded["parameters"], recorded["in_layers"])
    assert in_layers + shape.other_parameters + shape.vision_parameters == shape.parameters
    assert [number for number, layer in enumerate(shape.stack) if layer.window] == recorded["with_window"]
    assert len(shape.stack) == shape.layers and shape.multimodal == bool(shape.vision_parameters)


def test_the_tests_own_table_is_what_was_recorded():
    assert {name: FAMILIES[name]["config"] for name in PYTORCH_MODELS} == PYTORCH_MODELS


def published_files(reference):
    folder = reference / "model-configs-pytorch"
    return {path.parent.name: json.loads(path.read_text()) for path in folder.glob("*/config.json")}


def test_the_published_files_give_the_published_figures(reference):
    sources = (reference / "model-configs-pytorch/SOURCES.md").read_text()
    rows = re.findall(r"^\| (\S+) \| (\w+) \|.*\| ([\d.]+) \| (listed|no) ", sources, re.M)
    files = published_files(reference)
    assert {name for name, *_ in rows} == files.keys()
    for name, architecture, kib, loads in rows:
        if loads == "no":
            assert f"{architecture} {TOO_NEW}" in refusal(files[name]).reason
            continue
        theirs, ours = (model_of({"config.json": config}) for config in (files[name], PYTORCH_MODELS[name]))
        assert 2 * sum(layer.cache_elements for layer in theirs.shape.stack) == float(kib) * KIB, name
        for field in ("stack", "parameters", "context", "dtype", "tied", "state_dtype", "recurrent_groups"):
            assert getattr(theirs.shape, field) == getattr(ours.shape, field), (name, field)
        assert getattr(theirs.prequantized, "method", None) == getattr(ours.prequantized, "method", None)
    assert "FP8 has no blocks" in refusal(files["Devstral-Small-2-24B-Instruct"]).reason


@pytest.mark.parametrize(
    ("name", "kib_per_token", "mib_per_sequence"),
    [("gpt-oss-20b", 24, 3), (GEMMA, 80, 416), ("DeepSeek-V3", 68.625, 0), (NANO, 6, 24), (NEXT, 24, 38)],
)
def test_what_a_token_and_a_sequence_take_in_16_bits(name, kib_per_token, mib_per_sequence):
    stack = read_shape(config_of(name)).stack
    assert 2 * sum(layer.cache_elements for layer in stack if not layer.window) == kib_per_token * KIB
    fixed = (layer.cache_elements * (layer.window or 0) + layer.state_elements + layer.conv_elements for layer in stack)
    assert round(2 * sum(fixed) / MIB) == mib_per_sequence


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        (GEMMA, {"context": 131072, "vocabulary": 262208, "tied": True, "dtype": "bfloat16"}),
        ("Gemma 3 4B", {"heads": 8, "kv_heads": 4, "head_size": 256, "text_model_type": "gemma3_text"}),
        ("gpt-oss-20b", {"context": 131072, "dtype": None, "experts": 32, "active_experts": 4, "recurrent_groups": 0}),
        ("DeepSeek-V3", {"latent_attention": True, "intermediate": 2048, "dense_intermediate": 18432, "experts": 256}),
        ("Llama 4 Maverick", {"intermediate": 8192, "dense_intermediate": 16384, "active_experts": 1}),
        (NANO, {"recurrent_groups": 8, "state_dtype": "float32", "experts": 128, "latent_attention": False}),
        ("Nemotron-H 8B", {"experts": 0, "intermediate": 21504, "state_dtype": None}),
        (NEXT, {"recurrent_groups": 16, "active_experts": 10, "text_model_type": None}),
        ("Hunyuan 7B", {"experts": 0}),
        ("Hunyuan A13B", {"experts": 64, "active_experts": 8, "intermediate": 3072}),
    ],
)
def test_dimensions(name, facts):
    shape = read_shape(config_of(name))
    assert {key: getattr(shape, key) for key in facts} == facts


def test_a_latent_layer_is_sorted_by_how_ranks_share_it():
    dense, *_, sparse = read_shape(config_of("DeepSeek-V3")).stack
    assert (dense.expert_weights, dense.mlp_width, dense.kv_weights) == (0, 18432, 0)
    assert (sparse.expert_weights, sparse.mlp_width) == (256 * 3 * 7168 * 2048, 9 * 2048)
    assert sparse.whole_weights == 7168 * (1536 + 576)
    assert read_shape(config_of("DeepSeek V3.2")).stack[0].cache_elements == 576 + 132


@pytest.mark.parametrize(
    ("config", "windows"),
    [
        (config_of("EXAONE 4 32B", num_hidden_layers=6, sliding_window=9, sliding_window_pattern="LLLG"), "999090"),
        (config_of("Gemma 3 1B", num_hidden_layers=4, sliding_window=9, sliding_window_pattern=2), "9090"),
        (CONFIG | {"architectures": ["MistralForCausalLM"], "sliding_window": 9}, "9999"),
        (config_of("Qwen3-8B-FP8", num_hidden_layers=3, sliding_window=9, max_window_layers=1), "000"),
        (
            config_of("Qwen3-8B-FP8", num_hidden_layers=3, sliding_window=9, max_window_layers=1)
            | {"use_sliding_window": True},
            "099",
        ),
    ],
)
def test_windows_follow_each_familys_pattern(config, windows):
    assert "".join(str(layer.window or 0) for layer in read_shape(config).stack) == windows


def test_an_absurd_number_of_layers_is_cheap_and_has_no_stack():
    shape = read_shape(CONFIG | {"num_hidden_layers": 10**12})
    assert shape.parameters == 10**12 * read_shape(CONFIG).stack[0].parameters + shape.other_parameters
    with pytest.raises(BadModel, match=f"at most {MOST_LAYERS}"):
        _ = shape.stack


def places(config):
    for key, value in config.items():
        yield config, key
        if isinstance(value, dict):
            yield from places(value)


@pytest.mark.parametrize("name", {row["config"]["architectures"][0]: name for name, row in FAMILIES.items()}.values())
def test_a_mistyped_value_is_refused_or_harmless(name):
    for config in (config_of(name), saved_by_5(name)):
        for holder, key in list(places(config)):
            right = holder[key]
            for wrong in ("many", -1, 0, 1.5, float("inf"), 10**400, True, None, [[]], [], {"a": []}):
                holder[key] = wrong
                try:
                    shape = model_of({"config.json": config}).shape
                    assert shape.parameters > 0 and shape.context > 0
                    restated_config(config, shape)
                except BadModel as error:
                    assert error.fix
            holder[key] = right


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (config_of(GEMMA, text_config={"hidden_size": "big"}), "`text_config.hidden_size`"),
        (config_of(GEMMA, text_config=None), "`text_config`"),
        (config_of(GEMMA, vision_config={"patch_size": 0}), "`vision_config.patch_size`"),
        (config_of(NANO, hybrid_override_pattern="MX"), "`hybrid_override_pattern`"),
        (config_of(NANO, hybrid_override_pattern="M*"), "`num_hidden_layers` to be 2"),
        (config_of(MISTRAL, text_config={"model_type": "mistral4"}), "with the text model 'mistral4'"),
    ],
)
def test_a_refusal_names_the_key(config, words):
    assert words in refusal(config).reason


@pytest.mark.parametrize(
    "name",
    [
        "Qwen3_5ForConditionalGeneration",
        "Qwen3_5MoeForConditionalGeneration",
        "Gemma4ForConditionalGeneration",
        "KimiK25ForConditionalGeneration",
        "GlmMoeDsaForCausalLM",
        "DeepseekV4ForCausalLM",
        "Ministral3ForCausalLM",
    ],
)
def test_a_model_that_needs_a_later_tensorrt_llm_is_told_so(name):
    error = refusal({"architectures": [name]})
    assert error.reason == f"{name} {TOO_NEW}" and "instead" in error.fix


def test_a_text_model_of_transformers_5_is_refused_with_its_fp8():
    config = config_of(MISTRAL, text_config={"model_type": "ministral3"})
    assert TOO_NEW in refusal(config).reason and "FP8" not in refusal(config).reason
    reason = refusal(config | {"quantization_config": {"quant_method": "fp8", "weight_block_size": None}}).reason
    assert all(words in reason for words in (TOO_NEW, "transformers 5", "FP8 has no blocks"))


@pytest.mark.parametrize(
    ("name", "named"),
    [("FalconForCausalLM", []), ("BertModel", []), ("Exaone3ForCausalLM", ["Exaone4ForCausalLM"])],
)
def test_a_refusal_names_at_most_the_nearest_architecture(name, named):
    fix = refusal({"architectures": [name]}).fix
    assert [known for known in ARCHITECTURES if known in fix] == named and "docs/planning.md#models" in fix


def test_what_transformers_5_saves_is_restated_inside_text_config():
    original = saved_by_5("Qwen3-VL 30B A3B")
    text = restated(original)["text_config"]
    assert original == saved_by_5("Qwen3-VL 30B A3B")
    assert (text["num_experts"], text["tie_word_embeddings"]) == (128, False)
    assert text["rope_scaling"]["mrope_section"] == [24, 20, 20] and "rope_parameters" not in text
    text = restated(saved_by_5(GEMMA))["text_config"]
    assert (text["rope_theta"], text["rope_local_base_freq"], text["rope_scaling"]["factor"]) == (1e6, 1e4, 8)
    assert restated(saved_by_5(MISTRAL))["vision_config"]["rope_theta"] == 1e4
    assert restated(saved_by_5(NANO))["hybrid_override_pattern"] == config_of(NANO)["hybrid_override_pattern"]
    assert restated(saved_by_5("Qwen3-Next with dense layers"))["full_attention_interval"] == 3


@pytest.mark.parametrize("name", [name for name in FAMILIES if "Nemotron" not in name])
def test_what_transformers_4_saves_is_left_as_it_is(name):
    assert restated(config_of(name)) == config_of(name)


def test_quantization_inside_text_config_is_restated_where_it_is_read():
    config = config_of(GEMMA)
    config["text_config"]["quantization_config"] = stated = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    assert model_of({"config.json": config}).prequantized.method == "fp8 blocks"
    assert restated(config)["quantization_config"] == stated
