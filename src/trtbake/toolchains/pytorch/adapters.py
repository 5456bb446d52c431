"""The matrices that the backend adapts, its cache of adapters, and an adapter's folder as it reads that rightly."""

import json
from math import ceil
from pathlib import Path
from typing import Any

from trtbake.model import headers
from trtbake.model.adapter import Adapter
from trtbake.model.selection import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from trtbake.toolchains.design import Target
from trtbake.toolchains.nvidia.adapters import (
    GPU_SLOTS,
    MODULES,
    VALUE_BYTES,
    factors_for,
    has_square_output,
    matrix_sizes,
    padded,
)
from trtbake.toolchains.pytorch import formats
from trtbake.toolchains.pytorch.families import SUPPORT
from trtbake_server.pytorch.adapters import tensor_name

NAMES = {**MODULES, "qkv_proj": "attn_qkv", "gate_up_proj": "mlp_gate_up"}
ATTENTION = ("q_proj", "k_proj", "v_proj", "qkv_proj", "o_proj")


def output_obstacle(target: Target) -> str | None:
    """Why `o_proj` can't be adapted."""
    if not has_square_output(target):
        return "it takes that matrix for square, and this model's is {} by {}".format(*matrix_sizes(target, "o_proj"))
    if formats.format_of(target) and formats.precision(target).kv_cache_dtype:
        return "with weights and cache in FP8, that matrix gets its input in FP8 too"
    return None


def possible_groups(target: Target) -> list[tuple[str, ...]]:
    groups = SUPPORT[target.shape.architecture].adapter_groups
    return [group for group in groups if "o_proj" not in group or not output_obstacle(target)]


def built_modules(target: Target) -> list[str]:
    """By PEFT's names. A group is there as a whole or not at all."""
    asked = {*(target.settings.adapter_modules or NAMES)}
    return [name for group in possible_groups(target) if asked & {*group} for name in group]


def _module(name: str) -> str:
    return f"{'self_attn' if name in ATTENTION else 'mlp'}.{name}"


def matrices(target: Target) -> dict[str, tuple[int, int]]:
    """The rows and columns of each that is built for, by its name inside a layer."""
    return {_module(name): matrix_sizes(target, name) for name in built_modules(target)}


def host_slots(target: Target) -> int:
    """Room for all, since one that is evicted and read again stays in a GPU's memory twice."""
    return max(len(target.adapters), GPU_SLOTS)


def arguments(target: Target, *, host_slots: int) -> dict[str, Any]:
    """Those of `LLM`. Left to itself it would take the modules from one adapter, or expect every kind."""
    rank, modules = padded(target.settings.max_adapter_rank), built_modules(target)
    config = {
        "lora_target_modules": [NAMES[name] for name in modules],
        "trtllm_modules_to_hf_modules": {NAMES[name]: name for name in modules},
        "max_lora_rank": rank,
        "max_loras": GPU_SLOTS,
        "max_cpu_loras": host_slots,
    }
    # The swap suits engines. Here the fused matrix has its halves in the order of transformers.
    config |= {"swap_gate_up_proj_lora_b_weight": False} if "gate_up_proj" in modules else {}
    # The cache's pages are laid out for a rank of 64 unless this says otherwise.
    return {"lora_config": config, "peft_cache_config": {"max_adapter_size": rank}}


def slot_bytes(target: Target) -> int:
    """On each GPU. The backend counts every matrix as the largest, and all layers in each stage."""
    sizes = [sum(matrix_sizes(target, name, target.settings.tensor_parallel)) for name in built_modules(target)]
    largest = min(sizes) * ceil(max(sizes) / min(sizes))
    return VALUE_BYTES * padded(target.settings.max_adapter_rank) * target.shape.layers * len(sizes) * largest


def _written_modules(target: Target, adapter: Adapter) -> list[str]:
    kinds = {update.kind for update in adapter.updates}
    return [name for group in possible_groups(target) if kinds & {*group} for name in group]


def written_bytes(target: Target, adapter: Adapter) -> int:
    sizes = sum(sum(matrix_sizes(target, name)) for name in _written_modules(target, adapter))
    return VALUE_BYTES * padded(adapter.rank) * target.shape.layers * sizes


def host_bytes(target: Target) -> int:
    """Each rank's cache, and the copy that the loader keeps of every adapter, with each matrix as the largest."""
    loaded = slot_bytes(target) * target.settings.tensor_parallel * len(target.adapters)
    return slot_bytes(target) * host_slots(target) * target.ranks + loaded


def write(target: Target, adapter: Adapter, folder: Path) -> None:
    """One rank, a scale of 1, and the same whole groups in every layer. Zeros fill what the adapter lacks.

    The backend knows no patterns, fails on a layer without an entry, and misplaces the rest of an incomplete group.
    """
    import ml_dtypes
    import numpy

    dtype = formats.precision(target).dtype
    code, kind = ("F16", numpy.float16) if dtype == "float16" else ("BF16", ml_dtypes.bfloat16)
    rank, modules = padded(adapter.rank), _written_modules(target, adapter)
    updates = {(update.layer, update.kind): update for update in adapter.updates}
    places = [(layer, name) for layer in range(target.shape.layers) for name in modules]
    listed, end = {}, 0
    for layer, name in places:
        rows, columns = matrix_sizes(target, name)
        for factor, shape in (("A", (rank, columns)), ("B", (rows, rank))):
            offsets = [end, end := end + VALUE_BYTES * shape[0] * shape[1]]
            listed[tensor_name(layer, _module(name), factor)] = {"dtype": code, "shape": shape, "data_offsets": offsets}
    with (folder / ADAPTER_WEIGHTS).open("wb") as file:
        file.write(headers.encoded({headers.METADATA: {"format": "pt"}, **listed}))
        for layer, name in places:
            rows, columns = matrix_sizes(target, name)
            down, up = numpy.zeros((rank, columns), kind), numpy.zeros((rows, rank), kind)
            if update := updates.get((layer, name)):
                down[: update.rank], up[:, : update.rank] = factors_for(dtype, adapter, update)
            file.write(down.tobytes() + up.tobytes())
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": modules}
    (folder / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2))
