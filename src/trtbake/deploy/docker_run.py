"""`docker run`, for a shell, for the cloud-init host's unit, and for the servers that trtbake starts itself."""

import shlex
from collections.abc import Mapping, Sequence

from trtbake.deploy.choices import Choices
from trtbake.deploy.workload import JOIN_FOLDER, KEY_FOLDER, KEY_NAME, MIB, TEMPORARY_BYTES, Workload
from trtbake.image.description import HEALTH, PORTS

RESTART_POLICY = "unless-stopped"
# Docker's default is noexec, and libraries compile kernels into their caches there.
TEMPORARY_MOUNT = f"/tmp:exec,mode=1777,size={TEMPORARY_BYTES // MIB}m"
# Without limits the log grows until the disk is full. Podman lacks Docker's `local` driver.
LOG_DRIVER = "json-file"
LOG_LIMITS = {"max-size": "20m", "max-file": "5"}
CONFINEMENT = ("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges")
# A count would give the first cards, whatever their kind. Of all, the entrypoint takes those that suit its engine.
ALL_GPUS = ("--gpus=all",)


def port_mappings(host: str, ports: Mapping[str, int]) -> list[str]:
    """`ports` has the host's number for each of the image's ports."""
    return [f"{f'[{host}]' if ':' in host else host}:{ports[name]}:{inside}" for name, inside in PORTS.items()]


def published_ports(choices: Choices) -> list[str]:
    return port_mappings(str(choices.address), shifted_ports(choices.port_offset))


def shifted_ports(offset: int) -> dict[str, int]:
    return {name: port + offset for name, port in PORTS.items()}


def gpu_ulimits(workload: Workload) -> dict[str, int]:
    """NVIDIA's advice. A rootless or nested daemon can't lift the limit on locked memory, so only NCCL gets that."""
    return {"stack": 64 * MIB, **({"memlock": -1} if workload.gpus > 1 else {})}


def container_flags(workload: Workload, gpu_flags: Sequence[str] = ALL_GPUS, *, with_key: bool = False) -> list[str]:
    """What the server is given and denied. `run`, `verify` and `bench` use them too, so they try what is deployed."""
    limits = (f"--ulimit={kind}={most}" for kind, most in gpu_ulimits(workload).items())
    return [
        *([*gpu_flags, *limits] if workload.gpus else []),
        f"--shm-size={workload.shared_memory_bytes // MIB}m",
        f"--memory={workload.memory_limit_bytes // MIB}m",
        *CONFINEMENT,
        f"--tmpfs={TEMPORARY_MOUNT}",
        *([f"--mount=type=volume,target={JOIN_FOLDER}"] if workload.join_bytes else []),
        f"--stop-timeout={workload.stop_seconds}",
        *(f"--env={name}={value}" for name, value in workload.environment(with_key=with_key).items()),
    ]


def flags(name: str, workload: Workload, choices: Choices) -> list[str]:
    """For a container that stays. All but who restarts it, and where its key comes from."""
    return [
        f"--name={name}",
        *(f"--publish={ports}" for ports in published_ports(choices)),
        *container_flags(workload, with_key=bool(choices.api_key_file)),
        *([f"--env-file={choices.env_file}"] if choices.env_file else []),
        # The image's own check, again: Podman passes over that of an image in the OCI format.
        f"--health-cmd={shlex.join(HEALTH.command)}",
        f"--health-interval={HEALTH.interval}s",
        f"--health-timeout={HEALTH.timeout}s",
        f"--health-start-period={workload.start_seconds}s",
        f"--log-driver={LOG_DRIVER}",
        *(f"--log-opt={limit}={value}" for limit, value in LOG_LIMITS.items()),
    ]


def command_text(name: str, workload: Workload, choices: Choices) -> str:
    words = ["--detach", f"--restart={RESTART_POLICY}", *flags(name, workload, choices)]
    if choices.api_key_file:
        words.append(f"--mount=type=bind,source={choices.api_key_file},target={KEY_FOLDER}/{KEY_NAME},readonly")
    return " \\\n  ".join(["docker run", *map(shlex.quote, [*words, workload.image])]) + "\n"
