"""Whether the model's dimensions divide over the GPUs."""

from collections.abc import Iterator

from trtbake.errors import Change, Problem
from trtbake.toolchains.design import Target
from trtbake.toolchains.nvidia import rules
from trtbake.toolchains.nvidia.rules import MOST_GPUS, either, nearest
from trtbake.toolchains.pytorch import formats
from trtbake.toolchains.pytorch.families import SUPPORT
from trtbake.toolchains.pytorch.rules.formats import other_quantizations

ALL_SIZES = range(1, MOST_GPUS + 1)


def tensor_sizes(target: Target) -> list[int]:
    shape = target.shape

    def divides(ranks: int) -> bool:
        # Fewer KV heads than ranks are copied.
        shares_kv_heads = shape.latent_attention or shape.kv_heads % ranks == 0 or ranks % shape.kv_heads == 0
        counts = (shape.heads, shape.recurrent_groups, shape.dense_intermediate, shape.shared_intermediate)
        return shares_kv_heads and all(count % ranks == 0 for count in counts)

    return list(filter(divides, SUPPORT[shape.architecture].tensor_sizes or ALL_SIZES))


def _other_tensor_sizes(target: Target) -> list[Change]:
    return nearest("tensor_parallel", target.settings.tensor_parallel, tensor_sizes(target))


def one_machine(target: Target) -> Iterator[Problem]:
    yield from rules.one_machine(target, _other_tensor_sizes(target))


def layers_divide_over_ranks(target: Target) -> Iterator[Problem]:
    shape, ranks = target.shape, target.settings.tensor_parallel
    if ranks not in (sizes := tensor_sizes(target)) and ranks <= MOST_GPUS:
        reason = f"the heads and widths of this {shape.architecture} allow tensor parallel {either(sizes)}, not {ranks}"
        yield Problem("tensor_parallel", reason, "Choose another size.", candidates=_other_tensor_sizes(target))


def layers_fill_the_stages(target: Target) -> Iterator[Problem]:
    shape, stages = target.shape, target.settings.pipeline_parallel
    if stages > 1 and not SUPPORT[shape.architecture].has_pipeline_parallelism:
        reason = f"{shape.architecture} has no pipeline parallelism"
    elif stages > shape.layers:
        reason = f"{shape.layers} layers can't fill {stages} stages"
    else:
        return
    candidates: list[Change] = [{"pipeline_parallel": None, "tensor_parallel": size} for size in (target.ranks, None)]
    yield Problem("pipeline_parallel", reason, "Use `tensor_parallel` instead.", candidates=candidates)


def experts_divide_over_ranks(target: Target) -> Iterator[Problem]:
    if reason := rules.fault_of_expert_groups(target):
        candidates = rules.other_expert_groups(target) + _other_tensor_sizes(target)
        yield Problem("expert_parallel", reason, "Choose another size.", candidates=candidates)


def slices_hold_whole_groups(target: Target) -> Iterator[Problem]:
    shape, ranks = target.shape, target.settings.tensor_parallel
    if not (weights := formats.format_of(target)) or ranks not in tensor_sizes(target):
        return
    # A model with latent attention chooses a split for its other matrices by itself.
    widths = {"expert": (shape.intermediate, max(ranks // target.settings.expert_parallel, 1))} if shape.experts else {}
    if not shape.latent_attention:
        widths["attention"] = (shape.heads * shape.head_size, ranks)
        widths["MLP"] = (shape.shared_intermediate if shape.experts else shape.intermediate, ranks)
    if formats.made_format(target):
        widths["hidden"] = (shape.hidden, 1)
    for what, (width, parts) in widths.items():
        # A matrix that is not split keeps the scales that it was published with.
        if width % (parts * weights.group_size) and (parts > 1 or formats.made_format(target)):
            yield Problem(
                "tensor_parallel" if target.model.prequantized else "quantization",
                f"the {what} width of {width} over {parts} rank(s) is {width / parts:g}, and {weights.description} "
                f"needs a multiple of {weights.group_size}",
                "Split the model in another way." if parts > 1 else "Choose another method.",
                candidates=[
                    *(rules.other_expert_groups(target) if shape.experts else []),
                    *_other_tensor_sizes(target),
                    *other_quantizations(target),
                ],
            )
            return


RULES = (
    one_machine,
    layers_divide_over_ranks,
    layers_fill_the_stages,
    experts_divide_over_ranks,
    slices_hold_whole_groups,
)
