"""The server that is measured: an image, or a bundle where there is no Docker."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trtbake.cli.project import pinners
from trtbake.deploy.workload import runnable_name
from trtbake.errors import TrtbakeError
from trtbake.executors.names import ExecutorName
from trtbake.image.build import Build
from trtbake.image.docker import Docker
from trtbake.plan.resolve import accepted_plans
from trtbake.records.lookup import ImageRecord, find_if_built, find_image, is_name, optional_docker
from trtbake.serve import server
from trtbake.serve.prepare import Launcher, plan_for_this_host
from trtbake_server import manifest
from trtbake_server.manifest import ROOT, Manifest


@dataclass(frozen=True)
class Subject:
    name: str
    manifest: Manifest
    launch: Launcher
    # Takes a scratch folder, and gives the tokenizer's folder.
    tokenizer: Callable[[Path], Path]


def find_subject(file: Path, name_or_image: str, gpu: str | None) -> Subject:
    """An entry that has no image yet is built, as `run` would."""
    if not is_name(file, name_or_image):
        return _image(find_image(name_or_image), Docker.connect())
    (pinner,) = pinners(file, [name_or_image], write=True)
    plan = plan_for_this_host(accepted_plans(pinner, gpu))
    if not optional_docker():
        build = Build(plan, pinner, ExecutorName.LOCAL, None)
        bundle = build.bundle()
        launch = partial(server.processes, bundle, build.executor.translate("python3"))
        name = f"{name_or_image}, as local processes"
        return Subject(name, manifest.load(bundle), launch, lambda _: bundle / "tokenizer")
    docker = Docker.connect()
    build = Build(plan, pinner, ExecutorName.DOCKER, docker)
    record = find_if_built(build.reference, docker, has_registry=bool(pinner.recipe.registry))
    return _image(record or find_image(build.image(), only_local=True), docker)


def _image(record: ImageRecord, docker: Docker) -> Subject:
    image = runnable_name(record)

    def copy_tokenizer(scratch: Path) -> Path:
        if not docker.image_id(image):
            failure = TrtbakeError(f"can't pull {image}", "Docker's reason is above. Check `docker login`.")
            docker.show(["pull", image], failure=failure)
        container = docker.query("create", image)
        try:
            docker.query("cp", f"{container}:{ROOT}/tokenizer", str(scratch))
        finally:
            docker.query("rm", container)
        return scratch / "tokenizer"

    gpus = record.manifest.ranks if record.manifest.gpu else 0
    return Subject(image, record.manifest, partial(server.container, image, docker, gpus=gpus), copy_tokenizer)
