"""Read what the start-up checks judge: the driver, the GPUs, TensorRT's version and shared memory."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from trtbake_server import driver
from trtbake_server.driver import Device
from trtbake_server.manifest import GpuRecord

# The image's own, newer driver library. Its link is made at start, which a read-only root prevents.
COMPATIBILITY_LIBRARIES = Path("/usr/local/cuda/compat/lib.real")
DRIVER_SECONDS = 60


@dataclass(frozen=True)
class Driver:
    error: str | None = None
    status: int | None = None
    cuda: tuple[int, int] | None = None
    version: str | None = None
    devices: Sequence[Device] = ()
    free_bytes: Sequence[int | None] = ()

    @classmethod
    def from_report(cls, report: Mapping[str, Any]) -> "Driver":
        devices = [Device.from_json(found) for found in report["devices"]]
        cuda = (number // 1000, number % 1000 // 10) if (number := report["cuda"]) else None
        return cls(**{**report, "devices": devices, "cuda": cuda})


@dataclass(frozen=True)
class Host:
    driver: Driver
    tensorrt: str | None
    free_shared_memory: int
    # What Triton needs in its environment to see the driver as it was read here.
    environment: Mapping[str, str] = field(default_factory=dict)


def best_first(devices: Sequence[Device], gpu: GpuRecord) -> list[int]:
    """The positions of the cards that can run an image for `gpu`: those of its very kind, then of its generation."""

    def distance(index: int) -> tuple[bool, bool]:
        device = devices[index]
        is_same_kind = device.is_of_kind(gpu.capability, gpu.sm_count, gpu.memory_mib)
        return not is_same_kind, list(device.capability) != gpu.capability

    return sorted((index for index, device in enumerate(devices) if gpu.can_run_on(device.capability)), key=distance)


def with_own_gpus(host: Host, gpu: GpuRecord, count: int) -> Host:
    """The host with only the `count` cards that suit the engine best. Triton would take memory on every other too."""
    devices = host.driver.devices
    able = best_first(devices, gpu)
    if len(able) < count or len(devices) == count:
        return host
    own, free = [devices[index] for index in able[:count]], [host.driver.free_bytes[index] for index in able[:count]]
    variables = {**host.environment, **driver.showing_only(own)}
    return replace(host, driver=replace(host.driver, devices=own, free_bytes=free), environment=variables)


def cuda_version(text: str | None) -> tuple[int, ...] | None:
    parts = (text or "").split(".")[:2]
    return tuple(map(int, parts)) if len(parts) == 2 and all(map(str.isdigit, parts)) else None


def _ask_driver(variables: Mapping[str, str]) -> Driver:
    """In a child, which can be given another library path, can hang or crash alone, and lets go of the GPU."""
    command = [sys.executable, "-I", "-S", driver.__file__]
    try:
        done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, timeout=DRIVER_SECONDS)
    except subprocess.TimeoutExpired:
        return Driver(error=f"the driver gave no answer in {DRIVER_SECONDS} s", status=-1)
    if done.returncode:
        last_words = "".join(done.stderr.decode(errors="replace").splitlines()[-1:])
        return Driver(error=f"reading the driver ended with status {done.returncode}. {last_words}".strip(), status=-1)
    return Driver.from_report(json.loads(done.stdout.splitlines()[-1]))


def read_driver(image_cuda: str | None, compatibility: Path = COMPATIBILITY_LIBRARIES) -> tuple[Driver, dict[str, str]]:
    """The host's driver, or the image's forward-compatibility one if the host's is older and that one starts."""
    found, needed = _ask_driver({}), cuda_version(image_cuda)
    if found.cuda and needed and found.cuda < needed and compatibility.is_dir():
        variables = {"LD_LIBRARY_PATH": ":".join(filter(None, [str(compatibility), os.environ.get("LD_LIBRARY_PATH")]))}
        if (newer := _ask_driver(variables)).devices:
            return newer, variables
    return found, {}


def _tensorrt_version() -> str | None:
    try:
        return metadata.version("tensorrt")
    except metadata.PackageNotFoundError:
        return os.environ.get("TRT_VERSION")


def _free_shared_memory() -> int:
    try:
        found = os.statvfs("/dev/shm")
    except OSError:
        return 0
    # A tmpfs without a limit reports no blocks at all.
    return found.f_bavail * found.f_frsize if found.f_blocks else sys.maxsize


def read_host(image_cuda: str | None) -> Host:
    found, variables = read_driver(image_cuda)
    return Host(found, _tensorrt_version(), _free_shared_memory(), variables)
