"""What the PyTorch backend would reject, or silently get wrong. Each rule yields the problems that it finds."""

from collections.abc import Iterator

from trtbake.errors import Problem
from trtbake.toolchains.design import EngineDesign, Target
from trtbake.toolchains.pytorch.families import SUPPORT
from trtbake.toolchains.pytorch.rules import adapters, formats, parallelism, speculation, support


def problems(target: Target) -> Iterator[Problem]:
    if (architecture := target.shape.architecture) not in SUPPORT:
        reason = f"the PyTorch backend has no {architecture}"
        yield Problem("backend", reason, "Serve it as an engine.", candidates=[{"backend": "tensorrt"}])
        return
    for rule in (*support.RULES, *formats.RULES, *parallelism.RULES, adapters.problems, speculation.problems):
        yield from rule(target)


def of_design(target: Target, design: EngineDesign) -> Iterator[Problem]:
    yield from speculation.within_the_window(target, design.limits)
    yield from adapters.loaded_copies_fit(target, design.memory)
