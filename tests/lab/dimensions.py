"""The dimensions of real models. tests/unit/test_shape.py compares them with the published files."""

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "mixtral": "MixtralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "gemma2": "Gemma2ForCausalLM",
    "phi3": "Phi3ForCausalLM",
}
COLUMNS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
    "max_position_embeddings",
    "rope_theta",
)
LLAMA_3_1 = {
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    }
}
EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
UNUSED_WINDOW = {"sliding_window": 131072, "use_sliding_window": False}
# Its weights are tied, but its file doesn't say so.
GEMMA_2 = {"head_dim": 256, "sliding_window": 4096, "hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": None}
PHI_3 = {
    # Without its two lists of factors, one for each pair of a head's dimensions.
    "rope_scaling": {"type": "longrope"},
    "original_max_position_embeddings": 4096,
    "sliding_window": 262144,
    "auto_map": {"AutoConfig": "configuration_phi3.Phi3Config"},
}
# The model type, COLUMNS, and what else config.json says. None is a key that it lacks.
MODELS = {
    "Llama-2-7b-hf": ("llama", 32, 4096, 11008, 32, 32, 32000, 4096, None, {"torch_dtype": "float16"}),
    "CodeLlama-34b-Instruct-hf": ("llama", 48, 8192, 22016, 64, 8, 32000, 16384, 1e6, {}),
    "Meta-Llama-3-8B-Instruct": ("llama", 32, 4096, 14336, 32, 8, 128256, 8192, 5e5, {}),
    "Llama-3.1-8B-Instruct": ("llama", 32, 4096, 14336, 32, 8, 128256, 131072, 5e5, LLAMA_3_1),
    "Llama-3.1-70B-Instruct": ("llama", 80, 8192, 28672, 64, 8, 128256, 131072, 5e5, LLAMA_3_1),
    "Llama-3.1-70B-Instruct-FP8": ("llama", 80, 8192, 28672, 64, 8, 128256, 131072, 5e5, LLAMA_3_1),
    "Mixtral-8x7B-Instruct-v0.1": ("mixtral", 32, 4096, 14336, 32, 8, 32000, 32768, 1e6, EXPERTS),
    "Qwen2.5-7B-Instruct": ("qwen2", 28, 3584, 18944, 28, 4, 152064, 32768, 1e6, UNUSED_WINDOW),
    "Qwen2.5-72B": ("qwen2", 80, 8192, 29568, 64, 8, 152064, 131072, 1e6, UNUSED_WINDOW),
    "Qwen3-8B": ("qwen3", 36, 4096, 12288, 32, 8, 151936, 40960, 1e6, {"head_dim": 128}),
    "gemma-2-2b-it": ("gemma2", 26, 2304, 9216, 8, 4, 256000, 8192, 1e4, GEMMA_2),
    "Phi-3-mini-128k-instruct": ("phi3", 32, 3072, 8192, 32, 32, 32064, 131072, 1e4, PHI_3),
    # The reference folder has no file of the last three.
    "SmolLM2-135M-Instruct": ("llama", 30, 576, 1536, 9, 3, 49152, 8192, 1e5, {"tie_word_embeddings": True}),
    "Qwen2.5-72B-Instruct": ("qwen2", 80, 8192, 29568, 64, 8, 152064, 32768, 1e6, UNUSED_WINDOW),
    # Assumed: these are the dimensions of Mistral 7B, from which it was tuned. Its own vocabulary may be larger.
    "Trendyol-LLM-7b-chat-v1.0": ("mistral", 32, 4096, 14336, 32, 8, 32000, 32768, 1e4, {}),
}
# ModelOpt's export says only in a second file that it is quantized.
OTHER_FILES = {
    "Llama-3.1-70B-Instruct-FP8": {
        "hf_quant_config.json": {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    }
}


def sized(model_type, *sizes, **more):
    """The first of COLUMNS, and other keys."""
    return {"model_type": model_type, **dict(zip(COLUMNS, sizes, strict=False)), **more}


def whole(architecture, config, **more):
    return {"architectures": [architecture], "torch_dtype": "bfloat16", **config, **more}


def multimodal(architecture, model_type, text, vision, **more):
    return whole(architecture, {"model_type": model_type, "text_config": text, "vision_config": vision}, **more)


def tower(model_type, *sizes, **more):
    keys = (*COLUMNS[:4], "image_size")
    return {"model_type": model_type, **dict(zip(keys, sizes, strict=True)), "patch_size": 14, **more}


def yarn(key, factor, **more):
    return {key: "yarn", "factor": factor, "original_max_position_embeddings": 4096, **more}


def gpt_oss(layers, experts):
    """Its file states no dtype."""
    unquantized = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    return {
        "architectures": ["GptOssForCausalLM"],
        **sized("gpt_oss", layers, 2880, 2880, 64, 8, 201088, 131072, 150000, head_dim=64, sliding_window=128),
        "layer_types": ["sliding_attention", "full_attention"] * (layers // 2),
        "num_local_experts": experts,
        "num_experts_per_tok": 4,
        "rope_scaling": yarn("rope_type", 32.0),
        "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": unquantized},
    }


FP8_BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
LATENT = {"q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
SIGLIP = tower("siglip_vision_model", 27, 1152, 4304, 16, 896, vision_use_head=False)
GEMMA_3 = {"sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
MAMBA = {"mamba_num_heads": 64, "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128, "conv_kernel": 4}
# Each is the config.json of a model that no engine converter reads.
PYTORCH_MODELS = {
    "gpt-oss-20b": gpt_oss(24, 32),
    "Qwen3-8B-FP8": whole(
        "Qwen3ForCausalLM",
        sized("qwen3", 36, 4096, 12288, 32, 8, 151936, 40960, 1e6, head_dim=128),
        quantization_config=FP8_BLOCKS,
    ),
    "DeepSeek-V3": whole(
        "DeepseekV3ForCausalLM",
        sized("deepseek_v3", 61, 7168, 18432, 128, 128, 129280, 163840, 10000, **LATENT),
        first_k_dense_replace=3,
        moe_intermediate_size=2048,
        n_routed_experts=256,
        n_shared_experts=1,
        num_experts_per_tok=8,
        num_nextn_predict_layers=1,
        rope_scaling=yarn("type", 40),
        quantization_config=FP8_BLOCKS,
        auto_map={"AutoConfig": "configuration_deepseek.DeepseekV3Config"},
    ),
    "Llama-4-Scout-17B-16E-Instruct": multimodal(
        "Llama4ForConditionalGeneration",
        "llama4",
        sized("llama4_text", 48, 5120, 8192, 40, 8, 202048, 10485760, 5e5, head_dim=128, **LLAMA_3_1)
        | {"intermediate_size_mlp": 16384, "interleave_moe_layer_step": 1, "attention_chunk_size": 8192}
        | {"num_local_experts": 16, "num_experts_per_tok": 1},
        tower("llama4_vision_model", 34, 1408, 5632, 16, 336, vision_output_dim=4096),
    ),
    "gemma-3-27b-it": multimodal(
        "Gemma3ForConditionalGeneration",
        "gemma3",
        sized("gemma3_text", 62, 5376, 21504, 32, 16, head_dim=128, **GEMMA_3),
        SIGLIP,
    ),
    "Qwen3-Next-80B-A3B-Instruct": whole(
        "Qwen3NextForCausalLM",
        sized("qwen3_next", 48, 2048, 5120, 16, 2, 151936, 262144, 1e7, head_dim=256),
        full_attention_interval=4,
        linear_conv_kernel_dim=4,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
        linear_num_key_heads=16,
        linear_num_value_heads=32,
        moe_intermediate_size=512,
        shared_expert_intermediate_size=512,
        num_experts=512,
        num_experts_per_tok=10,
    ),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": whole(
        "NemotronHForCausalLM",
        sized("nemotron_h", 52, 2688, 1856, 32, 2, 131072, 262144, 10000, head_dim=128, **MAMBA),
        hybrid_override_pattern="MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
        mamba_ssm_cache_dtype="float32",
        moe_intermediate_size=1856,
        moe_shared_expert_intermediate_size=3712,
        n_routed_experts=128,
        num_experts_per_tok=6,
        auto_map={"AutoConfig": "configuration_nemotron_h.NemotronHConfig"},
    ),
    # The reference folder has no file of the last two. Mistral's sizes are those of Devstral, which is built on it.
    "gpt-oss-120b": gpt_oss(36, 128),
    "Mistral-Small-3.1-24B-Instruct-2503": multimodal(
        "Mistral3ForConditionalGeneration",
        "mistral3",
        sized("mistral", 40, 5120, 32768, 32, 8, 131072, 131072, 1e9, head_dim=128, sliding_window=None),
        tower("pixtral", 24, 1024, 4096, 16, 1540),
    ),
}
