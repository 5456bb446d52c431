"""Complete the planned arguments of `LLM` with what is known only where it starts. Standard library only."""

from collections.abc import Mapping, Sequence
from typing import Any

# Not an argument: the ones that differ between GPUs, by compute capability as in "90".
BY_SM = "by_sm"
# In `speculative_config`: the name of its class, and the draft's folder, which is planned relative to the model's.
CLASS, DRAFT_PATH = "class", "speculative_model_dir"


def llm_arguments(
    planned: Mapping[str, Any], *, model: str, tokenizer: str, cache_fraction: float, capability: Sequence[int]
) -> dict[str, Any]:
    common = {name: value for name, value in planned.items() if name != BY_SM}
    cache = {**planned["kv_cache_config"], "free_gpu_memory_fraction": cache_fraction}
    for_gpu = planned.get(BY_SM, {}).get("".join(map(str, capability)), {})
    if DRAFT_PATH in (speculation := planned.get("speculative_config", {})):
        common["speculative_config"] = {**speculation, DRAFT_PATH: f"{model}/{speculation[DRAFT_PATH]}"}
    return {**common, **for_gpu, "kv_cache_config": cache, "model": model, "tokenizer": tokenizer}
