"""From a NAME or an IMAGE to the subject that `run`, `verify` or `bench` starts."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from trtbake.bake.assembly import local_image, packer_for
from trtbake.bake.build import Build
from trtbake.bake.compilation import Compilation
from trtbake.bake.host import require_serving_gpus
from trtbake.bake.names import is_name, name_image
from trtbake.bake.options import ExecutorName
from trtbake.cache import scratch_folder
from trtbake.compiler.workspace import platform_of
from trtbake.deploy.workload import Workload
from trtbake.diagnostics.journal import journal
from trtbake.image.description import JOIN_LABEL
from trtbake.image.lookup import find_if_built, find_image
from trtbake.image.pack.daemon import load_stored
from trtbake.image.pack.packer import Packer
from trtbake.image.record import ImageRecord
from trtbake.oci.docker import Docker, NoDocker
from trtbake.oci.folder import Folder
from trtbake.oci.reference import pinned
from trtbake.plan.notes import note_plan
from trtbake.plan.plan import Plan
from trtbake.plan.resolve import accepted_plans
from trtbake.progress import say
from trtbake.recipe.gpu_choice import host_devices
from trtbake.recipe.pinning import PinResolver
from trtbake.recipe.project import resolvers
from trtbake.serve.launchers import Container, Processes, Subject
from trtbake_server import manifest
from trtbake_server.settings import Settings


@dataclass(frozen=True)
class SubjectFinder:
    """The command's options that decide what a NAME means."""

    file: Path
    gpu: str | None = None
    executor: ExecutorName = ExecutorName.DOCKER
    locked: bool = False

    def plan(self, name: str) -> tuple[Plan, PinResolver]:
        """Of a list of GPUs, the one that this host has. Failing that the first, whose build then says why not."""
        (resolver,) = resolvers(self.file, [name], write=True, locked=self.locked)
        plans = accepted_plans(resolver, self.gpu)
        present = host_devices() if len(plans) > 1 else []
        plan = next((plan for plan in plans if any(map(plan.target.gpu.is_like, present))), plans[0])
        note_plan(plan)
        return plan, resolver

    @contextmanager
    def find(self, name_or_image: str, *, ask_registry: bool = True, only_to_verify: bool = False) -> Iterator[Subject]:
        """An entry that has no image is built. To verify it, its files are enough, and no image is assembled."""
        if not is_name(self.file, name_or_image):
            with subject_of_image(find_image(name_or_image), Docker.connect()) as subject:
                yield subject
            return
        plan, resolver = self.plan(name_or_image)
        if not (docker := self._docker(only_to_verify=only_to_verify)):
            compilation = Compilation.on_this_machine(plan)
            if only_to_verify:
                require_gpus_to_verify(compilation)
            bundle = compilation.bundle_to_serve_there()
            python = compilation.executor.translate("python3")
            yield Processes(name_or_image, manifest.load(bundle), bundle, python, baked=plan.target.settings.env)
            return
        build = Build(name_image(plan, resolver, self.executor, docker, fetch_base=True), self.executor)
        has_registry = ask_registry and bool(resolver.recipe.registry)
        if record := find_if_built(build.image.reference, docker, has_registry=has_registry):
            found = subject_of_image(record, docker)
        elif only_to_verify:
            require_gpus_to_verify(build.compilation)
            found = subject_of_build(build, packer_for(build))
        else:
            found = subject_of_image(find_image(local_image(build, docker), only_local=True), docker)
        with found as subject:
            yield subject

    def _docker(self, *, only_to_verify: bool) -> Docker | None:
        if only_to_verify:
            # Processes can't be confined, so a verification settles for them only when it is told to.
            return None if self.executor == ExecutorName.LOCAL else Docker.connect()
        try:
            return Docker.connect()
        except NoDocker as error:
            say(f"The bundle is served as local processes instead of an image, as {error.reason}")
            return None


def require_gpus_to_verify(compilation: Compilation, fix: str = "Verify on a host that has them.") -> None:
    require_serving_gpus(compilation.plan.target, compilation.executor, fix, must_compile=compilation.must_compile)


@contextmanager
def subject_of_build(build: Build, packer: Packer) -> Iterator[Subject]:
    """The files of the image that `packer` will make."""
    docker, executor, reference = build.bases.docker, build.compilation.executor, build.image.reference
    with scratch_folder() as folder:
        bundle, configuration = packer.stage(Path(folder, "bundle")), json.dumps([packer.base.config, packer.labels])
        record = ImageRecord(reference, None, manifest.load(bundle), 0, int(packer.labels[JOIN_LABEL]), packer.labels)
        is_local = build.executor_name == ExecutorName.LOCAL
        # Libraries that were fetched for another Python than this machine's can run only in the base.
        if not docker or (is_local and build.serving_platform.python == platform_of(executor).python):
            baked = build.plan.target.settings.env
            yield Processes(reference, record.manifest, bundle, executor.translate("python3"), configuration, baked)
        else:
            docker.require_local()
            workload = Workload(record, Settings.drain_seconds)
            yield Container(workload, docker, build.bases.serving.reference, bundle, configuration)


@contextmanager
def subject_of_image(record: ImageRecord, docker: Docker) -> Iterator[Subject]:
    """Exactly the digest that the record has. One from an OCI folder is in Docker's store only meanwhile."""
    workload, stored = Workload(record, Settings.drain_seconds), record.stored
    journal.note("image", lambda: {"reference": record.reference, "digest": record.digest, **asdict(record.manifest)})
    if not stored or not isinstance(stored.store, Folder):
        image = stored.store.address(stored.digest) if stored else pinned(record.reference, record.digest)
        yield Container(workload, docker, image)
        return
    load_stored(stored, image := f"localhost/trtbake-folder:{stored.digest[7:19]}", docker)
    try:
        yield Container(workload, docker, image)
    finally:
        docker.query("rmi", image)
