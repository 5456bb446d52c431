"""What a TensorRT-LLM engine takes of each GPU, and the limits that fit in the rest.

docs/planning.md compares these formulas with real logs.
"""

from bisect import bisect_left
from math import ceil

from trtbake.toolchains.design import Limits, Memory, Target
from trtbake.toolchains.trtllm import precision
from trtbake.toolchains.trtllm.families import family_of

GIB = 1 << 30
# The CUDA context, the kernels that are loaded, and Triton's own pool; NCCL's buffers come on top.
OVERHEAD_BYTES = 5 * GIB // 4
NCCL_BYTES = GIB // 2
# For each request of the batch the decoder keeps copies of the logits, and buffers as long as the sequence.
BYTES_PER_LOGIT = 16
BYTES_PER_POSITION = 128
# A request's cache is allocated in blocks, of this many tokens at most.
BLOCK_TOKENS = 64

USUAL_NUM_TOKENS = 8192
# The builder warns above this, as activations grow with it.
MOST_NUM_TOKENS = 16384
LARGEST_CHOSEN_BATCH = 256
SHORTEST_CHOSEN_SEQUENCE = 1024
# A chosen batch is one that the cache can hold at this many tokens a request.
TYPICAL_REQUEST_TOKENS = 512
# A chosen length leaves this much of the estimated cache spare, for the estimate's error.
SAFETY = 0.9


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


def _activations(target: Target, limits: Limits) -> int:
    per_request = target.shape.vocabulary * BYTES_PER_LOGIT + limits.max_seq_len * BYTES_PER_POSITION
    return step_activations(target, limits) + limits.max_batch_size * per_request


def estimate(target: Target, limits: Limits) -> Memory:
    shape, settings = target.shape, target.settings
    weights, engine = _weights(target)
    activations = _activations(target, limits)
    overhead = OVERHEAD_BYTES + (NCCL_BYTES if target.ranks > 1 else 0)
    free = max(target.gpu.usable_bytes - weights - activations - overhead, 0)
    kv_cache = int(free * settings.kv_cache_fraction)
    value_bytes = 1 if precision.precision(target).kv_cache_dtype else 2
    per_layer = 2 * _kv_heads_per_rank(target) * shape.head_size * value_bytes
    tokens = kv_cache // (per_layer * _layers_per_stage(target))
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
    )


def _limits_for(target: Target, batch: int, length: int) -> Limits:
    # Without chunking a prompt must fit in one step.
    wanted = USUAL_NUM_TOKENS if precision.paged_context(target) else max(USUAL_NUM_TOKENS, length)
    tokens = target.settings.max_num_tokens or max(wanted, batch)
    # The builder applies the same two bounds.
    return Limits(batch, length, max(min(tokens, batch * length), BLOCK_TOKENS))


def longest_sequence(target: Target, batch: int) -> int:
    """The model's whole context if the cache holds it, and otherwise the most that it does hold."""
    most = target.shape.context
    if not precision.paged_context(target):
        most = min(most, target.settings.max_num_tokens or MOST_NUM_TOKENS)
    lengths = [*range(SHORTEST_CHOSEN_SEQUENCE, most, SHORTEST_CHOSEN_SEQUENCE), most]

    def too_long(length: int) -> bool:
        return SAFETY * estimate(target, _limits_for(target, batch, length)).kv_cache_tokens < length

    return lengths[max(bisect_left(lengths, True, key=too_long) - 1, 0)]


def choose_limits(target: Target) -> Limits:
    settings = target.settings
    batch = settings.max_batch_size or min(LARGEST_CHOSEN_BATCH, settings.max_num_tokens or LARGEST_CHOSEN_BATCH)
    while True:
        limits = _limits_for(target, batch, settings.max_seq_len or longest_sequence(target, batch))
        wanted = max(limits.max_seq_len, batch * min(TYPICAL_REQUEST_TOKENS, limits.max_seq_len))
        if settings.max_batch_size or batch == 1 or estimate(target, limits).kv_cache_tokens >= wanted:
            return limits
        batch //= 2
