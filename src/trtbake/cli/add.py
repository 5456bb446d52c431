"""`add`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from trtbake.errors import ProblemsFound, Refused

if TYPE_CHECKING:
    from trtbake.model.model import Model


def _thinks(model: "Model") -> bool:
    from trtbake_server.chat_templates import template_sources
    from trtbake_server.gateway.parsing.dialects import dialect_of

    names = [name for name in model.snapshot.files if name.startswith(("config.json", "chat_template."))]
    templates = template_sources(model.paths(names)["config.json"].parent)
    return any(dialect_of(str(template)).thinks for template in templates.values())


def add(
    context: Context,
    source: Annotated[str, Argument(help="A Hub id, a Hub URL or a folder.")],
    gpu: Annotated[str | None, Option(help="The target. Default: the one in `defaults`, or this host's.")] = None,
    name: Annotated[str | None, Option(help="The entry's name. Default: the model's.")] = None,
) -> None:
    """Append an entry that fits the GPU."""
    from trtbake.plan.fixes import describe
    from trtbake.plan.resolve import plans_for
    from trtbake.progress import say
    from trtbake.recipe import edit, spellings
    from trtbake.recipe.pinning import PinResolver

    file: Path = context.obj
    source, revision = spellings.split_hub_url(source)
    name = name or re.sub(r"[^a-z0-9]+", "-", Path(source).resolve().name.lower()).strip("-") or "model"
    if Path(source).is_dir() and not Path(source).is_absolute():
        relative = os.path.relpath(Path(source).resolve(), file.resolve().parent)
        source = relative if relative.startswith(".") else f"./{relative}"
    settings: dict[str, object] = {"source": source, "revision": revision, "gpu": gpu and gpu.lower()}
    settings = {key: value for key, value in settings.items() if value}

    _, loaded = edit.with_entry(file, edit.text_of(file), name, settings)
    plans = plans_for(PinResolver(loaded.recipes[name]), None)
    target = plans[0].target
    if target.settings.backend != loaded.recipes[name].settings.backend:
        say(f"No engine converter reads this model. So the entry has `backend: {target.settings.backend}`.")
        # Written out, so that `render` needs no lock to know the base.
        settings |= {"backend": target.settings.backend, "triton": target.release}
    if errors := [problem for plan in plans for problem in plan.problems if problem.severity == "error"]:
        if not (change := errors[0].change):
            raise ProblemsFound(errors)
        if "gpu" in change or "trust_remote_code" in change:
            raise Refused(errors[0].reason, f"{errors[0].fix} That is your decision, so add the entry by hand.")
        say(f"As it stands, {errors[0].reason}. So the entry has {describe(change)}.")
        settings |= change
    if loaded.recipes[name].settings.reasoning is None and _thinks(target.model):
        say("The model thinks before it answers. So the entry has `reasoning: separate`.")
        settings["reasoning"] = "separate"
    edit.append(file, name, settings)
    print(name)
