"""Whether the model's dimensions divide over the GPUs."""

from collections.abc import Iterable, Iterator

from trtbake.errors import Change, Problem
from trtbake.toolchains.design import Target
from trtbake.toolchains.trtllm import precision
from trtbake.toolchains.trtllm.families import family_of
from trtbake.toolchains.trtllm.rules.formats import other_quantizations
from trtbake.toolchains.trtllm.rules.support import older_than

MOST_GPUS = 8
# The weight-only kernels' tile. The llama and qwen converters pad their dense layers to it.
WEIGHT_ONLY_TILE = 64


def nearest(key: str, asked: int, allowed: Iterable[int]) -> list[Change]:
    return [{key: size} for size in sorted(allowed, key=lambda size: (abs(size - asked), size)) if size != asked]


def _alternatives(sizes: list[int]) -> str:
    return f"{', '.join(map(str, sizes[:-1]))} or {sizes[-1]}" if len(sizes) > 1 else str(sizes[0])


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
    if target.ranks > MOST_GPUS:
        stages = max(MOST_GPUS // target.settings.tensor_parallel, 1)
        yield Problem(
            "tensor_parallel",
            f"{target.ranks} GPUs are asked for, and an image runs on one machine with at most {MOST_GPUS}",
            "Lower `tensor_parallel` or `pipeline_parallel`.",
            candidates=[{"pipeline_parallel": stages}, *_other_tensor_sizes(target)],
        )


def heads_divide_over_ranks(target: Target) -> Iterator[Problem]:
    shape, ranks = target.shape, target.settings.tensor_parallel
    if not _heads_divide(target, ranks):
        sizes = _alternatives(_tensor_sizes(target))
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
    shape, ranks, groups = target.shape, target.settings.tensor_parallel, target.settings.expert_parallel
    if groups > 1 and not shape.experts:
        reason = f"{shape.architecture} has no experts"
    elif ranks % groups:
        reason = f"expert groups are made of the {ranks} tensor parallel GPUs, which do not divide by {groups}"
    elif shape.experts % groups:
        reason = f"{shape.experts} experts do not divide by {groups}"
    elif groups > 1 and precision.tool(target) == "quantize.py":
        reason = "quantize.py, which this quantization needs, can't place experts"
    elif shape.experts and shape.intermediate % (ranks // groups):
        reason = f"an expert's width of {shape.intermediate} does not divide by {ranks // groups}"
    else:
        return
    divisors = [size for size in range(1, min(ranks, MOST_GPUS) + 1) if ranks % size == 0]
    candidates = nearest("expert_parallel", groups, divisors) + _other_tensor_sizes(target)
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
