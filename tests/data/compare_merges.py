"""Have the real PEFT adapt tiny random models, and then hold merges of those against it. The tests run both steps:

python tests/data/compare_merges.py make FOLDER
python tests/data/compare_merges.py compare FOLDER MERGES
"""

import json
import sys
from copy import deepcopy
from pathlib import Path

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

VOCABULARY, TOKENS = 96, torch.tensor([[1, 50, 7, 95, 33, 12]])
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": VOCABULARY}
DECODER = {**SIZES, "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": None}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
BASES = {
    "llama": ("Llama", DECODER),
    "tied": ("Qwen2", {**DECODER, "tie_word_embeddings": True}),
    "gpt2": ("GPT2", {**SIZES, "bos_token_id": 1, "eos_token_id": 1}),
    "phi": ("Phi", DECODER),
    "phi3": ("Phi3", {**DECODER, "eos_token_id": 1}),
    "gemma": ("Gemma3", {"text_config": DECODER, "vision_config": TOWER, "mm_tokens_per_image": 4}),
}
USUAL = {"task_type": "CAUSAL_LM", "r": 3, "target_modules": ["q_proj", "v_proj"]}
ENDS = ["embed_tokens", "lm_head"]
# The base, the tokens that are added to it, and the settings.
CASES = {
    "plain": ("llama", 0, {"target_modules": "all-linear"}),
    "rslora": ("llama", 0, {"use_rslora": True}),
    "patterns": (
        "llama",
        0,
        {
            "target_modules": "all-linear",
            "use_rslora": True,
            "rank_pattern": {"^model.layers.1.self_attn.q_proj": 2, "v_proj": 5, "proj": 7},
            "alpha_pattern": {r"layers\.0\..*_proj": 3, "up_proj": 20, "p_proj": 50},
        },
    ),
    "dora": ("llama", 0, {"target_modules": "all-linear", "use_dora": True}),
    "dora with biases": ("tied", 0, {"use_dora": True, "use_rslora": True}),
    "dora on both ends": ("llama", 0, {"target_modules": ENDS, "use_dora": True}),
    "conv1d": ("gpt2", 0, {"target_modules": ["c_attn", "c_proj", "c_fc"]}),
    "dora on conv1d": ("gpt2", 0, {"target_modules": ["c_attn", "c_proj", "wte", "lm_head"], "use_dora": True}),
    "fused": ("phi3", 0, {"target_modules": "all-linear"}),
    "tied, lora on the embedding": ("tied", 0, {"target_modules": ["embed_tokens"]}),
    "tied, lora on the head": ("tied", 0, {"target_modules": ["lm_head", "q_proj"]}),
    "tied, lora on both ends": ("tied", 0, {"target_modules": ENDS}),
    "tied, lora kept tied": ("tied", 0, {"target_modules": ENDS, "ensure_weight_tying": True}),
    "saved modules": ("llama", 0, {"modules_to_save": ["input_layernorm", "layers.1.mlp", "lm_head"]}),
    "tied, saved head": ("tied", 0, {"modules_to_save": ["lm_head"]}),
    "tied, saved embedding": ("tied", 0, {"modules_to_save": ["embed_tokens"]}),
    "tied, saved and kept tied": ("tied", 0, {"modules_to_save": ENDS, "ensure_weight_tying": True}),
    "resized": ("llama", 5, {}),
    "resized with a bias": ("phi", 5, {"modules_to_save": ["lm_head"]}),
    "resized with lora on both ends": ("llama", 5, {"target_modules": ENDS}),
    "tied, resized": ("tied", 5, {}),
    "tied, resized and saved": ("tied", 5, {"modules_to_save": ENDS}),
    "tied, resized with a saved head": ("tied", 5, {"modules_to_save": ["lm_head"]}),
    "multimodal": ("gemma", 0, {"target_modules": ["q_proj", "down_proj"]}),
    "multimodal, resized with a saved head": ("gemma", 5, {"modules_to_save": ["lm_head"]}),
}


def loaded(folder, added=0):
    kind = getattr(transformers, json.loads((folder / "config.json").read_text())["architectures"][0])
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    if added:
        model.resize_token_embeddings(VOCABULARY + added, mean_resizing=False)
    return model


def stirred(model, which):
    """B starts as zeros, a bias too, and a copy as its original, so no mistake would show."""
    for weight in filter(which, model.parameters()):
        weight += torch.randn_like(weight) / 10
    return model


def make(folder):
    torch.manual_seed(0)
    for name, (family, sizes) in BASES.items():
        config = getattr(transformers, f"{family}Config")(**sizes)
        model = stirred(transformers.AutoModelForCausalLM.from_config(config), lambda weight: True)
        model.save_pretrained(folder / "bases" / name, max_shard_size="40KB" if name == "tied" else "1GB")
    for name, (base, added, settings) in CASES.items():
        # PEFT changes the lists that it is given.
        config = LoraConfig(**deepcopy(USUAL | settings))
        model = get_peft_model(loaded(folder / "bases" / base, added), config)
        stirred(model, lambda weight: weight.requires_grad)
        # By itself, PEFT does not notice that a multimodal model was resized.
        model.save_pretrained(adapter := folder / "adapters" / name, save_embedding_layers=bool(added) or "auto")
        again = PeftModel.from_pretrained(loaded(folder / "bases" / base, added), adapter)
        save_file({"logits": again(input_ids=TOKENS).logits}, adapter / "logits")
        (adapter / "base").symlink_to(f"../../bases/{base}")


def compare(folder, merges):
    """The largest difference from PEFT's logits, of the merge and of the base."""
    differences = {}
    for name in CASES:
        wanted = load_file(folder / "adapters" / name / "logits")["logits"]
        merged, base = (
            loaded(path)(input_ids=TOKENS).logits for path in (merges / name, folder / "adapters" / name / "base")
        )
        differences[name] = [float((merged - wanted).abs().max()), float((base - wanted[..., :VOCABULARY]).abs().max())]
    (merges / "differences.json").write_text(json.dumps(differences))


with torch.no_grad():
    {"make": make, "compare": compare}[sys.argv[1]](*map(Path, sys.argv[2:]))
