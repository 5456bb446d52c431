"""The releases whose PyTorch backend trtbake drives: those with TensorRT-LLM 1.2.1.

In each earlier version the sampler is chosen in another way.
"""

from collections.abc import Iterator

from trtbake.errors import Problem
from trtbake.recipe.schema import Settings
from trtbake.toolchains.nvidia.releases import RELEASES

OFFERED = [name for name in RELEASES if name >= "26.04"]
USUAL = "26.07"
EVIDENCE = (
    "trtbake has not been tested with this backend on a GPU; its arguments follow NVIDIA's source code from shortly "
    "before and after this release, and a build checks them first"
)


def release_of(settings: Settings) -> str:
    return settings.triton if "triton" in settings.model_fields_set else USUAL


def unknown_release(settings: Settings) -> Iterator[Problem]:
    if (name := release_of(settings)) not in OFFERED:
        reason = f"this entry is for the PyTorch backend, which takes {OFFERED[0]} to {OFFERED[-1]}, not {name}"
        yield Problem("triton", reason, "Choose one of those releases.", candidates=[{"triton": USUAL}])
