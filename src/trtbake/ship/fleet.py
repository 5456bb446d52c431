"""Build many models, so that one that fails does not stop the others."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from trtbake.bake.names import NamedImage
from trtbake.errors import TrtbakeError
from trtbake.failures import announced
from trtbake.oci.refusals import Refusal
from trtbake.oci.repository import Repository
from trtbake.plan.plan import Plan
from trtbake.plan.resolve import accepted_plans
from trtbake.progress import say, table_lines, warn
from trtbake.recipe.pinning import PinResolver

T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    name: str
    gpu: str
    seconds: float
    result: str | TrtbakeError


def build_all(resolvers: Sequence[PinResolver], gpu: str | None, make: Callable[[Plan, PinResolver], str]) -> list[Row]:
    """One at a time, as they share the GPU. Downloads, libraries and engines are shared through the caches."""
    return [row for resolver in resolvers for row in _build_entry(resolver, gpu, make)]


def _build_entry(resolver: PinResolver, gpu: str | None, make: Callable[[Plan, PinResolver], str]) -> Iterator[Row]:
    name, started = resolver.recipe.name, time.monotonic()
    say(f"== {name}")
    if isinstance(plans := _attempt(partial(accepted_plans, resolver, gpu)), TrtbakeError):
        yield Row(name, ",".join(resolver.recipe.settings.gpu), time.monotonic() - started, plans)
        return
    for plan in plans:
        result = _attempt(partial(make, plan, resolver))
        yield Row(name, plan.target.gpu.name, time.monotonic() - started, result)
        started = time.monotonic()


def _attempt(action: Callable[[], T]) -> T | TrtbakeError:
    try:
        return action()
    except Exception as error:
        return announced(error)


def summarize(rows: Sequence[Row]) -> int:
    """Show the summary, and give the exit status: 2 only if every failure was a refusal."""
    table = [("MODEL", "GPU", "TIME", "RESULT")]
    for row in rows:
        result = row.result if isinstance(row.result, str) else f"failed: {row.result.reason.splitlines()[0]}"
        table.append((row.name, row.gpu, f"{row.seconds:.0f} s", result))
    say("\n".join(["", *table_lines(table)]))
    codes = [row.result.exit_code for row in rows if isinstance(row.result, TrtbakeError)]
    say(f"{len(rows) - len(codes)} built, {len(codes)} failed")
    return min(codes, default=0)


def is_pushed(repository: Repository, tag: str) -> bool:
    try:
        return repository.manifest(tag) is not None
    except Refusal as refusal:
        if not refusal.hides:
            raise
        if repository.withholds(tag, refusal):
            warn(f"{refusal.reason}; the tag is there, so it is not listed")
            return True
        # With a wrong login, every image would be built again.
        if not repository.accepts_login():
            raise
        warn(f"{refusal.reason}; some registries answer so for what they lack, so {repository.address(tag)} is listed")
        return False


def missing_image(image: NamedImage) -> dict[str, Any] | None:
    """What a CI job needs to know to build the image, if the registry lacks it."""
    target = image.plan.target
    if is_pushed(Repository(target.recipe.repository), image.tag):
        return None
    gpus = target.serving_gpus
    return {"name": target.recipe.name, "gpu": target.gpu.name, "gpus": gpus, "reference": image.reference}


def can_be_tagged(image: NamedImage) -> bool:
    """Whether the registry has the image, and lets this machine write its tags. Perhaps only a cluster can reach it."""
    name = image.plan.target.recipe.repository
    try:
        if not Repository(name).manifest(image.tag):
            return False
        Repository(name, write=True).check_writable()
    except TrtbakeError:
        return False
    return True
