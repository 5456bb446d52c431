"""The one place that decides which toolchain builds a recipe. From here it is carried on the target."""

from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.gpus import CPU
from trtbake.toolchains.cpu.toolchain import CpuToolchain
from trtbake.toolchains.interface import Toolchain
from trtbake.toolchains.trtllm.toolchain import TrtllmToolchain

_CPU, _TRTLLM = CpuToolchain(), TrtllmToolchain()


def toolchain_for(recipe: Recipe) -> Toolchain:
    return _CPU if CPU.name in recipe.settings.gpu else _TRTLLM
