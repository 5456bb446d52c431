"""What TensorRT-LLM would reject, or silently get wrong. Each rule yields the problems that it finds."""

from collections.abc import Iterator

from trtbake.errors import Problem
from trtbake.toolchains.design import Target
from trtbake.toolchains.trtllm.families import SUPPORT
from trtbake.toolchains.trtllm.rules import adapters, escape_hatches, formats, parallelism, speculation, support


def problems(target: Target) -> Iterator[Problem]:
    if (architecture := target.shape.architecture) not in SUPPORT:
        reason = f"no engine converter reads {architecture}"
        yield Problem("backend", reason, "Serve it through PyTorch.", candidates=[{"backend": "pytorch"}])
        return
    features = (*(adapters.RULES if target.settings.adapters else ()), *speculation.RULES)
    for rule in (*support.RULES, *formats.RULES, *parallelism.RULES, *features, *escape_hatches.RULES):
        yield from rule(target)
