"""Get a build or a finished image ready to be verified."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trtbake import progress
from trtbake.cache.entries import scratch_folder
from trtbake.errors import Refused, TrtbakeError
from trtbake.executors.names import ExecutorName
from trtbake.executors.workspace import Workspace, platform_of
from trtbake.image.build import Build
from trtbake.image.description import JOIN_LABEL
from trtbake.image.docker import Docker
from trtbake.pack.daemon import load_stored
from trtbake.pack.packer import Packer
from trtbake.records.record import ImageRecord
from trtbake.registry.folder import Folder
from trtbake.verify.subjects import Container, Processes, Subject
from trtbake_server import manifest
from trtbake_server.driver import Device
from trtbake_server.parts import free_memory

ELSEWHERE = "Add --no-verify, and run `trtbake verify IMAGE --attach` later on a host that has them."


def _join_folder(join_bytes: int, scratch: str) -> Path | None:
    """A place on the cache's disk, where memory can't hold the joined engine and the loading server too."""
    if 2 * join_bytes < free_memory():
        return None
    (folder := Path(scratch, "join")).mkdir()
    folder.chmod(0o1777)
    return folder


def claim_gpus(build: Build, fix: str = ELSEWHERE) -> dict[str, str]:
    """Refuse a host with too few GPUs. The variables that it returns hide GPUs of other kinds."""
    if not build.needs_gpu:
        return {}
    target = build.plan.target
    try:
        with scratch_folder() as folder:
            rows = Workspace(build.executor, Path(folder), gpu=True).ask("devices", None)["devices"]
    except Refused:
        if build.must_compile:
            raise
        rows = []
    visible = [Device(**{**row, "capability": tuple(row["capability"])}) for row in rows]
    suitable = [device for device in visible if target.gpu.is_like(device)]
    # With none at all, compiling is what can't be done, and it has the better advice.
    if len(suitable) < target.ranks and (suitable or not build.must_compile):
        needs = f"{target.ranks} x {target.gpu.name}"
        raise Refused(f"verifying {target.recipe.name} needs {needs}, and this host has {len(suitable)}", fix)
    hidden = {"CUDA_VISIBLE_DEVICES": ",".join(f"GPU-{device.uuid}" for device in suitable)}
    return hidden if len(suitable) < len(visible) else {}


@contextmanager
def subject_of_build(build: Build, packer: Packer | None, variables: dict[str, str]) -> Iterator[Subject]:
    """The files of the image that `packer` will make. Without one, the bundle as it is."""
    with scratch_folder() as folder:
        bundle = packer.stage(Path(folder, "bundle")) if packer else build.bundle()
        settings = json.dumps([packer.base.config, packer.labels]) if packer else ""
        record = manifest.load(bundle)
        is_local = build.executor_name == ExecutorName.LOCAL
        # Libraries that were fetched for another Python than this machine's can run only in the base.
        if not build.docker or (is_local and build.serving_platform.python == platform_of(build.executor).python):
            yield Processes(record, settings, bundle, build.executor.translate("python3"))
        else:
            build.docker.require_local()
            build.runtime_base.pull_if_missing(build.docker)
            room = _join_folder(int(packer.labels[JOIN_LABEL]) if packer else 0, folder)
            yield Container(record, settings, build.docker, build.runtime_base.reference, bundle, variables, room)


@contextmanager
def subject_of_image(record: ImageRecord, docker: Docker) -> Iterator[Subject]:
    """Exactly the digest that the record has, which is pulled or loaded if Docker lacks it."""
    name, loaded = record.reference, False
    if record.stored and isinstance(record.stored.store, Folder):
        name, loaded = f"localhost/trtbake-verify:{record.stored.digest[7:19]}", True
        load_stored(record.stored, name, docker)
    elif record.stored and not docker.image_id(name := record.stored.store.address(record.stored.digest)):
        failure = TrtbakeError(f"can't pull {name}", "Docker's reason is above.")
        with progress.step(f"Pulling {record.reference}"):
            docker.show(["pull", name], failure=failure)
    try:
        settings = docker.query("image", "inspect", name) + docker.query("history", "--no-trunc", name)
        with scratch_folder() as folder:
            yield Container(
                record.manifest, settings, docker, name, join_folder=_join_folder(record.join_bytes, folder)
            )
    finally:
        if loaded:
            docker.query("rmi", name)
