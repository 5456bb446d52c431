"""What both of TensorRT-LLM's backends are built for, where an entry has adapters."""

from math import ceil

from trtbake.toolchains.design import Target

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


def built_modules(target: Target) -> list[str]:
    """By PEFT's names."""
    return [name for name in MODULES if name in (target.settings.adapter_modules or MODULES)]


def local_width(target: Target, module: str) -> int:
    """A module's values on one GPU, for each unit of rank. Tensor parallelism divides only one of its two factors."""
    shape = target.shape
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    divided = {"q_proj": queries, "o_proj": queries, "k_proj": keys, "v_proj": keys}
    return shape.hidden + ceil(divided.get(module, shape.intermediate) / target.settings.tensor_parallel)


def slot_bytes(target: Target) -> int:
    """One adapter of the highest rank, on one GPU."""
    shape, settings = target.shape, target.settings
    per_rank = sum(local_width(target, name) for name in built_modules(target))
    return VALUE_BYTES * settings.max_adapter_rank * per_rank * ceil(shape.layers / settings.pipeline_parallel)
