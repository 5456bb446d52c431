import json
import math
import re

import pytest

from lab.model_folders import SAVED
from lab.planning import plan_of, published, with_config
from lab.scenarios import RECORDED
from lab.tiny_model import CONFIG
from lab.tools import CHECKOUT
from trtbake.bake.staging import staged_config
from trtbake.model.architectures import ARCHITECTURES
from trtbake.model.shape import read_shape
from trtbake.model.snapshot import BadModel

FAMILIES = json.loads((CHECKOUT / "tests/data/families.json").read_text())
# Parameters, and KiB of a 16-bit cache for each token. The counts are the Hub's, except that Llama 2's leaves out
# 2,048 rotary buffers, and that those of the FP8 export and of Phi-3 are computed from config.json.
FIGURES = {
    "Llama-2-7b-hf": (6_738_415_616, 512),
    "CodeLlama-34b-Instruct-hf": (33_743_970_304, 192),
    "Meta-Llama-3-8B-Instruct": (8_030_261_248, 128),
    "Llama-3.1-8B-Instruct": (8_030_261_248, 128),
    "Llama-3.1-70B-Instruct": (70_553_706_496, 320),
    "Llama-3.1-70B-Instruct-FP8": (70_553_706_496, 320),
    "Mixtral-8x7B-Instruct-v0.1": (46_702_792_704, 128),
    "Qwen2.5-7B-Instruct": (7_615_616_512, 56),
    "Qwen2.5-72B": (72_706_203_648, 320),
    "Qwen3-8B": (8_190_735_360, 144),
    "gemma-2-2b-it": (2_614_341_888, 104),
    "Phi-3-mini-128k-instruct": (3_821_079_552, 384),
}


@pytest.mark.parametrize("name", FIGURES)
def test_parameters_and_cache_sizes_equal_the_published_figures(name):
    # The figure is for a 16-bit cache, so what says that a source is quantized is left out.
    plan = plan_of({"config.json": published(name)["config.json"]}, gpu="b200", triton="26.07", tensor_parallel=2)
    parameters, kib_per_token = FIGURES[name]
    assert plan.target.shape.parameters == parameters
    assert plan.accepted.memory.kv_bytes_per_token_all_ranks == kib_per_token * 1024


def is_part_of(part, whole):
    if not isinstance(part, dict):
        return part == whole
    return all(key in whole and is_part_of(value, whole[key]) for key, value in part.items())


def test_the_tables_agree_with_the_published_files(reference):
    sources = (reference / "model-configs/SOURCES.md").read_text()
    rows = re.findall(r"^\| (\S+) \|.*\| ([\d,]{12,}) \| (\d+) \|$", sources, re.M)
    assert {name: (int(count.replace(",", "")), int(kib)) for name, count, kib in rows} == FIGURES
    for name in FIGURES:
        paths = (reference / "model-configs" / name).glob("*.json")
        ours, theirs = published(name), {path.name: json.loads(path.read_text()) for path in paths}
        assert ours.keys() == theirs.keys() and is_part_of(ours, theirs), name
        # Nothing that the tables leave out matters to a plan.
        short, full = (plan_of(files, gpu="b200", triton="26.07", tensor_parallel=2) for files in (ours, theirs))
        assert (short.design, short.problems) == (full.design, full.problems), name


@pytest.mark.parametrize("model_type", RECORDED["counts"])
def test_parameters_equal_the_count_of_transformers(model_type):
    recorded = RECORDED["counts"][model_type]
    assert read_shape(recorded["config"]).parameters == recorded["parameters"]


@pytest.mark.parametrize("variant", SAVED)
def test_parameters_equal_the_elements_that_transformers_saves(variant):
    saved = SAVED[variant]
    assert read_shape(saved["config"]).parameters == sum(map(math.prod, saved["tensors"].values()))


def test_every_architecture_has_a_recorded_count():
    rows = [*RECORDED["counts"].values(), *FAMILIES.values()]
    assert {row["config"]["architectures"][0] for row in rows} == set(ARCHITECTURES)


def test_copied_kv_heads_count_on_every_rank():
    sizes = [
        plan_of({"config.json": CONFIG}, tensor_parallel=n).accepted.memory.kv_bytes_per_token_all_ranks
        for n in (1, 4, 8)
    ]
    assert sizes == [2048, 2048, 4096]


def test_newer_keys_mean_the_same_and_are_staged_under_the_older_ones():
    older = published("Llama-3.1-8B-Instruct")
    config = older["config.json"]
    rope = {**config["rope_scaling"], "rope_theta": config["rope_theta"]}
    newer = with_config(
        older, rope_scaling=None, rope_theta=None, torch_dtype=None, rope_parameters=rope, dtype="bfloat16"
    )
    assert read_shape(newer["config.json"]) == read_shape(config)
    assert staged_config(plan_of(newer).target) == staged_config(plan_of(older).target) == config


def test_default_rope_is_staged_as_no_scaling():
    documents = with_config(
        {"config.json": CONFIG}, rope_theta=None, rope_parameters={"rope_type": "default", "rope_theta": 7}
    )
    staged = staged_config(plan_of(documents).target)
    assert (staged["rope_theta"], staged["rope_scaling"]) == (7, None)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["BertForMaskedLM"]}, "is an encoder model"),
        ({"architectures": ["BertModel"]}, "is an encoder model"),
        ({"architectures": ["T5ForConditionalGeneration"], "is_encoder_decoder": True}, "encoder-decoder"),
        ({"architectures": ["FalconForCausalLM"]}, "neither backend has the architecture FalconForCausalLM"),
        ({"architectures": None}, "`architectures`"),
        ({"hidden_size": "big"}, "`hidden_size`"),
        ({"num_attention_heads": 0}, "`num_attention_heads`"),
        ({"vocab_size": None}, "`vocab_size`"),
        ({"rope_scaling": "yarn"}, "`rope_scaling`"),
        ({"rope_scaling": {"type": "linear", "factor": "two"}}, "`factor`"),
    ],
)
def test_an_unusable_configuration_names_the_cause(changes, cause):
    with pytest.raises(BadModel, match=cause):
        read_shape({**CONFIG, **changes})
