"""What an engine can't serve adapters with."""

from collections.abc import Iterator

from trtbake.errors import Change, Problem
from trtbake.recipe.inputs import adapter_key
from trtbake.toolchains.design import Target
from trtbake.toolchains.nvidia.adapters import has_square_output
from trtbake.toolchains.nvidia.rules import MOST_GPUS, nearest, needs_version
from trtbake.toolchains.trtllm import lora, precision
from trtbake.toolchains.trtllm.rules.formats import other_quantizations
from trtbake.toolchains.trtllm.rules.parallelism import WEIGHT_ONLY_TILE

# The others have experts or fused matrices, or overflow in float16.
ARCHITECTURES = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
# The builder's layers for these assert that there is no adapter.
ALGORITHMS_WITHOUT_LORA = ("NVFP4", "FP8_PER_CHANNEL_PER_TOKEN")
ELSEWHERE: list[Change] = [{"backend": "pytorch"}, {"adapters": None}]
MERGE = "Serve it through PyTorch, or merge each adapter as the `source` of an entry of its own."


def release_reads_adapters(target: Target) -> Iterator[Problem]:
    yield from needs_version(target, (0, 20), "an engine that reads adapters at its start")


def architecture_takes_adapters(target: Target) -> Iterator[Problem]:
    if (architecture := target.shape.architecture) not in ARCHITECTURES:
        reason = f"an engine serves adapters for Llama, Mistral, Qwen2 and Qwen3 without experts, not {architecture}"
        yield Problem("adapters", reason, MERGE, candidates=ELSEWHERE)


def output_projection_is_square(target: Target) -> Iterator[Problem]:
    if has_square_output(target):
        return
    for name, adapter in target.adapters.items():
        if any(update.kind == "o_proj" for update in adapter.updates):
            reason = "it changes o_proj, which an engine takes to be square, and this model's is not"
            yield Problem(adapter_key(name), reason, MERGE, candidates=ELSEWHERE)


def engine_has_their_dtype(target: Target) -> Iterator[Problem]:
    if target.settings.dtype == "bfloat16":
        reason = f"an engine reads adapters only in {lora.DTYPE}, and must compute in their type"
        yield Problem("dtype", reason, "Remove `dtype`, or serve through PyTorch.", candidates=[{"dtype": None}])


def weights_take_adapters(target: Target) -> Iterator[Problem]:
    if not (method := precision.method(target)):
        return
    shape, ranks, name = target.shape, target.settings.tensor_parallel, precision.precision(target).quantization
    queries = shape.heads * shape.head_size
    widths = (shape.hidden, shape.intermediate, queries, queries + 2 * shape.kv_heads * shape.head_size)
    tile = ranks * max(WEIGHT_ONLY_TILE, method.group_size or 0)
    if method.algorithm in ALGORITHMS_WITHOUT_LORA:
        reason = f"an engine's {method.algorithm} layers take no adapters"
    elif method.algorithm.startswith(("W4", "W8A16")) and any(width % tile for width in widths):
        reason = f"{name} pads this model's matrices to multiples of {tile}, and adapters would no longer fit them"
    else:
        return
    if target.model.prequantized:
        yield Problem("adapters", reason, "Name the unquantized model as `source`.", candidates=ELSEWHERE)
    else:
        yield Problem("quantization", reason, "Choose another method.", candidates=other_quantizations(target))


def adapters_divide_over_ranks(target: Target) -> Iterator[Problem]:
    shape, ranks, stages = target.shape, target.settings.tensor_parallel, target.settings.pipeline_parallel
    if ranks > shape.kv_heads and lora.QKV[0] in lora.modules(target):
        reason = f"an adapter's {shape.kv_heads} KV head(s) are not copied to {ranks} GPUs, as the model's are"
        candidates = nearest("tensor_parallel", ranks, range(1, shape.kv_heads + 1))
        yield Problem("tensor_parallel", reason, "Choose a smaller size.", candidates=candidates)
    if shape.layers % stages:
        reason = f"{shape.layers} layers do not divide by {stages}, so the backend would give adapters to wrong layers"
        candidates = nearest("pipeline_parallel", stages, range(1, MOST_GPUS + 1))
        yield Problem("pipeline_parallel", reason, "Choose another size.", candidates=candidates)


RULES = (
    release_reads_adapters,
    architecture_takes_adapters,
    output_projection_is_square,
    engine_has_their_dtype,
    weights_take_adapters,
    adapters_divide_over_ranks,
)
