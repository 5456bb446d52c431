"""Settle which GPUs a command is about: the recipe's, this host's, or the one that `--gpu` names."""

from dataclasses import replace

from trtbake.errors import Problem, ProblemsFound, Refused
from trtbake.recipe import gpus, spellings
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.gpus import Gpu
from trtbake_server.driver import Device, NoDriver, visible_devices


def listed_gpus(recipe: Recipe) -> list[Gpu]:
    names = recipe.sized_for or recipe.settings.gpu
    return [gpu for name in names if (gpu := gpus.find(name, recipe.described_gpus))]


def is_auto(recipe: Recipe) -> bool:
    return recipe.settings.gpu == (gpus.AUTO,)


def host_devices() -> list[Device]:
    try:
        return visible_devices()
    except NoDriver:
        return []


def host_gpu(recipe: Recipe) -> Gpu:
    try:
        return gpus.identify(visible_devices()[0], recipe.described_gpus)
    except (NoDriver, IndexError) as error:
        problem = Problem(
            "gpu",
            f"`auto` means this host's GPU, and none was found ({error})",
            "Name the target, as in `--gpu h100` or `gpu: h100`. `cpu` needs no GPU. To build or run on a machine "
            "that has one, add --ssh USER@HOST.",
        )
        raise ProblemsFound([recipe.own(problem)]) from None


def is_undecided(recipe: Recipe) -> bool:
    """Whether the entry is for this host's GPU, and this host has none."""
    return is_auto(recipe) and not host_devices()


def named_gpu(recipe: Recipe, option: str) -> Gpu:
    name = spellings.of_option("--gpu", spellings.gpu_name, option)
    if name == gpus.AUTO:
        return host_gpu(recipe)
    if gpu := gpus.find(name, recipe.described_gpus):
        return gpu
    raise Refused(*gpus.unknown(name, [*recipe.described_gpus, *gpus.known_names()]))


def offers(recipe: Recipe, option: str | None) -> bool:
    return not option or is_auto(recipe) or named_gpu(recipe, option).name in recipe.settings.gpu


def settle(recipe: Recipe, option: str | None) -> tuple[Recipe, list[Gpu]]:
    """The recipe with `auto` replaced, and those of its GPUs that were asked for."""
    if is_auto(recipe):
        gpu = named_gpu(recipe, option or gpus.AUTO)
        known = replace(recipe, described_gpus={**recipe.described_gpus, gpu.name: gpu})
        return known.changed({"gpu": gpu.name}), [gpu]
    if not option:
        return recipe, listed_gpus(recipe)
    if (gpu := named_gpu(recipe, option)).name not in recipe.settings.gpu:
        reason = f"--gpu names {gpu.name}, but this entry is for {', '.join(recipe.settings.gpu)}"
        raise ProblemsFound([recipe.own(Problem("gpu", reason, "Add it to `gpu`, or set `gpu: auto`."))])
    return recipe, [gpu]
