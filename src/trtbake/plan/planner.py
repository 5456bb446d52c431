"""Plan a recipe for each of its GPUs."""

from dataclasses import replace

from trtbake.errors import Change, Problem
from trtbake.model.model import Model
from trtbake.plan import advice, fixes, rules
from trtbake.plan.drafts import draft_plans
from trtbake.plan.plan import Plan
from trtbake.recipe.catalogue import Recipe


def make_plans(recipe: Recipe, model: Model) -> list[Plan]:
    """One plan for each GPU of the recipe, which must not be `auto` any more."""

    def errors_after(change: Change) -> list[Problem]:
        plans = draft_plans(recipe.changed(change), model)
        return [problem for plan in plans for problem in plan.problems if problem.severity == "error"]

    def finished(plan: Plan) -> Plan:
        problems = [fixes.with_working_fix(problem, errors_after) for problem in plan.problems]
        problems += advice.warnings(plan)
        if plan.target.gpu.name in recipe.overrides:
            problems = [fixes.placed_in_overrides(problem, plan.target.gpu.name) for problem in problems]
        return replace(plan, problems=tuple(map(recipe.own, [*rules.content_problems(plan.target), *problems])))

    return [finished(plan) for plan in draft_plans(recipe, model)]
