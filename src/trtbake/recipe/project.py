"""The entries that a command is about, each with its pins."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from trtbake.errors import Refused
from trtbake.recipe import catalogue, lock
from trtbake.recipe.catalogue import Catalogue, Faulty, Recipe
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
    writer = lock.Writer(loaded.lock_path) if write else None
    return [
        PinResolver(entry, pins.get(entry.name, lock.Pins()), locked, thorough or write, writer)
        for entry in _chosen(loaded, names, gpu)
        if isinstance(entry, Recipe)
    ]


def resolvers_past_faults(file: Path, names: Sequence[str] | None, gpu: str | None) -> list[PinResolver | Faulty]:
    """For a command that only reads: an entry whose own keys are wrong keeps its place, with its problems."""
    loaded = catalogue.load(file, past_faults=True)
    pins = lock.read(loaded.lock_path)
    return [
        entry if isinstance(entry, Faulty) else PinResolver(entry, pins.get(entry.name, lock.Pins()))
        for entry in _chosen(loaded, names, gpu)
    ]


def _chosen(loaded: Catalogue, names: Sequence[str] | None, gpu: str | None) -> list[Recipe | Faulty]:
    # A faulty entry may be for any GPU.
    chosen = [entry for entry in loaded.named(names or ()) if names or isinstance(entry, Faulty) or offers(entry, gpu)]
    if gpu and not chosen:
        reason = f"no entry of {loaded.path} is for the GPU `{gpu}`"
        raise Refused(reason, "Add it to an entry's `gpu`, or set `gpu: auto`.")
    return chosen


def batched(chosen: Sequence[PinResolver]) -> AbstractContextManager[None]:
    """Meanwhile the pins of these entries, which share their writer, are written many at a time."""
    return chosen[0].writer.batched() if chosen and chosen[0].writer else nullcontext()
