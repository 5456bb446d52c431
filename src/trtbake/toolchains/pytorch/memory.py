"""What a checkpoint takes of each GPU, and what its build needs. docs/planning.md says which figures were measured."""

from collections.abc import Iterable, Sequence
from math import ceil

from trtbake.model.layers import Layer
from trtbake.toolchains.design import Limits, Memory, Target
from trtbake.toolchains.nvidia.adapters import GPU_SLOTS
from trtbake.toolchains.nvidia.rules import HEAD_SIZES_WITHOUT_PAGED_CONTEXT
from trtbake.toolchains.nvidia.sizing import BLOCK_TOKENS, GIB, NCCL_BYTES, Sizing, decoder_bytes
from trtbake.toolchains.pytorch import adapters, formats, speculation
from trtbake.toolchains.pytorch.families import SUPPORT, context_of

# The CUDA contexts of a worker and of Triton, the kernels that are loaded, workspaces and CUDA graphs.
OVERHEAD_BYTES = 3 * GIB
# Each process that has imported PyTorch and TensorRT-LLM. They map the weights' files, and don't hold them.
PROCESS_BYTES = 2 * GIB
# The size at which transformers starts a new file. ModelOpt's export holds one at a time in host memory.
EXPORTED_FILE_BYTES = 5 * 10**9
# Beside the unquantized model: the CUDA context, one row's activations, and one matrix while it is converted.
QUANTIZING_GPU_BYTES = 3 * GIB // 2


def _stages(target: Target) -> list[Sequence[Layer]]:
    """The first ones take a layer more where they don't divide."""
    stack, count = target.shape.stack, target.settings.pipeline_parallel
    each, extra = divmod(len(stack), count)
    starts = [stage * each + min(stage, extra) for stage in range(count + 1)]
    return [stack[starts[stage] : starts[stage + 1]] for stage in range(count)]


def _share_of_kv_heads(target: Target, ranks: int) -> float:
    """With more ranks than KV heads, each rank holds a copy of one. All of them hold the whole of a latent cache."""
    shape = target.shape
    return 1 if shape.latent_attention else ceil(shape.kv_heads / ranks) / shape.kv_heads


def _by_formula(target: Target, layers: Iterable[Layer], ranks: int) -> float:
    """The bytes of these layers and of all that is outside the layers, on one of `ranks` GPUs."""
    shape, weights = target.shape, formats.format_of(target)
    expert_bytes = weights.bytes_per_weight if weights else 2
    matrix_bytes = 2 if weights and weights.only_experts else expert_bytes
    share = _share_of_kv_heads(target, ranks)
    inside = sum(
        matrix_bytes * (layer.split_weights / ranks + layer.kv_weights * share + layer.whole_weights)
        + expert_bytes * layer.expert_weights / ranks
        + 2 * layer.small
        for layer in layers
    )
    return inside + 2 * (shape.other_parameters / ranks + shape.vision_parameters)


def _weights_per_gpu(target: Target) -> int:
    fullest = max(_by_formula(target, stage, target.settings.tensor_parallel) for stage in _stages(target))
    stored = target.model.stored_bytes
    if not stored or formats.made_format(target) or target.shape.dtype == "float32":
        return int(fullest)
    # Only the headers tell which matrices a quantizer has left in 16 bits.
    return int(fullest * stored.served / _by_formula(target, target.shape.stack, 1))


def _guessing_weights(target: Target) -> int:
    """What speculation loads beside the model."""
    ranks = target.settings.tensor_parallel
    if target.draft and target.draft.is_head:
        return 2 * target.draft.head_parameters // ranks
    if draft := speculation.draft_target(target):
        return _weights_per_gpu(draft)
    if speculation.method_of(target) != "mtp":
        return 0
    # A single layer is used again for each guess, and several are copied until each guess has one.
    layers = speculation.predicting_layers(target)
    loaded = 1 if layers == 1 else speculation.tokens(target)
    if stored := target.model.stored_bytes:
        return (stored.total - stored.served) * loaded // (layers * ranks)
    return int(loaded * (_by_formula(target, target.shape.stack[-1:], ranks) - _by_formula(target, (), ranks)))


def _guessing_cache_bytes(target: Target) -> float:
    """For each token. The built-in methods get a layer of the model's cache for each guess."""
    method = speculation.method_of(target)
    if method and speculation.METHODS[method].is_built_in:
        return speculation.tokens(target) * target.shape.stack[-1].cache_elements * _element_bytes(target)
    draft = speculation.draft_target(target)
    return sum(layer.cache_elements for layer in draft.shape.stack) * _element_bytes(draft) if draft else 0


def draft_files(target: Target) -> list[int]:
    return source_files(draft) if (draft := speculation.draft_target(target)) else []


def source_files(target: Target) -> list[int]:
    """The size of each file of weights, where the headers or the Hub tell them, and else of one for all."""
    model = target.model
    if model.weights:
        return [sum(tensor.bits for tensor in tensors.values()) // 8 for tensors in model.weights.files.values()]
    if all(listed := [model.snapshot.files[name].size or 0 for name in model.weight_files]) and listed:
        return listed
    if model.prequantized:
        return [int(_by_formula(target, target.shape.stack, 1))]
    return [(4 if target.shape.dtype == "float32" else 2) * target.shape.parameters]


def checkpoint_files(target: Target) -> list[int]:
    if not formats.made_format(target):
        return [*source_files(target), *draft_files(target)]
    full, rest = divmod(int(_by_formula(target, target.shape.stack, 1)), EXPORTED_FILE_BYTES)
    return [*[EXPORTED_FILE_BYTES] * full, rest, *draft_files(target)]


def attention_windows(target: Target, limits: Limits) -> list[int] | None:
    """Each layer's window, for the cache.

    It gives each size of window an equal share of its memory. So it holds longer sequences only where fewer than half
    of the layers see the whole context, and a model that does not depend on it is better off without.
    """
    longest = limits.max_seq_len
    windows = [min(layer.window or longest, longest) for layer in target.shape.stack]
    unlimited = windows.count(longest) / len(windows)
    is_needless = unlimited == 1 or (unlimited >= 1 / 2 and SUPPORT[target.shape.architecture].applies_windows)
    return None if is_needless else windows


def _element_bytes(target: Target) -> float:
    value_bytes = 1 if formats.precision(target).kv_cache_dtype else 2
    return value_bytes * _share_of_kv_heads(target, target.settings.tensor_parallel)


def _cache_tokens(target: Target, limits: Limits, cache_bytes: int) -> tuple[int, float]:
    """The tokens of whole sequences that fit, and the bytes that each of them takes from one GPU."""
    element_bytes, guessing_bytes = _element_bytes(target), _guessing_cache_bytes(target)

    def per_token(*, windowed: bool | None) -> float:
        def counts(layer: Layer) -> bool:
            return windowed is None or bool(layer.window) == windowed

        elements = (sum(layer.cache_elements for layer in filter(counts, stage)) for stage in _stages(target))
        return max(*elements, 1) * element_bytes + guessing_bytes

    if len(windows := {*(attention_windows(target, limits) or ())}) < 2:
        return int(cache_bytes / (cost := per_token(windowed=None))), cost
    cost, in_windows = 2 * per_token(windowed=False), int(cache_bytes / (2 * per_token(windowed=True)))
    # While a prompt is read, a layer holds a step's tokens besides its window.
    is_enough = in_windows >= min(windows) + limits.max_num_tokens
    return int(cache_bytes / cost) if is_enough else in_windows, cost


def _activations(target: Target, limits: Limits) -> int:
    """With the recurrent state, which is set aside for a full batch."""
    shape, ranks = target.shape, target.settings.tensor_parallel
    width = max(layer.mlp_width for layer in shape.stack)
    step = limits.max_num_tokens * 2 * 3 * (width // ranks + shape.hidden)
    state_bytes = 4 if shape.state_dtype == "float32" else 2
    states = (sum(state_bytes * one.state_elements + 2 * one.conv_elements for one in s) for s in _stages(target))
    logits = decoder_bytes(target, limits, 1 + speculation.tokens(target))
    return step + logits + limits.max_batch_size * max(states) // ranks


def estimate(target: Target, limits: Limits) -> Memory:
    weights, activations = _weights_per_gpu(target) + _guessing_weights(target), _activations(target, limits)
    adapter_cache = GPU_SLOTS * adapters.slot_bytes(target) if target.settings.adapters else 0
    overhead = OVERHEAD_BYTES + (NCCL_BYTES if target.ranks > 1 else 0)
    free = max(target.gpu.usable_bytes - weights - activations - overhead - adapter_cache, 0)
    kv_cache = int(free * target.settings.kv_cache_fraction)
    tokens, token_bytes = _cache_tokens(target, limits, kv_cache)
    # A request's cache runs past its end by the guesses of this step, of the next, and of the layers that guess.
    tokens = max(tokens - 3 * speculation.tokens(target), 0)
    files, quantizes = checkpoint_files(target), formats.made_format(target) is not None
    warming_up = PROCESS_BYTES * (1 + target.ranks) + adapter_cache * target.ranks if target.settings.warm_up else 0
    return Memory(
        capacity=target.gpu.usable_bytes,
        weights=weights,
        activations=activations,
        overhead=overhead,
        kv_cache=kv_cache,
        kv_cache_tokens=tokens - tokens % BLOCK_TOKENS,
        kv_bytes_per_token_all_ranks=int(token_bytes * target.ranks),
        engine_all_ranks=sum(files),
        build_host_memory=max(PROCESS_BYTES + quantizes * max(files), warming_up),
        build_disk=sum(source_files(target)) + sum(draft_files(target)) + sum(files),
        quantizing_gpu_memory=2 * target.shape.parameters + QUANTIZING_GPU_BYTES if quantizes else None,
        adapters=adapter_cache,
        adapters_host=adapters.host_bytes(target) if target.settings.adapters else 0,
    )


def sizing(target: Target) -> Sizing:
    chunks_prompts = target.shape.head_size not in HEAD_SIZES_WITHOUT_PAGED_CONTEXT
    context = context_of(target.shape)
    if target.draft and not target.draft.is_head:
        context = min(context, context_of(target.draft.shape))
    return Sizing(target, estimate, chunks_prompts, context, 1 + speculation.tokens(target))
