"""What this host has for building and running images. Only what rules out every build is an error."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from trtbake.bake.host import advice_without_gpu
from trtbake.errors import Refused, TrtbakeError, program
from trtbake.files import cache_root, size_text
from trtbake.oci.docker import GPU_FIX, Docker
from trtbake.recipe import catalogue, gpus, lock
from trtbake_server.driver import NoDriver, visible_devices

# An 8B model in 16 bits: the download, the checkpoint, the engine and NVIDIA's image.
COMFORTABLE_DISK = 70e9
CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warning", "error"]
    name: str
    detail: str
    fix: str = ""


def examine(file: Path) -> Iterator[Finding]:
    yield catalogue_finding(file)
    yield _docker()
    yield from _gpus()
    yield _cache()
    yield hub_finding()
    yield from _authorities()


def catalogue_finding(file: Path) -> Finding:
    if not file.exists():
        return Finding("warning", "catalogue", f"there is no {file}", f"`{program()} init` starts one.")
    try:
        loaded = catalogue.load(file)
        pinned = lock.read(loaded.lock_path).keys() & loaded.recipes.keys()
    except Refused as error:
        return Finding("error", "catalogue", error.reason, f"`{program()} list` shows every problem, with its line.")
    return Finding("ok", "catalogue", f"{file}: {len(loaded.recipes)} models, {len(pinned)} of them in the lock")


def _docker() -> Finding:
    try:
        docker = Docker.connect()
        with suppress(OSError):  # A cache that can't be written is a finding of its own.
            docker.require_shared_folders()
    except TrtbakeError as error:
        return Finding("warning", "docker", error.reason, error.fix)
    builder = "with buildx" if docker.has_buildx else "without buildx, which is fine"
    return Finding("ok", "docker", f"{'podman' if docker.podman else 'docker'} {docker.version}, {builder}")


def _gpus() -> Iterator[Finding]:
    try:
        devices = visible_devices()
    except NoDriver as error:
        fix = "Only entries with `gpu: cpu` can be built on it, and those for `pytorch` with --no-warm-up."
        yield Finding("warning", "gpu", f"none: {error}", f"{advice_without_gpu() or GPU_FIX} {fix}")
        return
    for device in devices:
        yield Finding("ok", "gpu", f"{device} is `{gpus.identify(device, {}).name}`")
    specifications = [path for folder in CDI_FOLDERS for path in Path(folder).glob("*nvidia*")]
    if shutil.which("nvidia-container-runtime-hook") or specifications:
        yield Finding("ok", "toolkit", "NVIDIA's container toolkit is installed")
    else:
        yield Finding("warning", "toolkit", "NVIDIA's container toolkit was not found", GPU_FIX)


def _cache() -> Finding:
    root = cache_root()
    nearest = next(path for path in (root, *root.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        return Finding("error", "cache", f"{root} is not writable", "Set TRTBAKE_CACHE to another folder.")
    free = shutil.disk_usage(nearest).free
    detail = f"{root} has {size_text(free)} free"
    if free < COMFORTABLE_DISK:
        return Finding("warning", "cache", detail, f"An 8B model needs about {size_text(COMFORTABLE_DISK)} in all.")
    return Finding("ok", "cache", detail)


def hub_finding() -> Finding:
    from huggingface_hub import constants, get_token

    token = "a token is set" if get_token() else "no token is set, so gated models can't be downloaded"
    return Finding("ok", "hub", f"{urlsplit(constants.ENDPOINT).hostname}; {token}")


def _authorities() -> Iterator[Finding]:
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"):
        if (path := os.environ.get(name)) and not Path(path).exists():
            yield Finding("error", "ca", f"{name} names {path}, which does not exist", "Correct it, or unset it.")
