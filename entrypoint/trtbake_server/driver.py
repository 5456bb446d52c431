"""Ask NVIDIA's driver library which GPUs are visible. Standard library only.

Run as a program, it prints what it finds as JSON.
"""

import ctypes
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

# Values of CUdevice_attribute in cuda.h.
MULTIPROCESSOR_COUNT = 16
CAPABILITY_MAJOR = 75
CAPABILITY_MINOR = 76
# ECC alone moves a card's memory by 6%.
MEMORY_TOLERANCE = 0.1


class NoDriver(Exception):
    """The driver library is missing, or can't start."""

    # CUDA's error number, where the library was there to give one.
    status: int | None = None


@dataclass(frozen=True)
class Device:
    name: str
    capability: tuple[int, int]
    sm_count: int
    memory_bytes: int
    uuid: str = ""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Device":
        return cls(**{**data, "capability": tuple(data["capability"])})

    def is_of_kind(self, capability: Sequence[int], sm_count: int, memory_mib: int) -> bool:
        """Whether an engine that was timed on such a GPU suits this one."""
        if (self.capability, self.sm_count) != (tuple(capability), sm_count):
            return False
        return abs(self.memory_bytes / (memory_mib << 20) - 1) < MEMORY_TOLERANCE

    def __str__(self) -> str:
        major, minor = self.capability
        return f"{self.name} (sm_{major}{minor}, {self.sm_count} SMs, {self.memory_bytes / 2**30:.0f} GiB)"


def showing_only(devices: Sequence[Device]) -> dict[str, str]:
    """The variables that hide all other GPUs from a process."""
    return {"CUDA_VISIBLE_DEVICES": ",".join(f"GPU-{device.uuid}" for device in devices)}


def visible_devices() -> list[Device]:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise NoDriver("libcuda.so.1 can't be loaded") from error
    _call(cuda, "cuInit", 0)
    count = ctypes.c_int()
    _call(cuda, "cuDeviceGetCount", ctypes.byref(count))
    return [_read_device(cuda, index) for index in range(count.value)]


def _call(cuda: ctypes.CDLL, function: str, *arguments: object) -> None:
    if status := getattr(cuda, function)(*arguments):
        error = NoDriver(f"{function} failed with CUDA error {status}")
        error.status = status
        raise error


def _read_device(cuda: ctypes.CDLL, index: int) -> Device:
    handle = ctypes.c_int()
    _call(cuda, "cuDeviceGet", ctypes.byref(handle), index)

    def attribute(which: int) -> int:
        value = ctypes.c_int()
        _call(cuda, "cuDeviceGetAttribute", ctypes.byref(value), which, handle)
        return value.value

    name, identity, memory = (
        ctypes.create_string_buffer(256),
        ctypes.create_string_buffer(16),
        ctypes.c_size_t(),
    )
    _call(cuda, "cuDeviceGetName", name, len(name), handle)
    _call(cuda, "cuDeviceGetUuid_v2", identity, handle)
    _call(cuda, "cuDeviceTotalMem_v2", ctypes.byref(memory), handle)
    return Device(
        name=name.value.decode(),
        capability=(attribute(CAPABILITY_MAJOR), attribute(CAPABILITY_MINOR)),
        sm_count=attribute(MULTIPROCESSOR_COUNT),
        memory_bytes=memory.value,
        uuid=str(uuid.UUID(bytes=identity.raw)),
    )


def _cuda_version() -> int | None:
    """The newest CUDA that the driver supports, as 12090 for 12.9. It answers even where cuInit fails."""
    version = ctypes.c_int()
    try:
        _call(ctypes.CDLL("libcuda.so.1"), "cuDriverGetVersion", ctypes.byref(version))
    except (OSError, NoDriver):
        return None
    return version.value or None


def _management_facts(devices: list[Device]) -> tuple[str | None, list[int | None]]:
    """The driver's version and each GPU's free memory, from NVML. CUDA would have to make a context to tell."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        _call(nvml, "nvmlInit_v2")
        _call(nvml, "nvmlSystemGetDriverVersion", version := ctypes.create_string_buffer(80), len(version))
    except (OSError, NoDriver):
        return None, [None] * len(devices)

    def free_bytes(device: Device) -> int | None:
        handle, total_free_used = ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
        for kind in ("GPU", "MIG"):
            if nvml.nvmlDeviceGetHandleByUUID(f"{kind}-{device.uuid}".encode(), ctypes.byref(handle)) == 0:
                return None if nvml.nvmlDeviceGetMemoryInfo(handle, total_free_used) else int(total_free_used[1])
        return None

    return version.value.decode(), [free_bytes(device) for device in devices]


def report() -> dict[str, Any]:
    try:
        devices, error, status = visible_devices(), None, None
    except NoDriver as failure:
        devices, error, status = [], str(failure), failure.status
    version, free = _management_facts(devices)
    facts = {"error": error, "status": status, "cuda": _cuda_version(), "version": version}
    return {**facts, "devices": [asdict(device) for device in devices], "free_bytes": free}


if __name__ == "__main__":
    print(json.dumps(report()))
