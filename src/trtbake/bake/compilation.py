"""A plan together with where its engine comes from: the cache, another image, or an executor."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trtbake.bake.bases import Bases, declared_digest
from trtbake.bake.bundle import bundle_for, bundle_key
from trtbake.bake.engine import engine_for
from trtbake.bake.engine_import import import_engine
from trtbake.bake.engine_search import image_with_engine, pushed_with_engine
from trtbake.cache import exclusively, existing
from trtbake.compiler.executor import Executor
from trtbake.compiler.local import LocalExecutor
from trtbake.compiler.workspace import platform_of
from trtbake.errors import TrtbakeError
from trtbake.files import fingerprint
from trtbake.image.record import ImageRecord
from trtbake.plan.plan import Plan
from trtbake.toolchains.design import Target
from trtbake.toolchains.interface import ALL_LIBRARIES


def local_executor(target: Target, bases: Bases | None = None) -> LocalExecutor:
    return LocalExecutor(_local_python(target), identity=declared_digest(bases))


def _local_python(target: Target) -> str:
    """A base's tools belong to the `python3` on the PATH. Otherwise any Python that the toolchain takes will do."""
    if target.toolchain.compiling_libraries != ALL_LIBRARIES:
        return "python3"
    programs = (sys.executable, "python3", "python3.12", "python3.11", "/usr/bin/python3")
    for python in filter(None, map(shutil.which, programs)):
        try:
            target.toolchain.check_platform(target.settings, platform_of(LocalExecutor(python)))
        except TrtbakeError:
            continue
        return python
    return sys.executable


def compiled_by(plan: Plan, executor: Executor) -> Plan:
    """The plan with the engine key that this executor gives it."""
    return replace(plan, base_identity=executor.identity or f"local:{fingerprint(platform_of(executor).identity)}")


@dataclass
class Compilation:
    # As `compiled_by` gives it.
    plan: Plan
    executor: Executor
    # Images that the engine may be taken from instead of being compiled.
    engine_from: Sequence[str] = ()
    # Whether the entry's pushed images are searched where none is named.
    reuse_pushed: bool = False

    @classmethod
    def on_this_machine(
        cls, plan: Plan, engine_from: Sequence[str] = (), *, reuse_pushed: bool = False
    ) -> "Compilation":
        executor = local_executor(plan.target)
        return cls(compiled_by(plan, executor), executor, engine_from, reuse_pushed)

    @cached_property
    def image_with_engine(self) -> ImageRecord | None:
        if self.engine_from:
            return image_with_engine(self.engine_from, self.plan)
        with or_compile(self):
            return pushed_with_engine(self.plan) if self.reuse_pushed else None

    @cached_property
    def source_image(self) -> ImageRecord | None:
        """The image that `engine` takes it from. A registry is searched only for one that the cache lacks."""
        return self.image_with_engine if self.engine_from or not self._is_cached() else None

    def _is_cached(self) -> bool:
        with exclusively("engines", self.plan.engine_key):
            return existing("engines", self.plan.engine_key) is not None

    @property
    def must_compile(self) -> bool:
        return not self.source_image and not self._is_cached()

    def engine(self) -> Path:
        if self.source_image:
            with or_compile(self):
                import_engine(self.source_image)
        return engine_for(self.plan, self.executor)

    def bundle_to_serve_there(self) -> Path:
        """The bundle for the very place where the executor compiles, which needs no other base."""
        key = bundle_key(self.plan, self.plan.base_identity)
        return bundle_for(self.plan, self.engine(), self.executor, platform_of(self.executor), key)


@contextmanager
def or_compile(compilation: Compilation) -> Iterator[None]:
    """A pushed engine that can't be had is not compiled again unasked, as that takes a GPU and may take hours."""
    try:
        yield
    except TrtbakeError as error:
        if not compilation.engine_from:
            error.fix += " `build --no-reuse` compiles the engine instead."
        raise
