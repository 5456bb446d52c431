"""`render`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from trtbake.cli import options
from trtbake.errors import Refused, TrtbakeError, program


def render(
    context: Context,
    names: options.Names = None,
    check: Annotated[bool, Option("--check", help="Write nothing, and fail if a file is out of date.")] = False,
    build_context: Annotated[
        Path | None, Option("--context", metavar="DIR", help="Write a complete build context instead.")
    ] = None,
    gpu: options.Gpu = None,
) -> None:
    """Write each model's Dockerfile to images/NAME/."""
    from trtbake.files import writing_to
    from trtbake.image import render as rendering
    from trtbake.recipe import gpu_choice
    from trtbake.recipe.project import resolvers

    if check and build_context:
        raise Refused("--check is about images/, not about a context", "Use only one of --check and --context.")
    chosen = resolvers(context.obj, names, gpu)
    for resolver in chosen if gpu else ():
        # The whole list stays, as its images share their limits. The first GPU is the Dockerfile's default.
        recipe, (first,) = gpu_choice.settle(resolver.recipe, gpu)
        resolver.recipe = recipe.changed({"gpu": tuple(dict.fromkeys((first.name, *recipe.settings.gpu)))})
    files = {resolver.recipe.name: rendering.image_files(resolver) for resolver in chosen}
    if build_context:
        with writing_to(build_context):
            rendering.start_context(build_context)
            for resolver in chosen:
                print(rendering.add_to_context(build_context, resolver, files[resolver.recipe.name]))
        return

    images = context.obj.parent / "images"
    orphans = [] if names or gpu else list(rendering.orphans(images, list(files)))
    if check:
        if stale := [
            *(path for name in files for path in rendering.outdated(images / name, files[name])),
            *orphans,
        ]:
            raise TrtbakeError(f"out of date: {', '.join(map(str, stale))}", f"Run `{program()} render`.")
        return
    for name, texts in files.items():
        rendering.write(images / name, texts)
        print(images / name / "Dockerfile")
    for directory in orphans:
        with writing_to(directory):
            rendering.remove(directory)
