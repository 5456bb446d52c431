import json

import numpy
import pytest
from safetensors.numpy import load_file, save_file

from lab.planning import plan_of
from lab.scenarios import RECORDED
from lab.tiny_model import tiny_model
from trtbake.bake.staging import staged_config
from trtbake.compiler.cpu_convert import convert
from trtbake_server.cpu.engine import CpuGenerator
from trtbake_server.models.generation import Generation


def greedy(folder, prompt, weight_type="float32"):
    config = json.loads((folder / "config.json").read_text())
    plan = plan_of({"config.json": config}, gpu="cpu")
    assert plan.ok
    (folder / "config.json").write_text(json.dumps(staged_config(plan.target)))
    convert(folder, folder / "engine", weight_type)
    engine = CpuGenerator(str(folder / "engine"), concurrency=1)
    return engine.generate(Generation(prompt, RECORDED["new_tokens"]), lambda token: True)


@pytest.mark.parametrize("variant", RECORDED["tiny"])
def test_greedy_tokens_equal_those_of_transformers(tmp_path, variant):
    recorded = RECORDED["tiny"][variant]
    assert greedy(tiny_model(tmp_path, **recorded["changes"]), recorded["prompt"]) == recorded["tokens"]


def test_int8_is_about_a_quarter_of_the_size_and_starts_alike(tmp_path):
    recorded = RECORDED["tiny"]["llama"]
    assert greedy(tiny_model(tmp_path), recorded["prompt"], "int8")[0] == recorded["tokens"][0]
    assert (tmp_path / "engine/model.bin").stat().st_size < 0.55 * (tmp_path / "model.safetensors").stat().st_size


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda tensors: tensors.update({"model.layers.0.self_attn.q_norm.weight": numpy.ones(4)}),
            "does not implement",
        ),
        (lambda tensors: tensors.pop("lm_head.weight"), "lack the tensor 'lm_head.weight'"),
    ],
)
def test_no_tensor_is_ignored_or_made_up(tmp_path, change, message):
    tensors = load_file(tiny_model(tmp_path) / "model.safetensors")
    change(tensors)
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(SystemExit, match=message):
        convert(tmp_path, tmp_path / "engine", "float32")
