"""The entries that a command is about, each with its pins."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from trtbake.errors import Refused
from trtbake.recipe import catalogue, lock
from trtbake.recipe.gpu_choice import offers
from trtbake.recipe.pinning import PinResolver


def resolvers(
    file: Path,
    names: Sequence[str] | None,
    gpu: str | None = None,
    *,
    thorough: bool = False,
    write: bool = False,
    locked: bool = False,
) -> list[PinResolver]:
    """With no names, `gpu` passes over the entries that are for other GPUs. Writing the lock is always thorough."""
    loaded = catalogue.load(file)
    pins = lock.read(loaded.lock_path)
    recipes = [recipe for recipe in loaded.select(names or ()) if names or offers(recipe, gpu)]
    if gpu and not recipes:
        raise Refused(f"no entry of {file} is for the GPU `{gpu}`", "Add it to an entry's `gpu`, or set `gpu: auto`.")
    writer = lock.Writer(loaded.lock_path) if write else None
    return [
        PinResolver(recipe, pins.get(recipe.name, lock.Pins()), locked, thorough or write, writer) for recipe in recipes
    ]


def batched(chosen: Sequence[PinResolver]) -> AbstractContextManager[None]:
    """Meanwhile the pins of these entries, which share their writer, are written many at a time."""
    return chosen[0].writer.batched() if chosen and chosen[0].writer else nullcontext()
