"""What a TensorRT-LLM engine takes of each GPU.

docs/planning.md compares these formulas with real logs.
"""

from math import ceil

from trtbake.toolchains.design import Limits, Memory, Target
from trtbake.toolchains.nvidia.sizing import BLOCK_TOKENS, GIB, NCCL_BYTES, Sizing, decoder_bytes
from trtbake.toolchains.trtllm import lookahead, lora, precision
from trtbake.toolchains.trtllm.families import family_of

# The CUDA context, the kernels that are loaded, and Triton's own pool; NCCL's buffers come on top.
OVERHEAD_BYTES = 5 * GIB // 4


def _layers_per_stage(target: Target) -> int:
    return ceil(target.shape.layers / target.settings.pipeline_parallel)


def _kv_heads_per_rank(target: Target) -> int:
    """With more ranks than KV heads, each rank holds a copy of one."""
    return ceil(target.shape.kv_heads / target.settings.tensor_parallel)


def _weights(target: Target) -> tuple[int, int]:
    """Bytes on the fullest GPU, and on all of them."""
    shape, ranks = target.shape, target.settings.tensor_parallel
    method = precision.method(target)
    matrices = (shape.query_output_weights + shape.mlp_weights) / ranks
    matrices += _kv_heads_per_rank(target) * shape.weights_per_kv_head
    layer = matrices * (method.bytes_per_weight if method else 2) + 2 * shape.small_parameters_per_layer
    # Neither is quantized, and logs show a tied head stored beside its embedding.
    head = 2 * (shape.embedding_weights / ranks + shape.final_parameters)
    split = family_of(shape) == "gemma" or precision.tool(target) == "quantize.py"
    split = split or "--use_parallel_embedding" in target.settings.extra_args.convert
    embedding = 2 * shape.embedding_weights / (ranks if split else 1)
    ends = embedding + head if target.settings.pipeline_parallel == 1 else max(embedding, head)
    return int(_layers_per_stage(target) * layer + ends), int(ranks * (shape.layers * layer + embedding + head))


def step_activations(target: Target, limits: Limits) -> int:
    """What the logs call execution context memory."""
    shape = target.shape
    width = shape.intermediate * max(shape.active_experts, 1) + shape.shared_intermediate
    return limits.max_num_tokens * 2 * 3 * (width // target.settings.tensor_parallel + shape.hidden)


def estimate(target: Target, limits: Limits) -> Memory:
    shape, settings = target.shape, target.settings
    weights, engine = _weights(target)
    drafted, adapters = lookahead.draft_length(target), lora.gpu_cache_bytes(target)
    activations = step_activations(target, limits) + decoder_bytes(target, limits, 1 + drafted)
    overhead = OVERHEAD_BYTES + (NCCL_BYTES if target.ranks > 1 else 0)
    free = max(target.gpu.usable_bytes - weights - activations - overhead - adapters, 0)
    kv_cache = int(free * settings.kv_cache_fraction)
    value_bytes = 1 if precision.precision(target).kv_cache_dtype else 2
    per_layer = 2 * _kv_heads_per_rank(target) * shape.head_size * value_bytes
    # A request also has room in the cache for its guesses.
    tokens = max(kv_cache // (per_layer * _layers_per_stage(target)) - limits.max_batch_size * drafted, 0)
    listed = sum(target.model.snapshot.files[name].size or 0 for name in target.model.weight_files)
    source = listed or (engine if target.model.prequantized else 2 * shape.parameters)
    return Memory(
        capacity=target.gpu.usable_bytes,
        weights=weights,
        activations=activations,
        overhead=overhead,
        kv_cache=kv_cache,
        kv_cache_tokens=tokens - tokens % BLOCK_TOKENS,
        kv_bytes_per_token_all_ranks=per_layer * shape.layers * settings.tensor_parallel,
        engine_all_ranks=engine,
        # Converting may hold the whole source; each builder holds its weights and their serialized copy.
        build_host_memory=max(source, 2 * engine),
        build_disk=source + 2 * engine,
        adapters=adapters,
        adapters_host=target.ranks * lora.host_cache_bytes(target),
    )


def sizing(target: Target) -> Sizing:
    shape, drafted = target.shape, lookahead.draft_length(target)
    context = min(shape.context, shape.sliding_window) if drafted and shape.sliding_window else shape.context
    return Sizing(target, estimate, precision.paged_context(target), context, 1 + drafted)
