"""Make the bundle of a named image, for the base that will serve it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trtbake import progress
from trtbake.bake import buildkit
from trtbake.bake.bases import Bases, presumed_platform
from trtbake.bake.bundle import bundle_for
from trtbake.bake.compilation import Compilation, local_executor
from trtbake.bake.inputs import pinned_files, pinned_in, require_pinned_content
from trtbake.bake.names import NamedImage
from trtbake.bake.options import ExecutorName
from trtbake.cache import get_or_make
from trtbake.compiler.container import ContainerExecutor
from trtbake.compiler.executor import Executor
from trtbake.compiler.platform import Platform
from trtbake.compiler.workspace import platform_of
from trtbake.errors import Refused
from trtbake.files import make_world_readable
from trtbake.plan.plan import Plan
from trtbake_server.manifest import ROOT


@dataclass
class Build:
    """Each part is worked out when it is first needed, so an image that exists costs nothing."""

    image: NamedImage
    executor_name: ExecutorName
    engine_from: Sequence[str] = ()
    reuse_pushed: bool = True

    @property
    def plan(self) -> Plan:
        return self.image.plan

    @property
    def bases(self) -> Bases:
        return self.image.bases

    @cached_property
    def compilation(self) -> Compilation:
        can_take_in = self.executor_name != ExecutorName.BUILDKIT
        return Compilation(self.plan, self._executor(), self.engine_from, self.reuse_pushed and can_take_in)

    def _executor(self) -> Executor:
        if self.executor_name == ExecutorName.LOCAL:
            return local_executor(self.plan.target, self.bases)
        assert self.bases.docker, "only the local executor does without Docker"
        return ContainerExecutor(self.bases.docker, self.bases.compiling)

    @cached_property
    def serving_platform(self) -> Platform:
        target, bases, executor = self.plan.target, self.bases, self.compilation.executor
        compiling = platform_of(executor)
        if executor.identity == bases.serving.identity:
            return compiling
        if bases.docker:
            serving = platform_of(ContainerExecutor(bases.docker, bases.serving))
        else:
            serving = presumed_platform(bases.serving.name, bases.serving_image, compiling)
        for name in target.toolchain.binding_versions:
            if (built := compiling.versions.get(name)) != (found := serving.versions.get(name)):
                raise Refused(
                    f"{compiling.name} compiles with {name} {built}, but {serving.name} would serve with {found}",
                    "An engine loads only in the versions that built it. Use the same release for both.",
                )
        target.toolchain.check_platform(target.settings, serving)
        return serving

    def bundle(self) -> Path:
        if self.executor_name == ExecutorName.BUILDKIT:
            return get_or_make("bundles", self.image.bundle_key, self._bundle_from_buildkit)
        platform = self.serving_platform  # A base that can't serve the engine is refused before compiling.
        entry, executor = self.compilation.engine(), self.compilation.executor
        return bundle_for(self.plan, entry, executor, platform, self.image.bundle_key)

    def run_buildkit(self) -> None:
        """This executor makes the whole image at once."""
        bases = self.bases
        assert bases.docker
        if self.plan.target.settings.runtime_base_image:
            _ = self.serving_platform
        references = [bases.compiling.reference, bases.serving.reference]
        # BuildKit takes local files as it finds them, so the image gets its name once they prove to be unchanged.
        unchecked = f"{self.image.reference}-unchecked"
        pinned = pinned_files(self.plan, only_local=True)
        pinned |= pinned_in(self.plan.target.adapter_files.values(), only_local=True)
        require_pinned_content(pinned)
        buildkit.build(self.plan, bases.resolver, references, unchecked, bases.docker)
        try:
            require_pinned_content(pinned)
            bases.docker.query("tag", unchecked, self.image.reference)
        finally:
            bases.docker.query("rmi", unchecked)

    def _bundle_from_buildkit(self, folder: Path) -> None:
        docker, reference = self.bases.docker, self.image.reference
        assert docker
        if not docker.image_id(reference):
            self.run_buildkit()
        with progress.step(f"Copying the bundle out of {reference}"):
            docker.copy_out(reference, f"{ROOT}/.", folder)
        make_world_readable(folder)
