"""Plan a recipe from what its lock, its folder or the Hub says about the model."""

from contextlib import suppress
from dataclasses import replace

from trtbake.errors import ProblemsFound
from trtbake.model.model import described_in
from trtbake.model.snapshot import BadModel
from trtbake.plan.notes import note_entry
from trtbake.plan.opening import model_of
from trtbake.plan.plan import Plan
from trtbake.plan.planner import make_plans
from trtbake.progress import say
from trtbake.recipe import gpu_choice
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.inputs import BASE_MODEL, SOURCE
from trtbake.recipe.pinning import PinResolver, blame
from trtbake.toolchains.choice import toolchain_for, with_backend


def presumed_recipe(resolver: PinResolver) -> Recipe:
    """With what `backend: auto` comes to, as far as the model's folder or the lock tells. The Hub is not asked."""
    recipe, pins = resolver.recipe, resolver.pins
    if recipe.settings.backend != "auto":
        return recipe
    # An adapter's folder describes no model, so its base's is next.
    for named in map(recipe.inputs.get, (SOURCE, BASE_MODEL) if recipe.folder else ()):
        with suppress(BadModel, OSError):
            if named and named.folder:
                return with_backend(recipe, described_in(named.folder))
    is_pinned = pins.backend and pins.model and pins.model.source == recipe.source
    return recipe.changed({"backend": pins.backend}) if is_pinned else recipe


def plans_for(resolver: PinResolver, gpu_option: str | None) -> list[Plan]:
    """The plans for the GPUs that were asked for. Only a thorough resolver reads whole weights."""
    recipe, wanted = gpu_choice.settle(resolver.recipe, gpu_option)
    try:
        model = model_of(resolver)
    except BadModel as error:
        raise blame(recipe, "source", error) from None
    plans: dict[str, Plan] = {}
    for gpu in wanted:
        if gpu.name not in plans:
            plans |= {plan.target.gpu.name: plan for plan in make_plans(recipe.for_gpu(gpu.name), model)}
    return [_with_pins(plans[gpu.name], resolver) for gpu in wanted]


def _with_pins(plan: Plan, resolver: PinResolver) -> Plan:
    if not plan.design or not plan.ok:
        return plan
    plan = replace(plan, base_identity=resolver.known_digest(plan.base_identity) or plan.base_identity)
    if not (asked := plan.accepted.calibration) or not (resolver.thorough or resolver.has_calibration(asked)):
        return plan
    try:
        return replace(plan, calibration_data=resolver.calibration(asked))
    except BadModel as error:
        raise blame(resolver.recipe, "calibration", error) from None


def accepted_plans(resolver: PinResolver, gpu_option: str | None) -> list[Plan]:
    """Pinned plans that can be built. A refusal comes before any file is hashed or the lock is touched."""
    note_entry(resolver.recipe)
    drafts = plans_for(resolver.peek(), gpu_option)
    problems = list({str(problem): problem for plan in drafts for problem in plan.problems}.values())
    if not all(plan.ok for plan in drafts):
        raise ProblemsFound(problems)
    for problem in problems:
        say(problem)
    return plans_for(resolver, gpu_option)


def base_images(recipe: Recipe) -> list[str]:
    """The image that compiles, and then the one that serves if that is another."""
    settings = recipe.settings
    try:
        compiles = toolchain_for(recipe).base_image(settings)
    except ProblemsFound as error:
        raise ProblemsFound(map(recipe.own, error.problems)) from None
    return [settings.base_image or compiles, *filter(None, [settings.runtime_base_image])]
