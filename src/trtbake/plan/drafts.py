"""Apply the rules and size a recipe, with no search for fixes. Every candidate change is tried this way."""

from collections.abc import Sequence
from dataclasses import astuple

from trtbake.model.model import Model
from trtbake.plan import rules
from trtbake.plan.plan import Plan
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.gpu_choice import listed_gpus
from trtbake.toolchains.choice import toolchain_for, with_backend
from trtbake.toolchains.design import Limits, Target


def draft_plans(recipe: Recipe, model: Model) -> list[Plan]:
    toolchain = toolchain_for(recipe := with_backend(recipe, model))
    targets = [Target(recipe, gpu, model, toolchain) for gpu in listed_gpus(recipe)]
    plans = [
        Plan(target, tuple(found for rule in (*toolchain.rules, *rules.RULES) for found in rule(target)), None)
        for target in targets
    ]
    if not (sound := [plan.target for plan in plans if plan.ok]):
        return plans
    limits = _shared([toolchain.choose_limits(target) for target in sound])
    for index, plan in enumerate(plans):
        if plan.ok:
            design = toolchain.design(plan.target, limits)
            problems = (
                *plan.problems,
                *toolchain.check_design(plan.target, design),
                *rules.prefix_caching_is_possible(plan.target, design),
            )
            base = recipe.settings.base_image or toolchain.base_image(recipe.settings)
            plans[index] = Plan(plan.target, problems, design, base)
    return plans


def _shared(choices: Sequence[Limits]) -> Limits:
    """All images of one list get the same limits, so that a client can't tell which one it reached."""
    return Limits(*(min(values) for values in zip(*map(astuple, choices), strict=True)))
