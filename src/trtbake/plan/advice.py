"""Warn of a plan that works but serves badly. Each warning names a change that was planned, and cures it."""

from collections.abc import Iterator
from itertools import chain, groupby

from trtbake.errors import Problem, program
from trtbake.plan.alternatives import Alternative, attempt, ways
from trtbake.plan.fixes import with_change
from trtbake.plan.plan import Plan

# A cache is small if it can't hold this many requests of this many tokens, or as many as the entry's limits allow.
USUAL_REQUESTS = 32
USUAL_REQUEST_TOKENS = 1024
# A suggested way has this many times that, so that it is more than barely enough.
AMPLE = 2
# Keys that can shorten a `max_seq_len` that is left to be chosen.
SHORTENING_KEYS = ("kv_cache_fraction", "max_batch_size", "max_num_tokens")
# Any limit moves the chosen length a little. Below this share of it, the loss is worth a warning.
NOTABLY_SHORTER = 0.75


def warnings(plan: Plan) -> Iterator[Problem]:
    if plan.ok and plan.target.toolchain.serves_on_gpu:
        yield from chain(_small_cache(plan), _cost_of_obstacle(plan), _cost_of_limits(plan), _cost_of_list(plan))


def _usual_load(plan: Plan) -> tuple[int, int]:
    """Requests, and the tokens of each. A chosen batch is no measure, since it was lowered to fit the cache."""
    requests = min(plan.target.settings.max_batch_size or USUAL_REQUESTS, USUAL_REQUESTS)
    return requests, min(plan.accepted.limits.max_seq_len, USUAL_REQUEST_TOKENS)


def has_small_cache(plan: Plan, margin: int = 1) -> bool:
    requests, length = _usual_load(plan)
    return plan.target.toolchain.serves_on_gpu and plan.accepted.memory.kv_cache_tokens < margin * requests * length


def _small_cache(plan: Plan) -> Iterator[Problem]:
    if not has_small_cache(plan):
        return
    target, tokens, (_, length) = plan.target, plan.accepted.memory.kv_cache_tokens, _usual_load(plan)
    held = tokens // length

    def cures() -> Iterator[Alternative]:
        yield from (way for way in _roomier(plan) if not has_small_cache(way.plan, AMPLE))
        fewer = (attempt(target, {"max_batch_size": size}) for size in range(held, 0, -1))
        yield from (way for way in fewer if way and not has_small_cache(way.plan))

    warning = Problem(
        "gpu",
        f"the KV cache holds only {tokens:,} tokens in all, or {held} request{'s' * (held > 1)} of {length:,}; "
        "more will wait",
        f"Give it more room, as `{program()} plan --alternatives` shows, or say with `max_batch_size` that few "
        "requests are expected.",
        severity="warning",
    )
    yield with_change(warning, way.change) if (way := next(cures(), None)) else warning


def _roomier(plan: Plan) -> Iterator[Alternative]:
    """The cheapest first. As for a model that does not fit, more GPUs come before weights of 4 bits."""
    yield from filter(None, [attempt(plan.target, {"kv_cache_fraction": None})])
    wide, narrow = (None, "fp8", "int8", plan.accepted.precision.quantization), []
    for _, group in groupby(ways(plan.target, {}), key=lambda way: way.plan.target.ranks):
        for way in sorted(group, key=lambda way: len(way.change)):
            if way.plan.accepted.precision.quantization in wide:
                yield way
            else:
                narrow.append(way)
    yield from narrow


def _cost_of_obstacle(plan: Plan) -> Iterator[Problem]:
    target, obstacle = plan.target, plan.accepted.reuse_obstacle
    # What the model itself rules out, or a limit that the planner chose, is no choice of the user's.
    if not obstacle or obstacle.key == "source" or getattr(target.settings, obstacle.key) is None:
        return
    # A model may lack prefix caching for a second reason, so a choice costs only what is had without it.
    for way in filter(None, (attempt(target, change) for change in obstacle.candidates)):
        costs = {}
        if way.plan.prefix_caching:
            costs["prefix caching"] = "`prefix_caching: false`"
        if (length := way.plan.accepted.limits.max_seq_len) > plan.accepted.limits.max_seq_len:
            costs[_lost_context(plan, length)] = "a `max_seq_len`"
        if costs:
            reason = f"costs {' and '.join(costs)}: {obstacle.reason}"
            fix = f"Change it, or accept that with {' and '.join(costs.values())}."
            yield with_change(Problem(obstacle.key, reason, fix, "warning"), way.change)
            return


def _lost_context(plan: Plan, longest: int) -> str:
    return f"context ({plan.accepted.limits.max_seq_len:,} tokens instead of {longest:,})"


def _may_have_lost_context(plan: Plan) -> bool:
    target = plan.target
    return not target.settings.max_seq_len and plan.accepted.limits.max_seq_len < target.shape.context


def _is_notably_longer(other: Plan, plan: Plan) -> bool:
    return NOTABLY_SHORTER * other.accepted.limits.max_seq_len > plan.accepted.limits.max_seq_len


def _cost_of_limits(plan: Plan) -> Iterator[Problem]:
    for key in SHORTENING_KEYS if _may_have_lost_context(plan) else ():
        is_stated = key in plan.target.settings.model_fields_set
        if is_stated and (way := attempt(plan.target, {key: None})) and _is_notably_longer(way.plan, plan):
            reason = f"costs {_lost_context(plan, way.plan.accepted.limits.max_seq_len)}"
            yield with_change(Problem(key, reason, "Change it, or state `max_seq_len`.", "warning"), way.change)


def _cost_of_list(plan: Plan) -> Iterator[Problem]:
    target = plan.target
    if len(target.settings.gpu) == 1 or not _may_have_lost_context(plan):
        return
    if (alone := attempt(target, {"gpu": target.gpu.name})) and _is_notably_longer(alone.plan, plan):
        lost = _lost_context(plan, alone.plan.accepted.limits.max_seq_len)
        reason = f"costs {target.gpu.name} {lost}: the images of one list share their limits"
        yield Problem("gpu", reason, "Size it by itself under `overrides`, or state `max_seq_len`.", "warning")
