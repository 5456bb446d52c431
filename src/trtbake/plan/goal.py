"""Find the smallest way to serve so many requests of such a length at once."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from trtbake.errors import Change, ProblemsFound, Refused
from trtbake.plan import rules
from trtbake.plan.alternatives import FORMAT_KEYS, Alternative, attempt, other_cures, ways
from trtbake.plan.plan import Plan
from trtbake.toolchains.design import Target

# For a goal that names no context, unless the model has less or the entry states one.
USUAL_CONTEXT = 4096


@dataclass(frozen=True)
class Goal:
    # None leaves the batch to be chosen, and asks for room for one request.
    concurrency: int | None
    context: int

    @property
    def limits(self) -> Change:
        return {"max_seq_len": self.context} | ({"max_batch_size": self.concurrency} if self.concurrency else {})

    def __str__(self) -> str:
        count = self.concurrency or 1
        return f"{count:,} request{'s' * (count > 1)} of {self.context:,} tokens"


def goal_for(plan: Plan, concurrency: int | None, context: int | None) -> Goal:
    target = plan.target
    # On the CPU the chosen length is what the engine serves well. On a GPU it only reflects a lack of memory.
    most = plan.design.limits.max_seq_len if plan.design and not target.serving_gpus else target.shape.context
    return Goal(concurrency, context or target.settings.max_seq_len or min(USUAL_CONTEXT, most))


def hardware(plan: Plan) -> str:
    target, precision = plan.target, plan.accepted.precision
    count = f"{target.ranks} x " if target.serving_gpus else ""
    cache = f" and an {precision.kv_cache_dtype} cache" if precision.kv_cache_dtype else ""
    return f"{count}{target.gpu.name} with {precision.quantization or precision.dtype} weights{cache}"


def ways_to_meet(plans: Sequence[Plan], goal: Goal) -> list[Alternative]:
    """Fewest GPUs first, and then the highest precision. If there is none, the refusal names the nearest goal."""
    plans = sorted(plans, key=lambda plan: plan.target.gpu.memory_mib)
    targets, target, cures = [plan.target for plan in plans], plans[0].target, other_cures(plans[0])
    if faults := [problem for problem in rules.content_problems(target) if problem.severity == "error"]:
        raise ProblemsFound(map(target.recipe.own, faults))

    def overrules_defaults(way: Alternative) -> bool:
        return any(key in way.change and getattr(target.settings, key) for key in FORMAT_KEYS)

    if found := list(_meeting(targets, cures, goal)):
        return sorted(found, key=lambda way: (way.plan.target.ranks, overrules_defaults(way)))
    if nearest := _nearest(targets, cures, goal):
        way = next(_meeting(targets, cures, nearest))
        if goal.context > target.shape.context:
            reason = f"the model has a context of {target.shape.context:,} tokens, not {goal.context:,}"
        else:
            reason = f"no way to serve this model on {target.gpu.name} holds {goal}"
        options = f"--concurrency {nearest.concurrency} " * bool(nearest.concurrency) + f"--context {nearest.context}"
        raise Refused(reason, f"The nearest is {nearest}, on {hardware(way.plan)}: ask for `{options}`.")
    if errors := [problem for plan in plans for problem in plan.problems if problem.severity == "error"]:
        raise ProblemsFound(errors)
    raise Refused(f"no way to serve this model holds {goal}", "Ask for a longer context, such as `--context 4k`.")


def _meeting(targets: Sequence[Target], cures: Change, goal: Goal) -> Iterator[Alternative]:
    """The ways of the first target that meet the goal on all. With `overrides`, each may have other settings."""
    first, *others = targets
    for way in ways(first, {**cures, **goal.limits}):
        elsewhere = (attempt(other, {**way.change, **goal.limits}) for other in others)
        if _meets(way.plan, goal) and all(other and _meets(other.plan, goal) for other in elsewhere):
            yield way


def _meets(plan: Plan, goal: Goal) -> bool:
    # Such a warning says that the cache barely holds one request, or that a prompt can't be that long.
    is_doubtful = any(problem.field in ("max_seq_len", "max_num_tokens") for problem in plan.problems)
    return plan.accepted.full_requests >= (goal.concurrency or 1) and not is_doubtful


def _nearest(targets: Sequence[Target], cures: Change, goal: Goal) -> Goal | None:
    """As much of the context as one request can have, and then as many requests as fit."""

    def is_met(other: Goal) -> bool:
        return any(_meeting(targets, cures, other))

    single = replace(goal, concurrency=goal.concurrency and 1)
    longest = min(goal.context, targets[0].shape.context)
    if not (context := _largest(longest, lambda n: is_met(replace(single, context=n)))):
        return None
    return Goal(goal.concurrency and _largest(goal.concurrency, lambda n: is_met(Goal(n, context))), context)


def _largest(most: int, holds: Callable[[int], bool]) -> int:
    """From 1 to `most`, or 0 if none holds."""
    return most if holds(most) else bisect_left(range(1, most), True, key=lambda number: not holds(number))
