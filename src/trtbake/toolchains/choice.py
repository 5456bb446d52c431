"""The one place that decides which toolchain builds a recipe. From here it is carried on the target."""

from trtbake.model.model import Model
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.gpus import CPU
from trtbake.toolchains.cpu.toolchain import CpuToolchain
from trtbake.toolchains.interface import Toolchain
from trtbake.toolchains.pytorch.toolchain import PytorchToolchain
from trtbake.toolchains.trtllm.toolchain import TrtllmToolchain

_CPU, _TRTLLM, _PYTORCH = CpuToolchain(), TrtllmToolchain(), PytorchToolchain()


def toolchain_for(recipe: Recipe) -> Toolchain:
    """`backend: auto` means an engine, unless `with_backend` or the lock has replaced it."""
    if CPU.name in recipe.settings.gpu:
        return _CPU
    return _PYTORCH if recipe.settings.backend == _PYTORCH.backend else _TRTLLM


def stated_release(recipe: Recipe) -> str:
    """The value of `triton` that keeps the entry as it is. The CPU toolchain reads none."""
    toolchain = toolchain_for(recipe)
    return recipe.settings.triton if toolchain is _CPU else toolchain.release(recipe.settings)


def automatic_backend(recipe: Recipe, model: Model) -> str | None:
    """What replaces `backend: auto`, for a model that no converter reads. Only the model decides, never a setting."""
    if recipe.settings.backend != "auto" or toolchain_for(recipe) is _CPU or _TRTLLM.reads(model):
        return None
    # Where neither reads it, the one that knows its architecture says best why not.
    return _PYTORCH.backend if _PYTORCH.reads(model) or not _TRTLLM.knows(model) else None


def with_backend(recipe: Recipe, model: Model) -> Recipe:
    return recipe.changed({"backend": backend}) if (backend := automatic_backend(recipe, model)) else recipe
