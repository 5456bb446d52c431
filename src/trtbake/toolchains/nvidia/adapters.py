"""What both of TensorRT-LLM's backends are built for, where an entry has adapters."""

from math import ceil
from typing import TYPE_CHECKING

from trtbake.errors import Refused
from trtbake.model.adapter import Adapter, Update
from trtbake.toolchains.design import Target

if TYPE_CHECKING:
    from trtbake.model.arrays import Array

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
# The kernels choose their alignment by the least rank of a batch, so every rank is padded to a multiple of this.
RANK_STEP = 8
LARGEST_FLOAT16 = 65504


def padded(rank: int) -> int:
    return ceil(rank / RANK_STEP) * RANK_STEP


def has_square_output(target: Target) -> bool:
    """The backends take `o_proj` to be square, and would misread any other."""
    return target.shape.heads * target.shape.head_size == target.shape.hidden


def matrix_sizes(target: Target, name: str, ranks: int = 1) -> tuple[int, int]:
    """A matrix's rows and columns, on one of so many GPUs. Tensor parallelism divides only one of the two."""
    shape = target.shape
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    widths = {"q_proj": queries, "o_proj": queries, "k_proj": keys, "v_proj": keys, "qkv_proj": queries + 2 * keys}
    width = ceil((widths | {"gate_up_proj": 2 * shape.intermediate}).get(name, shape.intermediate) / ranks)
    return (shape.hidden, width) if name in ("o_proj", "down_proj") else (width, shape.hidden)


def factors_for(dtype: str, adapter: Adapter, update: Update) -> tuple["Array", "Array"]:
    factors = adapter.factors(update)
    if dtype == "float16" and any(abs(factor).max() > LARGEST_FLOAT16 for factor in factors):
        reason = f"the adapter {adapter.snapshot.source} has values for {update.module} that float16 can't hold"
        raise Refused(reason, "Check its training and its `lora_alpha`.")
    return factors
