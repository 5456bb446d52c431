"""Other ways to serve an entry on the same kind of GPU: on more or fewer of them, and in other number formats."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trtbake.errors import Change
from trtbake.plan import rules
from trtbake.plan.drafts import draft_plans
from trtbake.plan.layers import layer_problems
from trtbake.plan.plan import Plan
from trtbake.toolchains.design import Target

GPU_COUNTS = (1, 2, 4, 8)
# By falling width. Of each width the first method that the GPU and the model have is taken.
WIDTHS = ((None,), ("fp8", "int8"), ("nvfp4", "int4_awq", "int4"))
FORMAT_KEYS = ("quantization", "kv_cache_dtype")
LAYOUT_KEYS = ("tensor_parallel", "pipeline_parallel", "expert_parallel")


@dataclass(frozen=True)
class Alternative:
    # Empty for the entry as it is.
    change: Change
    plan: Plan


def attempt(target: Target, change: Change) -> Alternative | None:
    """The target after the change, if that is accepted for every GPU of the entry."""
    change = {key: value for key, value in change.items() if getattr(target.settings, key) != value}
    plans = draft_plans(target.recipe.changed(change), target.model)
    if not all(plan.ok and not any(layer_problems(plan)) for plan in plans):
        return None
    return Alternative(change, next(plan for plan in plans if plan.target.gpu == target.gpu))


def alternatives(plan: Plan) -> list[Alternative]:
    """By their number of GPUs, and then by falling precision. The entry itself is among them, if it is accepted."""
    target = plan.target
    if any(problem.severity == "error" for problem in rules.content_problems(target)):
        return []
    found = list(ways(target, {})) or list(ways(target, other_cures(plan)))
    if (own := attempt(target, {})) and all(way.change for way in found):
        found.insert(0, own)
    return sorted(found, key=lambda way: way.plan.target.ranks)


def other_cures(plan: Plan) -> Change:
    """What a refused entry needs besides another layout, format or GPU, such as a newer release."""
    cure = next((problem.change for problem in plan.problems if problem.severity == "error"), None) or {}
    return {key: value for key, value in cure.items() if key not in (*FORMAT_KEYS, *LAYOUT_KEYS, "gpu")}


def ways(target: Target, common: Change) -> Iterator[Alternative]:
    """The accepted ones, smallest first, each with the `common` change."""
    widths = ((target.settings.quantization, None),) if target.model.prequantized else WIDTHS
    for count in GPU_COUNTS:
        for methods in widths:
            shapes = [{**layout, "quantization": method} for method in methods for layout in _layouts(target, count)]
            plain = _first(attempt(target, {**common, **shape, "kv_cache_dtype": None}) for shape in shapes)
            if plain:
                yield plain
            if not (plain and plain.plan.accepted.precision.kv_cache_dtype):
                smaller = (attempt(target, {**common, **shape, "kv_cache_dtype": "fp8"}) for shape in shapes)
                if halved := _first(way for way in smaller if way and _cache_type_is_harmless(way.plan)):
                    yield halved


def _first(attempts: Iterable[Alternative | None]) -> Alternative | None:
    return next(filter(None, attempts), None)


def _layouts(target: Target, count: int) -> Iterator[Change]:
    """The entry's own, then the most tensor parallelism. Pipeline stages stand in where the heads don't divide."""
    if target.ranks == count:
        yield {}
    for ranks in (size for size in reversed(GPU_COUNTS) if size <= count):
        for groups in (size for size in GPU_COUNTS if size <= (ranks if target.shape.experts else 1)):
            yield dict(zip(LAYOUT_KEYS, (ranks, count // ranks, groups), strict=True))


def _cache_type_is_harmless(plan: Plan) -> bool:
    obstacle = plan.accepted.reuse_obstacle
    blamed = [obstacle and obstacle.key, *(problem.field for problem in plan.problems)]
    return "kv_cache_dtype" not in blamed
