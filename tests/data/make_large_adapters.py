"""Train the adapters of SmolLM2 that are too large to commit, and record PEFT's answers. The tests run it:

python tests/data/make_large_adapters.py FOLDER
"""

import json
import sys
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from teaching import MODEL, PROMPT, base_model, greedy, teach
from transformers import AutoTokenizer

LAST_LAYERS = {"task_type": "CAUSAL_LM", "target_modules": ["down_proj"], "layers_to_transform": [28, 29]}
TEMPLATE = "{% for message in messages %}Asked: {{ message.content }}\n{% endfor %}Said:"


def only_training(model, word):
    """So that the answer depends on those tensors."""
    for name, weight in model.named_parameters():
        weight.requires_grad = word in name and "original_module" not in name
    return model


def modules_to_save(tokenizer):
    """The base's head is its embedding, and here only the head learns."""
    model = get_peft_model(base_model(), LoraConfig(modules_to_save=["lm_head", "model.norm"], **LAST_LAYERS))
    teach(only_training(model, "modules_to_save"), tokenizer, "Rivers run downhill.", 0.003)
    return model


def resized(tokenizer):
    """The answer has a token that the base lacks."""
    tokenizer.add_tokens(["<zebra>", "<yak>"])
    (base := base_model()).resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = get_peft_model(base, LoraConfig(lora_alpha=64, **LAST_LAYERS))
    teach(model, tokenizer, "Look at the<zebra>!", 0.01)
    return model


def own_template(tokenizer):
    tokenizer.chat_template = TEMPLATE
    model = get_peft_model(base_model(), LoraConfig(lora_alpha=64, **LAST_LAYERS))
    teach(model, tokenizer, " Clouds bring rain.", 0.004)
    return model


answers = {"prompt": PROMPT}
for make in (modules_to_save, resized, own_template):
    torch.manual_seed(0)
    folder, tokenizer = Path(sys.argv[1], make.__name__), AutoTokenizer.from_pretrained(MODEL)
    make(tokenizer).to(torch.bfloat16).save_pretrained(folder, save_embedding_layers=make is resized)
    if make is not modules_to_save:
        tokenizer.save_pretrained(folder)
    answers[make.__name__] = greedy(AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32), tokenizer)
Path(sys.argv[1], "answers.json").write_text(json.dumps(answers))
