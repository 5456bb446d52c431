"""User data for an Ubuntu or Debian host: host.sh, its settings and a systemd unit."""

import re
from pathlib import Path

from trtbake.deploy import docker_run
from trtbake.deploy.choices import Choices
from trtbake.deploy.documents import yaml_text
from trtbake.deploy.names import Identity
from trtbake.deploy.workload import KEY_FOLDER, KEY_NAME, Workload
from trtbake.errors import Refused
from trtbake.image.description import USER
from trtbake.oci.reference import Reference

SCRIPT = Path(__file__).with_name("host.sh")
# AWS's limit, which is the lowest of the large clouds.
MOST_BYTES = 16_000
# host.sh ends with this where trying again can't help.
UNFIT_HOST = 78
DRIVER_WAIT_SECONDS = 900
REGISTRIES = {
    Identity.AWS: r"\d+\.dkr\.ecr(-fips)?\.[a-z0-9-]+\.amazonaws\.com(\.cn)?",
    Identity.AZURE: r"[a-z0-9-]+\.azurecr\.io",
    Identity.GCP: r"[a-z0-9-]+-docker\.pkg\.dev|([a-z]+\.)?gcr\.io",
}


def _login(registry: str, choices: Choices) -> str:
    if choices.login_file:
        return "file"
    if choices.identity != Identity.AUTO:
        if choices.identity != Identity.NONE and not re.fullmatch(REGISTRIES[choices.identity], registry):
            # The host's token is good for much more than pulling, so it goes to its own cloud only.
            raise Refused(f"{registry} is not a registry of {choices.identity}", "Log in with --login-file PATH.")
        return choices.identity
    return next((cloud for cloud, hosts in REGISTRIES.items() if re.fullmatch(hosts, registry)), Identity.NONE)


def _quoted(value: object) -> str:
    """Always, unlike shlex: shellcheck takes a bare `file` for a command, and a bare comma for a slip."""
    return "'" + str(value).replace("'", "'\\''") + "'"


def _settings(name: str, workload: Workload, choices: Choices) -> str:
    registry, gpu = Reference.parse(workload.image).host, workload.gpu
    values = {
        "name": name,
        "image": workload.image,
        "registry": registry,
        "login": _login(registry, choices),
        "login_file": choices.login_file or "",
        "key_file": choices.api_key_file or "",
        "key_target": f"{KEY_FOLDER}/{KEY_NAME}",
        "user": USER,
        "gpus": workload.gpus,
        "gpu_name": gpu.name,
        "capability": "{}.{}".format(*gpu.capability),
        "least_gpu_mib": (workload.manifest.weights_bytes_per_gpu >> 20) + 1,
        "disk_bytes": workload.disk_bytes,
        "join_bytes": workload.join_bytes,
        "driver_wait_seconds": DRIVER_WAIT_SECONDS,
        "unfit_host": UNFIT_HOST,
    }
    lines = [f"{key}={_quoted(value)}" for key, value in values.items()]
    flags = [f"  {_quoted(flag)}" for flag in docker_run.flags(name, workload, choices)]
    return "\n".join([*lines, "run_flags=(", *flags, ")", ""])


def _unit(name: str, script: str, workload: Workload) -> str:
    sections: dict[str, dict[str, object]] = {
        "Unit": {
            "Description": f"Inference server {name}",
            "Wants": "docker.service network-online.target",
            "After": "docker.service network-online.target",
            "StartLimitIntervalSec": 0,
        },
        "Service": {
            "ExecStart": f"{script} serve",
            "ExecStop": f"{script} stop",
            "TimeoutStopSec": workload.stop_seconds + 10,
            "Restart": "always",
            "RestartSec": 15,
            "RestartPreventExitStatus": UNFIT_HOST,
            "RuntimeDirectory": f"trtbake-{name}",
            "RuntimeDirectoryMode": "0700",
        },
        "Install": {"WantedBy": "multi-user.target"},
    }
    return "\n".join(
        f"[{section}]\n" + "".join(f"{key}={value}\n" for key, value in values.items())
        for section, values in sections.items()
    )


def user_data(name: str, workload: Workload, choices: Choices, header: str) -> str:
    folder = f"/usr/local/lib/trtbake/{name}"
    files = (
        (f"{folder}/settings", "0644", _settings(name, workload, choices)),
        (f"{folder}/host.sh", "0755", SCRIPT.read_text()),
        (f"/etc/systemd/system/trtbake-{name}.service", "0644", _unit(name, f"{folder}/host.sh", workload)),
    )
    config = {
        "write_files": [{"path": path, "permissions": mode, "content": text} for path, mode, text in files],
        "runcmd": [[f"{folder}/host.sh", "install"]],
    }
    # cloud-init tells the kind of user data by its first line.
    text = f"#cloud-config\n{header}{yaml_text([config])}"
    if (size := len(text.encode())) > MOST_BYTES:
        fix = "Use shorter paths and names, and move long variables to an --env-file."
        raise Refused(f"the user data has {size} bytes, and AWS takes {MOST_BYTES}", fix)
    return text
