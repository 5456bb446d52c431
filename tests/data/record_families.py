"""Record transformers' parameter counts for the families of the PyTorch backend. Run it where PyTorch is installed:

PYTHONPATH=tests python tests/data/record_families.py

Run it with transformers 4.57, which TensorRT-LLM 1.2 has, and then with 5. The second run counts the models that the
first doesn't know, and adds each configuration as transformers 5 saves it.
"""

import json
from copy import deepcopy
from pathlib import Path

import torch
import transformers

from lab.dimensions import GEMMA_3, LATENT, MAMBA, PYTORCH_MODELS, SIGLIP, multimodal, sized, whole

RECORD = Path(__file__).with_name("families.json")


def like(name, **changes):
    config = PYTORCH_MODELS[name]
    if "text_config" in config:
        return config | {"text_config": config["text_config"] | changes}
    return config | changes


def gemma(*sizes, **more):
    return multimodal("Gemma3ForConditionalGeneration", "gemma3", sized("gemma3_text", *sizes, **more), SIGLIP)


def qwen_vl(kind, text, tower, **more):
    model_type = "qwen3_vl" + "_moe" * bool(kind)
    axes = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [24, 20, 20]}
    text = text | {"model_type": f"{model_type}_text", "head_dim": 128, "rope_scaling": axes}
    return multimodal(f"Qwen3VL{kind}ForConditionalGeneration", model_type, text, tower, **more)


def glm(layers, hidden, width, dense, experts, expert_width, **more):
    sizes = sized("glm4_moe", layers, hidden, width, 96, 8, 151552, 131072, head_dim=128, attention_bias=True)
    mixture = {"first_k_dense_replace": dense, "n_routed_experts": experts, "moe_intermediate_size": expert_width}
    return whole("Glm4MoeForCausalLM", sizes, **mixture, **more)


def nemotron(pattern, hidden, width, heads, **more):
    sizes = sized("nemotron_h", len(pattern), hidden, width, heads, 8, 131072, 131072, **MAMBA | more)
    return whole("NemotronHForCausalLM", sizes, hybrid_override_pattern=pattern)


def only_defaults(name):
    config = PYTORCH_MODELS[name]
    return config | {key: {"model_type": config[key]["model_type"]} for key in ("text_config", "vision_config")}


DEEPSEEK, SCOUT, NEXT = "DeepSeek-V3", "Llama-4-Scout-17B-16E-Instruct", "Qwen3-Next-80B-A3B-Instruct"
MISTRAL, NANO = "Mistral-Small-3.1-24B-Instruct-2503", "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"
TIED = {"tie_word_embeddings": True}
QWEN_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
SOME_DENSE = {"decoder_sparse_step": 2, "mlp_only_layers": [1, 5]}
# Sizes like those of the named models. They are not copies of the published files.
MODELS = PYTORCH_MODELS | {
    "Kimi K2": like(DEEPSEEK, num_attention_heads=64, num_key_value_heads=64, vocab_size=163840)
    | {"n_routed_experts": 384, "first_k_dense_replace": 1},
    "Moonlight 16B": whole(
        "DeepseekV3ForCausalLM",
        sized("deepseek_v3", 27, 2048, 11264, 16, 16, 163840, 8192, **LATENT | {"q_lora_rank": None}),
        first_k_dense_replace=1,
        moe_intermediate_size=1408,
        n_routed_experts=64,
        n_shared_experts=2,
    ),
    "DeepSeek with biases": like(DEEPSEEK, num_hidden_layers=5, attention_bias=True, first_k_dense_replace=0),
    "DeepSeek V3.2": like(DEEPSEEK, architectures=["DeepseekV32ForCausalLM"], model_type="deepseek_v32")
    | {"index_n_heads": 64, "index_head_dim": 128},
    "Llama 4 Maverick": like(SCOUT, num_local_experts=128, interleave_moe_layer_step=2),
    "Llama 4 with listed experts": like(SCOUT, moe_layers=[0, 3, 4]),
    "Llama 4 by default": only_defaults(SCOUT),
    "Gemma 3 1B": whole("Gemma3ForCausalLM", sized("gemma3_text", 26, 1152, 6912, 4, 1, 262144, 32768))
    | {"sliding_window": 512},
    "Gemma 3 4B": gemma(34, 2560, 10240, **GEMMA_3),
    "Gemma 3 12B": gemma(48, 3840, 15360, 16, 8, **GEMMA_3),
    "Gemma 3 by default": only_defaults("gemma-3-27b-it"),
    "Mistral 3 by default": only_defaults(MISTRAL),
    "Mistral 3 with a wider projector": like(MISTRAL)
    | {"multimodal_projector_bias": True, "vision_feature_layer": [-2, -1], "spatial_merge_size": 3},
    "Qwen3-Next with dense layers": like(NEXT, num_hidden_layers=9, full_attention_interval=3, **SOME_DENSE)
    | {"linear_key_head_dim": 64, "attention_bias": True},
    "Qwen3 MoE with dense layers": whole(
        "Qwen3MoeForCausalLM", sized("qwen3_moe", 8, 2048, 6144, 32, 4, 151936, 40960), **QWEN_EXPERTS, **SOME_DENSE
    ),
    "Nemotron Nano 9B v2": nemotron(
        "M-M-M-MM-M-M-M*-M-M-M*-M-M-M-M*-M-M-M-M*-M-MM-M-M-M-M-M-", 4480, 15680, 40, mamba_num_heads=128
    )
    | {"mamba_head_dim": 80, "head_dim": 128},
    "Nemotron-H 8B": nemotron("M-M-M-M*-" + "M-M-M-M-M*-" * 3 + "M-M-M-M-M-", 4096, 21504, 32, mamba_num_heads=128),
    "Nemotron-H with biases": nemotron("M-*", 1024, 512, 8, use_bias=True, mlp_bias=True, use_conv_bias=False),
    "Nemotron with latent experts": like(NANO, moe_latent_size=1024),
    "EXAONE 4 32B": whole("Exaone4ForCausalLM", sized("exaone4", 64, 5120, 27392, 40, 8, 102400, 131072, head_dim=128)),
    "EXAONE 4 1.2B": whole("Exaone4ForCausalLM", sized("exaone4", 30, 2048, 4096, 32, 8, 102400, 65536), **TIED)
    | {"sliding_window": None, "sliding_window_pattern": None, "layer_types": ["full_attention"] * 30},
    "Seed-OSS 36B": whole("SeedOssForCausalLM", sized("seed_oss", 64, 5120, 27648, 80, 8, 155136, 524288)),
    "Seed-OSS with other biases": whole("SeedOssForCausalLM", sized("seed_oss", 2, 512, 768, 8, 2, 1000, 4096))
    | {"attention_bias": False, "attention_out_bias": True, "mlp_bias": True},
    "GLM 4.5": glm(92, 5120, 12288, 3, 160, 1536, use_qk_norm=True),
    "GLM 4.5 Air": glm(46, 4096, 10944, 1, 128, 1408),
    "Hunyuan 7B": whole("HunYuanDenseV1ForCausalLM", sized("hunyuan_v1_dense", 32, 4096, 14336, 32, 8, 128167, 32768))
    | {"head_dim": 128, "num_experts": 1, **TIED},
    "Hunyuan A13B": whole("HunYuanMoEV1ForCausalLM", sized("hunyuan_v1_moe", 32, 4096, 3072, 32, 8, 128167, 32768))
    | {"head_dim": 128, "num_experts": 64, "moe_topk": [8] * 32, "moe_intermediate_size": [3072] * 32, **TIED},
    "Qwen3-VL 8B": qwen_vl("", sized("", 36, 4096, 12288, 32, 8), {"out_hidden_size": 4096}),
    "Qwen3-VL 4B": qwen_vl(
        "",
        sized("", 36, 2560, 9728, 32, 8, **TIED),
        {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "out_hidden_size": 2560},
        **TIED,
    ),
    "Qwen3-VL by default": qwen_vl("", {}, {}),
    "Qwen3-VL 30B A3B": qwen_vl("Moe", sized("", 48, 2048, 6144, 32, 4, **QWEN_EXPERTS), {"out_hidden_size": 2048}),
    "Qwen3-VL MoE by default": qwen_vl("Moe", SOME_DENSE, {"deepstack_visual_indexes": [4]}),
}


def built(stated):
    settings = {key: value for key, value in deepcopy(stated).items() if key not in ("auto_map", "quantization_config")}
    config = transformers.AutoConfig.for_model(**settings)
    with torch.device("meta"):
        return getattr(transformers, stated["architectures"][0])(config)


def counts(model):
    text = getattr(model, "language_model", model)
    layers = getattr(text, "model", text)
    layers = getattr(layers, "language_model", layers).layers
    config = model.config.get_text_config()
    alike = ["sliding_attention"] * len(layers) if getattr(config, "sliding_window", None) else []
    kinds = getattr(config, "layer_types", None) or alike
    return {
        "parameters": model.num_parameters(),
        "in_layers": sum(tensor.numel() for tensor in layers.parameters()),
        "with_window": [number for number, kind in enumerate(kinds) if kind == "sliding_attention"],
        "by": transformers.__version__,
    }


def record():
    is_newer = not transformers.__version__.startswith("4.")
    rows = json.loads(RECORD.read_text()) if is_newer else {}
    for name, stated in MODELS.items():
        if not hasattr(transformers, stated["architectures"][0]):
            continue
        model = built(stated)
        rows[name] = rows.get(name) or {"config": stated, **counts(model)}
        if is_newer:
            rows[name]["saved_by_5"] = json.loads(model.config.to_json_string())
    lines = (f"  {json.dumps(name)}: {json.dumps(rows[name])}" for name in MODELS if name in rows)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
