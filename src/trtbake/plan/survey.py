"""Plan many entries, so that one that fails does not hide the others."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from trtbake.errors import Problem, ProblemsFound, Refused, TrtbakeError
from trtbake.failures import explained
from trtbake.plan.layers import layer_problems
from trtbake.plan.plan import Plan
from trtbake.plan.resolve import plans_for
from trtbake.recipe.catalogue import Faulty
from trtbake.recipe.pinning import PinResolver

PARALLEL_LOOKUPS = 8


@dataclass(frozen=True)
class Unplanned:
    """An entry that failed before its model could be sized."""

    name: str
    problems: tuple[Problem, ...]
    exit_code: int = Refused.exit_code


Outcome = Plan | Unplanned


def plan_all(resolvers: Sequence[PinResolver | Faulty], gpu: str | None) -> list[Outcome]:
    def plan_one(resolver: PinResolver | Faulty) -> Sequence[Outcome]:
        if isinstance(resolver, Faulty):
            return [Unplanned(resolver.name, resolver.problems)]
        try:
            return [_with_layer_problems(plan) for plan in plans_for(resolver, gpu)]
        except ProblemsFound as error:
            return [Unplanned(resolver.recipe.name, error.problems)]
        except (TrtbakeError, OSError) as error:
            failure = explained(error)
            problem = resolver.recipe.own(Problem("", failure.reason, failure.fix))
            return [Unplanned(resolver.recipe.name, (problem,), failure.exit_code)]

    with ThreadPoolExecutor(PARALLEL_LOOKUPS) as pool:
        return [outcome for outcomes in pool.map(plan_one, resolvers) for outcome in outcomes]


def _with_layer_problems(plan: Plan) -> Plan:
    return replace(plan, problems=(*plan.problems, *map(plan.target.recipe.own, layer_problems(plan))))


def exit_code(outcome: Outcome) -> int:
    if isinstance(outcome, Unplanned):
        return outcome.exit_code
    return 0 if outcome.ok else Refused.exit_code
