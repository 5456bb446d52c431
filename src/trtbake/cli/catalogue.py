"""`init` and `list`."""

import json
from typing import Annotated

from typer import Context, Option

from trtbake.cli import options
from trtbake.errors import Refused, program
from trtbake.progress import print_table


def init(
    context: Context,
    github: Annotated[
        bool, Option("--github", help="Also write GitHub workflows that build its images. It may exist already.")
    ] = False,
) -> None:
    """Start a catalogue, with its JSON Schema for editors."""
    from trtbake.files import json_text, write_atomically
    from trtbake.progress import say
    from trtbake.recipe import edit, schema
    from trtbake.recipe.turns import editing

    file = context.obj
    with editing(file):
        if not file.exists():
            write_atomically(file.with_name(edit.SCHEMA_FILE), json_text(schema.json_schema()))
            # Last, so that `init` can be repeated after a failure.
            write_atomically(file, edit.STARTER)
            print(file)
        elif not github:
            raise Refused(f"{file} already exists", f"Extend it with `{program()} add`, or name another with -f.")
    if not github:
        say(f'Try it: {program()} run smollm2-cpu --prompt "What is the capital of Denmark?"')
        return
    from trtbake.ship.github.writing import write_workflows

    for path in write_workflows(file):
        print(path)
    say(f"The workflows need a `registry` in {file}, and the lock that `{program()} lock` writes. Commit them all.")


def list_models(context: Context, gpu: options.Gpu = None, as_json: options.Json = False) -> None:
    """Show the catalogue."""
    from trtbake.plan.resolve import presumed_recipe
    from trtbake.recipe.pinning import still_pins
    from trtbake.recipe.project import resolvers
    from trtbake.toolchains.choice import stated_release, toolchain_for

    rows, table = [], [("NAME", "SOURCE", "GPU", "TRITON", "QUANTIZATION", "COMMIT")]
    for resolver in resolvers(context.obj, None, gpu):
        recipe, pinned = presumed_recipe(resolver), resolver.pins.model
        settings = recipe.settings
        commit = pinned.commit if pinned and still_pins(pinned, recipe.source, settings.revision) else None
        release = toolchain_for(recipe).release(settings)
        stated = {**settings.model_dump(mode="json"), "triton": stated_release(recipe)}
        stated["overrides"] = recipe.stated_overrides()
        rows.append({"name": recipe.name, "commit": commit, "settings": stated})
        each = {name: recipe.for_gpu(name).settings for name in settings.gpu}
        ranks = {name: own.tensor_parallel * own.pipeline_parallel for name, own in each.items()}
        gpus = ", ".join(name + (f" x{count}" if count > 1 else "") for name, count in ranks.items())
        methods = [own.quantization or "-" for own in each.values()]
        quantization = ", ".join(methods) if len(set(methods)) > 1 else methods[0]
        table.append((recipe.name, recipe.source, gpus, release, quantization, (commit or "-")[:12]))
    if as_json:
        print(json.dumps({"models": rows}, indent=2))
    else:
        print_table(table)
