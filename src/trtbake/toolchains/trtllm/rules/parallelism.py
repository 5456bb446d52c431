"""Whether the model's dimensions divide over the GPUs."""

from collections.abc import Iterator

from trtbake.errors import Change, Problem
from trtbake.toolchains.design import Target
from trtbake.toolchains.nvidia import rules
from trtbake.toolchains.nvidia.rules import MOST_GPUS, either, nearest, older_than
from trtbake.toolchains.trtllm import precision
from trtbake.toolchains.trtllm.families import family_of
from trtbake.toolchains.trtllm.rules.formats import other_quantizations

# The weight-only kernels' tile. The llama and qwen converters pad their dense layers to it.
WEIGHT_ONLY_TILE = 64


def _heads_divide(target: Target, ranks: int) -> bool:
    shape = target.shape
    # Fewer KV heads than ranks are copied, but not by gemma's converter and not with per-channel scales.
    copies = (family_of(shape) != "gemma" or shape.kv_heads == 1) and target.settings.quantization != "int8_sq"
    return shape.heads % ranks == 0 and (shape.kv_heads % ranks == 0 or (copies and ranks % shape.kv_heads == 0))


def _tensor_sizes(target: Target) -> list[int]:
    return [size for size in range(1, MOST_GPUS + 1) if _heads_divide(target, size)]


def _other_tensor_sizes(target: Target) -> list[Change]:
    return nearest("tensor_parallel", target.settings.tensor_parallel, _tensor_sizes(target))


def one_machine(target: Target) -> Iterator[Problem]:
    yield from rules.one_machine(target, _other_tensor_sizes(target))


def heads_divide_over_ranks(target: Target) -> Iterator[Problem]:
    shape, ranks = target.shape, target.settings.tensor_parallel
    if not _heads_divide(target, ranks):
        sizes = either(_tensor_sizes(target))
        reason = f"{shape.heads} heads and {shape.kv_heads} KV heads allow tensor parallel {sizes}, not {ranks}"
    elif not shape.experts and shape.intermediate % ranks:
        reason = f"the MLP's width of {shape.intermediate} does not divide by {ranks}"
    elif family_of(shape) == "gemma" and shape.vocabulary % ranks:
        reason = f"the vocabulary of {shape.vocabulary} does not divide by {ranks}"
    else:
        return
    yield Problem("tensor_parallel", reason, "Choose another size.", candidates=_other_tensor_sizes(target))


def layers_divide_over_stages(target: Target) -> Iterator[Problem]:
    shape, stages = target.shape, target.settings.pipeline_parallel
    by_converter = precision.tool(target) == "converter"
    if stages > 1 and family_of(shape) in ("gemma", "phi"):
        reason = f"the {family_of(shape)} family has no pipeline parallelism"
    elif stages > shape.layers:
        reason = f"{shape.layers} layers can't fill {stages} stages"
    elif shape.layers % stages and (older_than(target, (0, 21)) or not by_converter):
        culprit = "this release would drop the remainder" if by_converter else "quantize.py needs that"
        reason = f"{shape.layers} layers do not divide by {stages}, and {culprit}"
    else:
        return
    even = [size for size in range(1, MOST_GPUS + 1) if shape.layers % size == 0]
    candidates = nearest("pipeline_parallel", stages, even)
    yield Problem("pipeline_parallel", reason, "Choose another size.", candidates=candidates)


def experts_divide_over_ranks(target: Target) -> Iterator[Problem]:
    reason = rules.fault_of_expert_groups(target)
    if not reason and target.settings.expert_parallel > 1 and precision.tool(target) == "quantize.py":
        reason = "quantize.py, which this quantization needs, can't place experts"
    if reason:
        candidates = rules.other_expert_groups(target) + _other_tensor_sizes(target)
        yield Problem("expert_parallel", reason, "Choose another size.", candidates=candidates)


def slices_hold_whole_groups(target: Target) -> Iterator[Problem]:
    shape, ranks = target.shape, target.settings.tensor_parallel
    if not (method := precision.method(target)):
        return
    mlp_ranks = max(ranks // target.settings.expert_parallel, 1)
    widths = {
        "MLP width": (shape.intermediate, mlp_ranks),
        "attention width": (shape.heads * shape.head_size, ranks),
    }
    if method.group_size:
        group = method.group_size
        # ModelOpt asks this of every matrix, also of those whose input is not split.
        widths["hidden size"] = (shape.hidden, ranks if precision.tool(target) == "quantize.py" else 1)
    elif not method.calibrates and (shape.experts or family_of(shape) not in ("llama", "qwen")):
        group = WEIGHT_ONLY_TILE
        widths["hidden size"] = (shape.hidden, 1)
    else:
        return
    for what, (width, parts) in widths.items():
        if width % (parts * group):
            yield Problem(
                "quantization",
                f"the {what} of {width} over {parts} rank(s) is {width / parts:g}, not a multiple of {group}",
                "Choose another `tensor_parallel` or method.",
                candidates=[
                    *([{"tensor_parallel": 1, "pipeline_parallel": target.ranks}] if ranks > 1 else []),
                    *_other_tensor_sizes(target),
                    *other_quantizations(target),
                ],
            )
            return


RULES = (
    one_machine,
    heads_divide_over_ranks,
    layers_divide_over_stages,
    experts_divide_over_ranks,
    slices_hold_whole_groups,
)
