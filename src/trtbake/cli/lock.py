"""`lock`."""

from typing import Annotated

from typer import Context, Exit, Option

from trtbake.cli import options


def lock(
    context: Context,
    names: options.Names = None,
    update: Annotated[bool, Option("--update", help="Resolve again what is already pinned.")] = False,
    gpu: options.Gpu = None,
) -> None:
    """Pin base digests, model commits and file hashes."""
    from trtbake.plan import locking
    from trtbake.progress import say
    from trtbake.recipe.project import batched, resolvers

    exit_codes = [0]
    chosen = resolvers(context.obj, names, gpu, write=True)
    # First, so that an entry which is added and locked meanwhile keeps its pins.
    if not names and not gpu:
        locking.drop_others(context.obj.with_suffix(".lock"), [resolver.recipe.name for resolver in chosen])
    with batched(chosen):
        for resolver in chosen:
            failures = locking.lock_entry(resolver, update=update)
            print(f"{resolver.recipe.name}: {'not fully locked' if failures else 'locked'}")
            for failure in failures:
                say(failure)
                exit_codes.append(failure.exit_code)
    raise Exit(max(exit_codes))
