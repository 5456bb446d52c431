"""LoRA adapters: those that the real PEFT made for SmolLM2, and random ones for any model."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy
from safetensors.numpy import save_file

from lab.model_folders import plan_folder
from trtbake.bake.staging import stage
from trtbake.model.shape import read_shape
from trtbake.model.tensors import ExpectedTensors
from trtbake.plan.plan import Plan

FOLDER = Path(__file__).parents[1] / "data/adapters"
SERVED = ("first", "second", "third")
WEIGHTS = "adapter_model.safetensors"


@dataclass(frozen=True)
class Recorded:
    # None for the base.
    folder: Path | None
    # A user's message, and its tokens in the chat template.
    prompt: str
    prompt_tokens: list[int]
    # PEFT's greedy answer, without the token that ends it.
    tokens: list[int]
    text: str


def recorded(name, folder=FOLDER):
    """`base`, or an adapter of tests/data/record_adapters.py."""
    answers = json.loads((folder / "answers.json").read_text())
    answer = {key: answers[name][key] for key in ("prompt_tokens", "tokens", "text")}
    return Recorded(None if name == "base" else folder / name, answers["prompt"], **answer)


def random_adapter(folder, config, *, rank=4, modules=None, seed=0, **peft_config):
    """Write one for the model of this config.json, on every matrix of its layers unless `modules` names some.

    `peft_config` goes into adapter_config.json. Of its keys, `layers_to_transform` also chooses the tensors.
    """
    shape, random = read_shape(config), numpy.random.default_rng(seed)
    layers = peft_config.get("layers_to_transform") or range(shape.layers)
    tensors, kinds = {}, set()
    for name, sizes in ExpectedTensors(shape, config).with_layers(layers).items():
        *_, kind = (module := name.removesuffix(".weight")).split(".")
        if len(sizes) == 2 and (kind in modules if modules else f".{shape.layout.names.layers}." in name):
            outputs, inputs = (size.value for size in (sizes[::-1] if shape.layout.transposed else sizes))
            for factor, dimensions in (("A", (rank, inputs)), ("B", (outputs, rank))):
                values = random.standard_normal(dimensions, numpy.float32) / 10
                tensors[f"base_model.model.{module}.lora_{factor}.weight"] = values
            kinds.add(kind)
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": None,
        "r": rank,
        "lora_alpha": 2 * rank,
        "target_modules": sorted(kinds),
        "fan_in_fan_out": shape.layout.transposed,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(settings | peft_config))
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    (folder / WEIGHTS).chmod(0o644)
    return folder


def merged_model(adapter, base, folder, **settings):
    """Fill `folder` with what a compiler is given for an entry whose source is the adapter."""
    outcome = plan_folder(adapter, base_model=str(base), **settings)
    assert isinstance(outcome, Plan), outcome.problems
    for name, path in stage(outcome.target, folder / ".staged").items():
        (folder / name).symlink_to(path)
    return folder
