"""Compare the host with what the engine was built for. Only what is certain to fail is refused."""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from trtbake_server.failure import Exit, Failure
from trtbake_server.host import Host, cuda_version
from trtbake_server.manifest import GpuRecord, Manifest

MIB, GIB = 1 << 20, 1 << 30
# Values of CUresult in cuda.h.
STUB_LIBRARY, INSUFFICIENT_DRIVER, NO_DEVICE, SYSTEM_NOT_READY = 34, 35, 100, 802
# For each major version of CUDA: the oldest driver that runs it, and the last `triton` release built on it.
OLDEST_DRIVER = {12: 525, 13: 580}
LAST_RELEASE = {12: "25.10"}
CONTAINER_SHARED_MEMORY = 64 * MIB
ENOUGH_SHARED_MEMORY = GIB // 2
# The weights' size is the plan's estimate, so a refusal leaves this much room for its error.
WEIGHTS_AT_LEAST = 0.9
NEWEST_KNOWN_CAPABILITY = (12, 0)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    reason: str
    fix: str
    certain: bool = True


Check = Callable[[Manifest, GpuRecord, Host], Iterator[Finding]]


def _driver_is_too_old(manifest: Manifest, host: Host) -> bool:
    found, needed = host.driver.cuda, cuda_version(manifest.versions.get("cuda"))
    return host.driver.status == INSUFFICIENT_DRIVER or bool(found and needed and found[0] < needed[0])


def _side_by_side(gpu: GpuRecord, host: Host, index: int) -> str:
    major, minor = gpu.capability
    built = f"{gpu.name} (sm_{major}{minor}, {gpu.sm_count} SMs, {gpu.memory_mib / 1024:.0f} GiB)"
    return f"built for: {built}\nfound:     {host.driver.devices[index]}"


def no_gpu(manifest: Manifest, gpu: GpuRecord, host: Host) -> Iterator[Finding]:
    driver = host.driver
    if driver.devices or _driver_is_too_old(manifest, host):
        return
    if driver.status in (None, STUB_LIBRARY, NO_DEVICE):
        fix = (
            "Run it with `docker run --gpus all`, on a host with the NVIDIA Container Toolkit.\n"
            f"In Kubernetes, set the limit `nvidia.com/gpu: {manifest.ranks}`. Check CUDA_VISIBLE_DEVICES too."
        )
    elif driver.status == SYSTEM_NOT_READY:
        fix = "Start nvidia-fabricmanager on the host, in the driver's version."
    else:
        fix = "Check that `nvidia-smi` works on the host. After a driver update, restart the host."
    yield Finding(f"no GPU is visible: {driver.error or 'the driver lists none'}.", fix)


def gpu_count(manifest: Manifest, gpu: GpuRecord, host: Host) -> Iterator[Finding]:
    if 0 < (count := len(host.driver.devices)) < manifest.ranks:
        yield Finding(
            f"this image needs {manifest.ranks} GPUs, but {count} {'is' if count == 1 else 'are'} visible.",
            f"Give it {manifest.ranks} (`--gpus all`, or `nvidia.com/gpu: {manifest.ranks}`), "
            "or lower `tensor_parallel` in models.yaml and rebuild.",
        )


def capability(manifest: Manifest, gpu: GpuRecord, host: Host) -> Iterator[Finding]:
    for index, device in enumerate(host.driver.devices[: manifest.ranks]):
        if gpu.can_run_on(device.capability):
            continue
        fix = f"Run it on {gpu.name}, or set `gpu` in models.yaml to this card and rebuild."
        if gpu.runs_on:
            able = ", ".join(f"sm_{sm}" for sm in gpu.runs_on)
            reason = f"GPU {index} has no kernels for this checkpoint, which runs on {able}."
        else:
            reason = f"GPU {index} has another compute capability than the engine."
        is_too_new_to_tell = bool(gpu.runs_on) and device.capability > NEWEST_KNOWN_CAPABILITY
        yield Finding(f"{reason}\n{_side_by_side(gpu, host, index)}", fix, certain=not is_too_new_to_tell)
        return


def sm_count(manifest: Manifest, gpu: GpuRecord, host: Host) -> Iterator[Finding]:
    """A checkpoint is not tuned for a number of them."""
    for index, device in enumerate(() if gpu.runs_on else host.driver.devices[: manifest.ranks]):
        if list(device.capability) == list(gpu.capability) and device.sm_count < gpu.sm_count:
            yield Finding(
                f"GPU {index} has fewer SMs than the engine was tuned for, so it may be slow or hang.\n"
                f"{_side_by_side(gpu, host, index)}",
                f"Run it on a whole {gpu.name}, or set `gpu` in models.yaml to this card and rebuild.",
                certain=False,
            )
            return


def driver(manifest: Manifest, gpu: GpuRecord, host: Host) -> Iterator[Finding]:
    found, needed = host.driver.cuda, cuda_version(manifest.versions.get("cuda"))
    if not (found and needed):
        return
    reason = (
        f"this image has CUDA {needed[0]}.{needed[1]}, but the host's driver "
        f"{f'{host.driver.version} ' if host.driver.version else ''}supports only {found[0]}.{found[1]}"
    )
    if _driver_is_too_old(manifest, host):
        newer = f"to {OLDEST_DRIVER[needed[0]]} or later" if needed[0] in OLDEST_DRIVER else "to a current one"
        older = f', or set `triton: "{LAST_RELEASE[found[0]]}"` and rebuild' if found[0] in LAST_RELEASE else ""
        yield Finding(f"{reason}, and forward compatibility is not available.", f"Update the driver {newer}{older}.")
    elif found < needed and host.driver.devices:
        yield Finding(f"{reason}. That usually works.", "If loading fails, update the driver.", certain=False)


def gpu_memory(manifest: Manifest, gpu: GpuRecord, host: Host) -> Iterator[Finding]:
    weights, needed = manifest.weights_bytes_per_gpu, manifest.memory_needed
    readings = list(zip(host.driver.devices, host.driver.free_bytes, strict=True))[: manifest.ranks]
    free = [device.memory_bytes if known is None else known for device, known in readings]
    if free and (least := min(free)) < needed:
        yield Finding(
            f"GPU {free.index(least)} has {least / GIB:.1f} GiB free. The weights take {weights / GIB:.1f} GiB, "
            f"and serving one sequence of full length about {needed / GIB:.1f} GiB.",
            "Stop what else uses the GPU (see `nvidia-smi`), or rebuild with `quantization` or a lower `max_seq_len`.",
            certain=least < weights * WEIGHTS_AT_LEAST,
        )


def tensorrt(manifest: Manifest, gpu: GpuRecord, host: Host) -> Iterator[Finding]:
    def numbers(version: str) -> list[str]:
        """A suffix such as `.post1` marks only a repackaging."""
        return [part for part in version.partition("+")[0].split(".") if part.isdigit()]

    built = None if gpu.runs_on else manifest.versions.get("tensorrt")
    if built and host.tensorrt and any(a != b for a, b in zip(numbers(built), numbers(host.tensorrt), strict=False)):
        yield Finding(
            f"the engine was built by TensorRT {built}, but this image has {host.tensorrt}.",
            "Use a `runtime_base_image` with the base's own TensorRT, and don't upgrade it with pip.",
        )


def shared_memory(manifest: Manifest, gpu: GpuRecord, host: Host) -> Iterator[Finding]:
    if manifest.ranks > 1 and (free := host.free_shared_memory) < ENOUGH_SHARED_MEMORY:
        yield Finding(
            f"/dev/shm has {free // MIB} MiB free, which is too little for {manifest.ranks} ranks to talk through.",
            "Add `--shm-size=2g`. In Kubernetes, mount a volume `emptyDir: {medium: Memory}` at /dev/shm.",
            certain=free <= CONTAINER_SHARED_MEMORY,
        )


CHECKS: dict[Exit, Check] = {
    Exit.NO_GPU: no_gpu,
    Exit.DRIVER: driver,
    Exit.GPU_COUNT: gpu_count,
    Exit.CAPABILITY: capability,
    Exit.SM_COUNT: sm_count,
    Exit.GPU_MEMORY: gpu_memory,
    Exit.TENSORRT: tensorrt,
    Exit.SHARED_MEMORY: shared_memory,
}
CHECK_NAMES = [check.__name__ for check in CHECKS.values()]


def enforce(manifest: Manifest, host: Host, *, skipped: Collection[str] = (), strict: bool = False) -> None:
    """Log the warnings, and raise one Failure with all refusals. The first of them gives the exit code."""
    refusals = []
    for code, check in CHECKS.items():
        for finding in check(manifest, manifest.gpu, host) if manifest.gpu else ():
            failure = Failure(code, finding.reason, finding.fix)
            if (finding.certain or strict) and not {"all", check.__name__} & {*skipped}:
                refusals.append(failure)
            else:
                log.warning("%s", failure)
    if refusals:
        names = ",".join([*skipped, *(CHECKS[refusal.code].__name__ for refusal in refusals)])
        reasons = "\nAlso, ".join(str(refusal).replace("\n  ", "\n") for refusal in refusals)
        raise Failure(refusals[0].code, reasons, f"To try anyway, set TRTBAKE_SKIP_CHECKS={names}.")
