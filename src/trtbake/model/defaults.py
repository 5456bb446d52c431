"""What transformers takes for keys that config.json leaves out.

`save_pretrained` has left out of `text_config` and `vision_config` whatever equals its default, so those tables are
whole. The others hold the keys whose absence would otherwise be read in another way.
"""

from trtbake.model.config import Config


def _text(*sizes: int, **more: object) -> Config:
    keys = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads vocab_size"
    return dict(zip(keys.split(), sizes, strict=True)) | {"max_position_embeddings": 131072} | more


def _vision(*sizes: int, **more: object) -> Config:
    keys = "num_hidden_layers hidden_size intermediate_size image_size patch_size"
    return dict(zip(keys.split(), sizes, strict=True)) | {"num_channels": 3} | more


GPT_OSS = {"head_dim": 64, "num_key_value_heads": 8, "sliding_window": 128, "num_experts_per_tok": 4}
DEEPSEEK = {
    "q_lora_rank": 1536,
    "n_shared_experts": 1,
    "first_k_dense_replace": 3,
    "num_experts_per_tok": 8,
    "index_n_heads": 64,
    "index_head_dim": 128,
}
GLM4_MOE = {"num_key_value_heads": 8, "n_shared_experts": 1, "first_k_dense_replace": 1, "num_experts_per_tok": 8}
QWEN3_NEXT = {
    "head_dim": 256,
    "num_key_value_heads": 2,
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}
NEMOTRON_H = {"head_dim": 128, "num_key_value_heads": 8, "use_conv_bias": True, "n_shared_experts": 1}
EXAONE4 = {"num_key_value_heads": 32, "sliding_window": 4096}
SEED_OSS = {"head_dim": 128, "num_key_value_heads": 8}

GEMMA3_TEXT = _text(26, 2304, 9216, 8, 4, 262208, sliding_window=4096)
MISTRAL_TEXT = _text(32, 4096, 14336, 32, 8, 32000, sliding_window=4096)
LLAMA4_TEXT = _text(
    48,
    5120,
    8192,
    40,
    8,
    202048,
    head_dim=128,
    intermediate_size_mlp=16384,
    num_local_experts=16,
    num_experts_per_tok=1,
)
QWEN3_VL_TEXT = _text(32, 4096, 22016, 32, 32, 151936, head_dim=128, max_position_embeddings=128000)
QWEN3_VL_MOE_TEXT = {
    **_text(24, 2048, 5632, 16, 16, 151936, max_position_embeddings=128000),
    "num_experts": 60,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 1408,
}

SIGLIP = _vision(12, 768, 3072, 224, 16, vision_use_head=True)
PIXTRAL = _vision(24, 1024, 4096, 1024, 16)
LLAMA4_VISION = _vision(
    34, 768, 5632, 448, 14, projector_input_dim=4096, projector_output_dim=4096, vision_output_dim=7680
)
QWEN3_VISION = {
    "depth": 27,
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "in_channels": 3,
    "patch_size": 16,
    "temporal_patch_size": 2,
    "spatial_merge_size": 2,
    "out_hidden_size": 3584,
    "num_position_embeddings": 2304,
    "deepstack_visual_indexes": [8, 16, 24],
}
