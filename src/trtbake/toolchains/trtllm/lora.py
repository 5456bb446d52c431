"""What an engine is built for where an entry has adapters, and the sizes of the backend's two caches of them."""

import re
from math import ceil

from trtbake.toolchains.design import Memory, Target
from trtbake.toolchains.nvidia.adapters import GPU_SLOTS, MODULES, VALUE_BYTES, has_square_output, matrix_sizes, padded
from trtbake.toolchains.nvidia.base import flags
from trtbake_server.manifest import ADAPTERS, ROOT

# The backend can't read bfloat16 from a file, and takes no adapter in another type than the engine's.
DTYPE = "float16"
QKV = ("q_proj", "k_proj", "v_proj")
# The builder wants all of the first group or none. It ignores one of the second without the other, silently.
BUILT_TOGETHER = (QKV, ("gate_proj", "up_proj"))
PARAMETERS = (
    "lora_prefetch_dir",
    "lora_cache_optimal_adapter_size",
    "lora_cache_max_adapter_size",
    "lora_cache_host_memory_bytes",
    "lora_cache_gpu_memory_fraction",
)


def modules(target: Target) -> list[str]:
    """By PEFT's names."""
    asked = set(target.settings.adapter_modules or MODULES)
    asked.update(*(group for group in BUILT_TOGETHER if asked.intersection(group)))
    return [name for name in MODULES if name in asked and (name != "o_proj" or has_square_output(target))]


def build_flags(target: Target) -> list[str]:
    if not target.settings.adapters:
        return []
    words = flags(lora_plugin=DTYPE, max_lora_rank=padded(target.settings.max_adapter_rank))
    return [*words, "--lora_target_modules", *(MODULES[name] for name in modules(target))]


def _page_bytes(target: Target, rank: int) -> int:
    """A page of either cache that holds any adapter of that rank. Its slots are as wide as the narrowest module."""
    widths = [sum(matrix_sizes(target, name, target.settings.tensor_parallel)) for name in modules(target)]
    slot = min(widths, default=1)
    layers = target.shape.layers // target.settings.pipeline_parallel
    return VALUE_BYTES * padded(rank) * layers * slot * sum(ceil(width / slot) for width in widths)


def _highest_rank(target: Target) -> int:
    return padded(max(adapter.rank for adapter in target.adapters.values()))


def gpu_cache_bytes(target: Target) -> int:
    return GPU_SLOTS * _page_bytes(target, target.settings.max_adapter_rank) if target.settings.adapters else 0


def host_cache_bytes(target: Target) -> int:
    """Of one rank. It holds every adapter, as one that is evicted is never read again."""
    return len(target.adapters) * _page_bytes(target, _highest_rank(target)) if target.settings.adapters else 0


def without_request_weights(template: str) -> str:
    """An adapter that a request brought would evict one of the image's. The backend ignores inputs of other names."""
    return re.sub(r'"(lora_weights|lora_config)"', r'"unused_\1"', template)


def parameters(target: Target, memory: Memory) -> dict[str, str]:
    """The GPU's cache is a share of what the engine and its buffers leave, and is taken before the KV cache."""
    free = max(memory.capacity - memory.weights - memory.activations - memory.overhead, memory.adapters, 1)
    rank = _highest_rank(target)
    values = (f"{ROOT}/{ADAPTERS}", rank, rank, host_cache_bytes(target), f"{memory.adapters / free:.9f}")
    return dict(zip(PARAMETERS, map(str, values), strict=True))
