"""`add`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from trtbake.errors import Change, ProblemsFound, Refused

if TYPE_CHECKING:
    from trtbake.model.model import Model
    from trtbake.plan.plan import Plan


def _thinks(model: "Model") -> bool:
    from trtbake.model.contents import in_one_folder
    from trtbake.model.selection import matches
    from trtbake.model.tokens import TEMPLATE_SOURCES
    from trtbake_server.chat_templates import template_sources
    from trtbake_server.gateway.parsing.dialects import dialect_of

    names = [name for name in model.file_names(with_code=False) if matches(name, TEMPLATE_SOURCES)]
    with in_one_folder(model.paths(["config.json", *names]), model.tokenizer_config) as paths:
        templates = template_sources(paths["config.json"].parent)
    return any(dialect_of(str(template)).thinks for template in templates.values())


def _count(option: str, text: str | None) -> int | None:
    from trtbake.recipe import spellings

    return None if text is None else spellings.of_option(option, spellings.count, text)


def _refuse_deciding(plans: Sequence["Plan"], change: Change) -> None:
    if "gpu" in change or "trust_remote_code" in change:
        error = next(problem for plan in plans for problem in plan.problems if problem.severity == "error")
        raise Refused(error.reason, f"{error.fix} That is your decision, so add the entry by hand.")


def _change_that_fits(plans: Sequence["Plan"]) -> Change:
    from trtbake.plan.fixes import describe
    from trtbake.progress import say

    if not (errors := [problem for plan in plans for problem in plan.problems if problem.severity == "error"]):
        return {}
    if not (change := errors[0].change):
        raise ProblemsFound(errors)
    _refuse_deciding(plans, change)
    say(f"As it stands, {errors[0].reason}. So the entry has {describe(change)}.")
    return change


def _change_that_meets(plans: Sequence["Plan"], concurrency: int | None, context: int | None) -> Change:
    from trtbake.plan.fixes import describe
    from trtbake.plan.goal import goal_for, hardware, ways_to_meet
    from trtbake.progress import say

    goal = goal_for(plans[0], concurrency, context)
    smallest, *others = ways_to_meet(plans, goal)
    _refuse_deciding(plans, change := {**smallest.change, **goal.limits})
    say(
        f"The smallest that holds {goal} is {hardware(smallest.plan)}: its cache has "
        f"{smallest.plan.accepted.memory.kv_cache_tokens:,} tokens. So the entry has {describe(change)}."
    )
    if smallest.change.get("quantization"):
        size = smallest.plan.accepted.memory.engine_all_ranks
        method = smallest.plan.accepted.precision.quantization
        wider = (way.plan for way in others if way.plan.accepted.precision.quantization != method)
        if plan := next((plan for plan in wider if plan.accepted.memory.engine_all_ranks > size), None):
            say(f"Quantizing changes the answers, so check them. With more precision it takes {hardware(plan)}.")
    return change


def _as_seen_from(file: Path, source: str) -> str:
    if not Path(source).is_dir() or Path(source).is_absolute():
        return source
    relative = os.path.relpath(Path(source).resolve(), file.resolve().parent)
    return relative if relative.startswith(".") else f"./{relative}"


def add(
    context: Context,
    source: Annotated[str, Argument(help="A model or a LoRA adapter: a Hub id, a Hub URL or a folder.")],
    gpu: Annotated[str | None, Option(help="The target. Default: the one in `defaults`, or this host's.")] = None,
    base_model: Annotated[
        str | None, Option(help="What an adapter is merged into. Default: the model that it names.")
    ] = None,
    name: Annotated[str | None, Option(help="The entry's name. Default: the model's.")] = None,
    concurrency: Annotated[
        str | None, Option(metavar="N", help="Pick the smallest deployment that serves this many requests at once.")
    ] = None,
    tokens: Annotated[
        str | None,
        Option("--context", metavar="N", help="The tokens of each, prompt and answer together, such as 32k."),
    ] = None,
) -> None:
    """Append an entry that fits the GPU."""
    from trtbake.plan.planner import make_plans
    from trtbake.plan.resolve import plans_for
    from trtbake.progress import say
    from trtbake.recipe import edit, spellings
    from trtbake.recipe.pinning import PinResolver

    file: Path = context.obj
    goal = _count("--concurrency", concurrency), _count("--context", tokens)
    source, revision = spellings.split_hub_url(source)
    name = name or re.sub(r"[^a-z0-9]+", "-", Path(source).resolve().name.lower()).strip("-") or "model"
    settings: dict[str, object] = {"source": _as_seen_from(file, source), "revision": revision}
    if base_model:
        base, base_revision = spellings.split_hub_url(base_model)
        base = _as_seen_from(file, base)
        settings["base_model"] = {"source": base, "revision": base_revision} if base_revision else base
    settings["gpu"] = gpu and gpu.lower()
    settings = {key: value for key, value in settings.items() if value}

    _, loaded = edit.with_entry(file, edit.text_of(file), name, settings)
    plans = plans_for(PinResolver(loaded.recipes[name]), None)
    target = plans[0].target
    if target.settings.backend != loaded.recipes[name].settings.backend:
        say(f"No engine converter reads this model. So the entry has `backend: {target.settings.backend}`.")
        # Written out, so that `render` needs no lock to know the base.
        settings |= {"backend": target.settings.backend, "triton": target.release}
    change = _change_that_meets(plans, *goal) if any(goal) else _change_that_fits(plans)
    settings |= change
    if loaded.recipes[name].settings.reasoning is None and _thinks(target.model):
        say("The model thinks before it answers. So the entry has `reasoning: separate`.")
        settings["reasoning"] = "separate"
    edit.append(file, name, settings)
    written = (new for plan in plans for new in make_plans(plan.target.recipe.changed(change), target.model))
    for warning in dict.fromkeys(str(problem) for plan in written for problem in plan.problems):
        say(warning)
    print(name)
