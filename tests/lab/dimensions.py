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
