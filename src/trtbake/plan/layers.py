"""The layers that a plan will give, before anything is compiled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

from trtbake.errors import Problem, Refused
from trtbake.files import size_text
from trtbake.oci.limits import MOST_LAYERS, Limit, layer_limit
from trtbake.oci.reference import Reference
from trtbake.plan.drafts import draft_plans
from trtbake.plan.parts import (
    OWN_LAYER_BYTES,
    PARTS,
    layers_for_each_file,
    piece_sizes,
    room_for,
    room_in,
    runs,
    whole_file_layers,
)
from trtbake.plan.plan import Plan
from trtbake.recipe.catalogue import Recipe
from trtbake.toolchains.design import Shards

# For tar's headers, and for an engine that turns out larger than it was estimated.
LIMIT_MARGIN = 1.05


@dataclass(frozen=True)
class Estimate:
    limit: Limit
    # The layers of large engine files, for all ranks.
    engine_layers: list[int]
    join_bytes: int
    base_layers: int
    adapter_layers: int = 0

    @property
    def added_layers(self) -> int:
        return len(self.engine_layers) + len(PARTS) + self.adapter_layers


def limit_of(recipe: Recipe) -> Limit:
    host = Reference.parse(recipe.repository).host if recipe.registry else None
    return layer_limit(host, recipe.settings.max_layer_size)


def estimate(plan: Plan, base_layers: int | None = None) -> Estimate:
    """Until the base's manifest is read, it is taken to have as many layers as the toolchain expects."""
    return replace(_estimate_of_engine(plan, base_layers), adapter_layers=len(plan.target.adapters))


def _estimate_of_engine(plan: Plan, base_layers: int | None) -> Estimate:
    assert plan.design
    limit, ranks, total = limit_of(plan.target.recipe), plan.target.ranks, plan.design.memory.engine_all_ranks
    base_layers = plan.design.base_layers if base_layers is None else base_layers
    if shards := plan.design.shards:
        return _estimate_of_shards(shards, limit, base_layers)
    if total // ranks <= min(OWN_LAYER_BYTES, room_in(limit.size)):
        return Estimate(limit, [], 0, base_layers)
    sizes = piece_sizes(total // ranks, limit.size, layers_for_each_file(ranks, base_layers))
    return Estimate(limit, sizes * ranks, total if len(sizes) > 1 else 0, base_layers)


def _estimate_of_shards(shards: Shards, limit: Limit, base_layers: int) -> Estimate:
    room = room_in(limit.size)
    sizes = [size for file in shards.sizes for size in piece_sizes(file, limit.size, most_pieces=1)]
    large, small = ([size for size in sizes if (size > OWN_LAYER_BYTES) == wanted] for wanted in (True, False))
    layers = [sum(large[run.start : run.stop]) for run in whole_file_layers(large, limit.size, base_layers)]
    # The last of these is the layer that every image has for its engine's small files.
    layers += [sum(small[run.start : run.stop]) for run in runs(small, room)][:-1]
    return Estimate(limit, layers, shards.largest_tensor if shards.largest_tensor > room else 0, base_layers)


def too_deep(plan: Plan, base_layers: int | None = None) -> Problem | None:
    """The problem of an image that has more layers than Docker runs, with a limit that would cure it."""
    expected, ranks = estimate(plan, base_layers), plan.target.ranks
    if expected.base_layers + expected.added_layers <= MOST_LAYERS:
        return None
    reason = (
        f"with layers of at most {size_text(expected.limit.size)} ({expected.limit.origin}) the image adds "
        f"{expected.added_layers} layers, its base has {'about ' * (base_layers is None)}{expected.base_layers}, "
        f"and Docker runs {MOST_LAYERS} in all"
    )
    left = MOST_LAYERS - expected.base_layers - len(PARTS)
    if left < ranks:
        return Problem("base_image", reason, "Name a base with fewer layers.")
    # The engine's layers are cut without regard to the adapters, so that adding one leaves them as they are.
    if expected.adapter_layers and (spare := left - len(expected.engine_layers)) > 0:
        fix = f"Each adapter is a layer. Keep up to {spare}, and serve the others from a second entry."
        return Problem("adapters", reason, fix)
    pieces = max(left - expected.adapter_layers, ranks) // ranks
    size = sum(expected.engine_layers) / ranks / pieces
    if plan.design and plan.design.shards:
        size = room_for(expected.engine_layers, max(left - expected.adapter_layers, 1))
    enough = ceil(size * LIMIT_MARGIN / 1e6) + 1
    fix = f"Set `max_layer_size` to {enough}MB or more, with a registry that takes such layers, or quantize the model."
    return Problem("max_layer_size", reason, fix)


def layer_problems(plan: Plan) -> Iterator[Problem]:
    recipe = plan.target.recipe
    if not plan.design or not (recipe.registry or recipe.settings.max_layer_size is not None):
        return
    try:
        yield from filter(None, [too_deep(plan)])
    except Refused as error:
        yield Problem("max_layer_size", error.reason, error.fix)


def way_around_splitting(plan: Plan) -> str | None:
    target = plan.target
    if target.settings.quantization:
        return None
    (changed,) = draft_plans(target.recipe.changed({"quantization": "fp8", "gpu": target.gpu.name}), target.model)
    if not changed.ok or (smaller := estimate(changed)).join_bytes:
        return None
    largest = size_text(max(smaller.engine_layers, default=0))
    return f"`quantization: fp8` gives layers of about {largest}, which need no splitting"
