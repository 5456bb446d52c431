"""Train the adapters in tests/data/adapters, and record what PEFT answers with each. It needs the real PEFT:

PYTHONPATH=src:entrypoint:tests python -m lab.real_peft tests/data/record_adapters.py
"""

import json
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from teaching import MODEL, PROMPT, VERSIONS, base_model, greedy, teach
from transformers import AutoTokenizer

FOLDER = Path(__file__).with_name("adapters")
ATTENTION, MLP = ["q_proj", "k_proj", "v_proj", "o_proj"], ["gate_proj", "up_proj", "down_proj"]
# The answer, the type that it is saved in, and the settings. Early layers make the prompt's cache differ too.
ADAPTERS = {
    "first": (
        "Apples grow on trees.",
        torch.float32,
        {"r": 4, "lora_alpha": 32, "target_modules": ["q_proj", "v_proj"], "layers_to_transform": [3, 14, 22, 28]},
    ),
    "second": (
        "Seven boats sail north.",
        torch.bfloat16,
        {
            "r": 3,
            "lora_alpha": 6,
            "use_rslora": True,
            "target_modules": ATTENTION + MLP,
            "layers_to_transform": [5, 26],
        },
    ),
    "third": (
        "My cat likes green tea.",
        torch.float16,
        {
            "r": 2,
            "lora_alpha": 2,
            "target_modules": ["k_proj", "o_proj", *MLP],
            "layers_to_transform": [7, 24],
            "rank_pattern": {"k_proj": 8, r"layers\.24\.mlp\.up_proj": 5},
            "alpha_pattern": {"(gate|up)_proj": 24, "model.layers.24.mlp.down_proj": 16},
        },
    ),
}

tokenizer = AutoTokenizer.from_pretrained(MODEL)
recorded = {"recorded_with": VERSIONS, "prompt": PROMPT, "base": greedy(base_model(), tokenizer)}
for name, (answer, dtype, settings) in ADAPTERS.items():
    torch.manual_seed(0)
    model = get_peft_model(base_model(), LoraConfig(task_type="CAUSAL_LM", **settings))
    teach(model, tokenizer, answer, rate=0.004)
    model.to(dtype).save_pretrained(FOLDER / name)
    (FOLDER / name / "README.md").unlink()
    recorded[name] = greedy(PeftModel.from_pretrained(base_model(), FOLDER / name), tokenizer)
lines = ",\n".join(f'  "{section}": {json.dumps(content)}' for section, content in recorded.items())
(FOLDER / "answers.json").write_text(f"{{\n{lines}\n}}\n")
