"""What both of TensorRT-LLM's backends are built for, where an entry has adapters."""

# TensorRT-LLM's names, by PEFT's. Its gate is transformers' `up_proj`.
MODULES = {
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_dense",
    "gate_proj": "mlp_h_to_4h",
    "up_proj": "mlp_gate",
    "down_proj": "mlp_4h_to_h",
}
# How many adapters of the highest rank a GPU holds at once. It is fixed, so that adding one changes no limit.
GPU_SLOTS = 4
VALUE_BYTES = 2
