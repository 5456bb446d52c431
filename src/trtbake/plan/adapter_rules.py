"""Whether adapters fit their base, and those that are served fit what is built for."""

from collections.abc import Iterator

from trtbake.errors import Problem
from trtbake.recipe.inputs import adapter_key
from trtbake.toolchains.design import Target


def within_what_is_built_for(target: Target) -> Iterator[Problem]:
    for name, adapter in target.adapters.items():
        if adapter.rank > (limit := target.settings.max_adapter_rank):
            reason = f"its rank is {adapter.rank}, and the image is built for up to {limit}"
            fix = "Raise `max_adapter_rank`, which compiles again."
            yield Problem(adapter_key(name), reason, fix, candidates=[{"max_adapter_rank": adapter.rank}])


def problems(target: Target) -> Iterator[Problem]:
    """They run for every candidate change, before any toolchain sizes the target."""
    yield from within_what_is_built_for(target)
