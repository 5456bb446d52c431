"""Whether the weights and at least one whole request fit on the GPU."""

from collections.abc import Iterator

from trtbake.errors import Change, Problem
from trtbake.recipe.gpus import GPUS
from trtbake.toolchains.design import EngineDesign, Limits, Target
from trtbake.toolchains.nvidia.sizing import GIB, SAFETY, Sizing

# With a sliding window the runtime works through a prompt in pieces of this many tokens.
WINDOW_CHUNK_TOKENS = 256


def _gib(size: int) -> str:
    return f"{size / GIB:.1f} GiB"


def _more_room(target: Target) -> list[Change]:
    """Ways to gain memory, those that cost the least quality and hardware first."""
    ranks, stages = target.settings.tensor_parallel, target.settings.pipeline_parallel
    larger = sorted((gpu for gpu in GPUS.values() if gpu.nvlink), key=lambda gpu: gpu.memory_mib)
    return [
        *({"quantization": name} for name in ("fp8", "int8")),
        *({"tensor_parallel": size} for size in (2, 4, 8) if size > ranks),
        *({"pipeline_parallel": size} for size in (2, 4, 8) if size > stages),
        *({"quantization": name} for name in ("nvfp4", "int4_awq", "int4")),
        *({"gpu": gpu.name} for gpu in larger if gpu.memory_mib > target.gpu.memory_mib),
    ]


def _memory_suffices(sizing: Sizing, design: EngineDesign) -> Iterator[Problem]:
    target = sizing.target
    use, limits, settings = design.memory, design.limits, target.settings
    if use.weights + use.overhead >= use.capacity:
        yield Problem(
            "gpu",
            f"the weights take {_gib(use.weights)} of each GPU and the runtime about {_gib(use.overhead)}, "
            f"but {target.gpu.name} has {_gib(use.capacity)}",
            "Quantize the model, or give it more memory.",
            candidates=_more_room(target),
        )
    elif use.kv_cache_tokens < limits.max_seq_len:
        shorter = sizing.longest_sequence(limits.max_batch_size)
        asked = ("max_batch_size", "max_num_tokens", "kv_cache_fraction")
        lower: list[Change] = [{key: None} for key in asked if key in settings.model_fields_set]
        if shorter < limits.max_seq_len:
            # Where activations took all the room, the batch is to blame before the length is.
            lower.insert(0 if use.kv_cache_tokens else len(lower), {"max_seq_len": shorter})
        adapters = f"adapters {_gib(use.adapters)}, " if use.adapters else ""
        if use.adapters:
            lower.append({"max_adapter_rank": max(adapter.rank for adapter in target.adapters.values())})
        yield Problem(
            "max_seq_len",
            f"the KV cache holds {use.kv_cache_tokens} tokens, and one request may need {limits.max_seq_len} "
            f"(weights {_gib(use.weights)}, {adapters}activations about {_gib(use.activations)}, "
            f"of {_gib(use.capacity)})",
            "Lower the limits, or make room.",
            candidates=[*lower, *_more_room(target)],
        )
    elif use.kv_cache_tokens * SAFETY < limits.max_seq_len:
        reason = f"the cache is estimated at {use.kv_cache_tokens} tokens, which is barely one request"
        yield Problem("max_seq_len", reason, "Lower it if the engine fails to load.", severity="warning")


def _step_holds_the_batch(limits: Limits, step_tokens: int, *, windowed: bool) -> Iterator[Problem]:
    if limits.max_num_tokens < limits.max_batch_size * step_tokens:
        reason = f"a step of {limits.max_num_tokens} tokens can't serve {limits.max_batch_size} requests"
        reason += f", as speculation makes each take {step_tokens}" if step_tokens > 1 else ""
    elif windowed and limits.max_num_tokens < min(WINDOW_CHUNK_TOKENS, limits.max_seq_len):
        reason = f"a model with a sliding window needs steps of {WINDOW_CHUNK_TOKENS} tokens or more"
    else:
        return
    yield Problem("max_num_tokens", reason, "Raise it.", candidates=[{"max_num_tokens": None}])


def _prompts_reach_the_limit(design: EngineDesign) -> Iterator[Problem]:
    if design.max_prompt_tokens < design.limits.max_seq_len - 1:
        yield Problem(
            "max_num_tokens",
            f"this engine can't chunk prompts, so they are limited to {design.max_prompt_tokens} tokens",
            "Raise `max_num_tokens` to `max_seq_len`, or remove `kv_cache_dtype`.",
            severity="warning",
        )


def problems(sizing: Sizing, design: EngineDesign, *, windowed: bool) -> Iterator[Problem]:
    """`windowed` says whether the cache is told of a sliding window."""
    yield from _memory_suffices(sizing, design)
    yield from _step_holds_the_batch(design.limits, sizing.step_tokens, windowed=windowed)
    yield from _prompts_reach_the_limit(design)
