"""Train the adapters in tests/data/adapters, and record what PEFT answers with each. It needs the real PEFT:

PYTHONPATH=src:entrypoint:tests python -m lab.real_peft tests/data/record_adapters.py
"""

import json
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from teaching import MODEL, PROMPT, VERSIONS, base_model, greedy, teach
from transformers import AutoTokenizer

FOLDER = Path(__file__).with_name("adapters")
ATTENTION, MLP = ["q_proj", "k_proj", "v_proj", "o_proj"], ["gate_proj", "up_proj", "down_proj"]


@contextmanager
def with_each_matrix(model, attribute, value_for):
    with ExitStack() as stack:
        for layer in (module for module in model.modules() if isinstance(module, LoraLayer)):
            stack.enter_context(patch.object(layer, attribute, value_for(layer)))
        yield


def plain_scale(model):
    alpha = model.peft_config["default"].lora_alpha
    return with_each_matrix(model, "scaling", lambda layer: {"default": alpha / layer.r["default"]})


def no_magnitudes(model):
    return with_each_matrix(model, "lora_variant", lambda layer: {})


@contextmanager
def gate_for_up(model):
    def swap():
        for mlp in (layer.mlp for layer in model.get_decoder().layers if isinstance(layer.mlp.up_proj, LoraLayer)):
            mlp.gate_proj.base_layer, mlp.up_proj.base_layer = mlp.up_proj.base_layer, mlp.gate_proj.base_layer
            mlp.gate_proj, mlp.up_proj = mlp.up_proj, mlp.gate_proj

    swap()
    yield
    swap()


# The answer, the type that it is saved in, the mistakes that must show, and the settings.
# Early layers make the prompt's cache differ too.
ADAPTERS = {
    "first": (
        "Apples grow on trees.",
        torch.float32,
        [],
        LoraConfig(r=4, lora_alpha=32, target_modules=["q_proj", "v_proj"], layers_to_transform=[3, 14, 22, 28]),
    ),
    "second": (
        "Seven boats sail north.",
        torch.bfloat16,
        [plain_scale, gate_for_up],
        LoraConfig(r=3, lora_alpha=6, use_rslora=True, target_modules=ATTENTION + MLP, layers_to_transform=[5, 26]),
    ),
    "third": (
        "My cat likes green tea.",
        torch.float16,
        [plain_scale, gate_for_up],
        LoraConfig(
            r=2,
            lora_alpha=2,
            target_modules=["k_proj", "o_proj", *MLP],
            layers_to_transform=[7, 24],
            rank_pattern={"k_proj": 8, r"layers\.24\.mlp\.up_proj": 5},
            alpha_pattern={"(gate|up)_proj": 24, "model.layers.24.mlp.down_proj": 16},
        ),
    ),
    "dora": (
        "Winter nights are long.",
        torch.float32,
        [no_magnitudes],
        LoraConfig(r=2, use_dora=True, target_modules=["v_proj", "o_proj", "down_proj"], layers_to_transform=[25, 29]),
    ),
}

tokenizer = AutoTokenizer.from_pretrained(MODEL)
recorded = {"recorded_with": VERSIONS, "prompt": PROMPT, "base": greedy(base_model(), tokenizer)}
for name, (answer, dtype, mistakes, config) in ADAPTERS.items():
    torch.manual_seed(0)
    config.task_type = "CAUSAL_LM"
    model = get_peft_model(base_model(), config)
    teach(model, tokenizer, answer, 0.02 if config.use_dora else 0.004, mistakes)
    model.to(dtype).save_pretrained(FOLDER / name)
    (FOLDER / name / "README.md").unlink()
    recorded[name] = greedy(PeftModel.from_pretrained(base_model(), FOLDER / name), tokenizer)
lines = ",\n".join(f'  "{section}": {json.dumps(content)}' for section, content in recorded.items())
(FOLDER / "answers.json").write_text(f"{{\n{lines}\n}}\n")
