"""A Compose file with one service."""

from trtbake.deploy import docker_run
from trtbake.deploy.choices import Choices
from trtbake.deploy.documents import YamlObject
from trtbake.deploy.workload import JOIN_FOLDER, KEY_FOLDER, KEY_NAME, MIB, Workload
from trtbake.image.description import HEALTH


def _literal(text: str) -> str:
    """Compose would read a single $ as one of its own variables."""
    return text.replace("$", "$$")


def project(name: str, workload: Workload, choices: Choices) -> YamlObject:
    variables = workload.environment(with_key=bool(choices.api_key_file))
    service: YamlObject = {
        "image": workload.image,
        "restart": docker_run.RESTART_POLICY,
        "ports": docker_run.published_ports(choices),
        "environment": {variable: _literal(value) for variable, value in variables.items()},
        **({"env_file": [_literal(choices.env_file)]} if choices.env_file else {}),
        "shm_size": f"{workload.shared_memory_bytes // MIB}m",
        "deploy": {"resources": {"limits": {"memory": f"{workload.memory_limit_bytes // MIB}m"}}},
        "read_only": True,
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "tmpfs": [docker_run.TEMPORARY_MOUNT],
        "stop_grace_period": f"{workload.stop_seconds}s",
        "healthcheck": {
            "test": ["CMD", *HEALTH.command],
            "interval": f"{HEALTH.interval}s",
            "timeout": f"{HEALTH.timeout}s",
            "start_period": f"{workload.start_seconds}s",
        },
        "logging": {"driver": docker_run.LOG_DRIVER, "options": docker_run.LOG_LIMITS},
    }
    if workload.gpus:
        devices = [{"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}]
        service["deploy"]["resources"]["reservations"] = {"devices": devices}
        service["ulimits"] = docker_run.gpu_ulimits(workload)
    volumes: list[YamlObject] = [{"type": "volume", "target": JOIN_FOLDER}] if workload.join_bytes else []
    if choices.api_key_file:
        source = _literal(choices.api_key_file)
        key = {"type": "bind", "source": source, "target": f"{KEY_FOLDER}/{KEY_NAME}", "read_only": True}
        volumes.append({**key, "bind": {"create_host_path": False}})
    return {"services": {name: {**service, **({"volumes": volumes} if volumes else {})}}}
