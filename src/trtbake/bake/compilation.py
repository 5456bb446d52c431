"""A plan together with where its engine comes from: the cache, another image, or an executor."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trtbake.bake.bases import Bases, declared_digest
from trtbake.bake.bundle import bundle_for, bundle_key
from trtbake.bake.engine import engine_for
from trtbake.bake.engine_import import image_with_engine, import_engine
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

    @classmethod
    def on_this_machine(cls, plan: Plan, engine_from: Sequence[str] = ()) -> "Compilation":
        executor = local_executor(plan.target)
        return cls(compiled_by(plan, executor), executor, engine_from)

    @cached_property
    def source_image(self) -> ImageRecord | None:
        return image_with_engine(self.engine_from, self.plan) if self.engine_from else None

    @property
    def must_compile(self) -> bool:
        if self.source_image:
            return False
        with exclusively("engines", self.plan.engine_key):
            return not existing("engines", self.plan.engine_key)

    def engine(self) -> Path:
        if self.source_image:
            import_engine(self.source_image)
        return engine_for(self.plan, self.executor)

    def bundle_to_serve_there(self) -> Path:
        """The bundle for the very place where the executor compiles, which needs no other base."""
        key = bundle_key(self.plan, self.plan.base_identity)
        return bundle_for(self.plan, self.engine(), platform_of(self.executor), key)
