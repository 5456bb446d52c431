"""Record the config.json and the tensors that transformers saves for each architecture. It needs PyTorch:

python tests/data/record_tensors.py
"""

import json
import tempfile
from pathlib import Path

import transformers
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM

# No two are equal, so that a mistaken dimension shows.
SIZES = {"hidden_size": 128, "num_attention_heads": 4, "num_hidden_layers": 1, "max_position_embeddings": 40}
SIZES |= {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 192}
EXPERTS = {**GROUPED, "num_local_experts": 3}
QWEN_EXPERTS = {**GROUPED, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
BIASES = {"attention_bias": True, "mlp_bias": True}
LONG_ROPE = {"type": "longrope", "short_factor": [1.0] * 16, "long_factor": [2.0] * 16}
# The model type comes first.
VARIANTS = {
    "llama": GROUPED,
    "llama with biases": GROUPED | BIASES | {"head_dim": 48, "tie_word_embeddings": True},
    "mistral": GROUPED,
    "mistral with keys that it ignores": GROUPED | BIASES,
    "mixtral": EXPERTS,
    "qwen2": GROUPED,
    "qwen2 with keys that it ignores": GROUPED | BIASES,
    "qwen2_moe": QWEN_EXPERTS | {"shared_expert_intermediate_size": 56},
    "qwen2_moe with a dense layer": QWEN_EXPERTS | {"mlp_only_layers": [0], "qkv_bias": False},
    "qwen3": GROUPED | BIASES,
    "qwen3_moe": QWEN_EXPERTS,
    "qwen3_moe with a dense layer": QWEN_EXPERTS | {"decoder_sparse_step": 2},
    "gemma": GROUPED,
    "gemma2": GROUPED | BIASES,
    "gemma3_text": GROUPED | {"sliding_window_pattern": 3},
    "phi": GROUPED,
    "phi with norms of queries and keys": GROUPED | {"qk_layernorm": True},
    "phi3": GROUPED | BIASES,
    "phi3 with a long context": GROUPED | {"rope_scaling": LONG_ROPE, "original_max_position_embeddings": 20},
    "phimoe": EXPERTS,
    "phimoe with biases": EXPERTS | BIASES | {"lm_head_bias": True},
    "gpt2": {},
    "gpt2 with a width of its own": {"n_inner": 192},
    "gpt_bigcode": {},
    "starcoder2": GROUPED,
    "starcoder2 without biases": GROUPED | {"use_bias": False},
    "nemotron": GROUPED,
    "nemotron with biases": GROUPED | BIASES,
}


def saved(model_type, changes):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SIZES, **changes))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        with safe_open(Path(folder, "model.safetensors"), "numpy") as file:
            tensors = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118 - no mapping
        return {"config": json.loads(Path(folder, "config.json").read_text()), "tensors": tensors}


transformers.logging.disable_progress_bar()
rows = [f"  {json.dumps(name)}: {json.dumps(saved(name.split()[0], changes))}" for name, changes in VARIANTS.items()]
Path(__file__).with_name("tensors.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
