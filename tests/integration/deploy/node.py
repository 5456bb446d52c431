"""What a kubelet does with a pod's one container, done with Docker: its user, mounts, environment and probes."""

import base64
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from lab.daemon import Daemon
from lab.services import PORTS, wait_for
from unit.deploy.records import environment_of, size_of


@dataclass
class Container:
    docker: Daemon
    name: str

    @property
    def details(self):
        return self.docker.inspect(self.name)

    def url(self, port):
        return f"http://127.0.0.1:{self.details['NetworkSettings']['Ports'][f'{port}/tcp'][0]['HostPort']}"

    def logs(self):
        done = self.docker.run("logs", self.name, check=False)
        return (done.stdout + done.stderr)[-6000:]

    def passes(self, probe):
        assert self.details["State"]["Running"], self.logs()
        url = self.url(probe["httpGet"]["port"]) + probe["httpGet"]["path"]
        return requests.get(url, timeout=probe["timeoutSeconds"]).ok

    def wait_for_probes(self, container):
        for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
            wait_for(lambda kind=kind: self.passes(container[kind]), self.logs, 300)

    def wait_until_healthy(self):
        wait_for(lambda: self.details["State"]["Health"]["Status"] == "healthy", self.logs, 300)


def _secret(cluster, name):
    return {key: base64.b64decode(value) for key, value in cluster.get("secret", name)["data"].items()}


def _files_of(volume, cluster):
    if secret := volume.get("secret"):
        return {item["path"]: _secret(cluster, secret["secretName"])[item["key"]] for item in secret["items"]}
    if "configMap" in volume:
        found = cluster.get("configmap", volume["configMap"]["name"])
        binary = {name: base64.b64decode(content) for name, content in found["binaryData"].items()}
        return binary | {name: text.encode() for name, text in found["data"].items()}
    assert "emptyDir" in volume
    return {}


def _mount_flag(mount, volume, cluster, folder, claims):
    if volume.get("emptyDir", {}).get("medium") == "Memory":
        return f"--tmpfs={mount['mountPath']}:size={size_of(volume['emptyDir']['sizeLimit'])}"
    if claim := volume.get("persistentVolumeClaim"):
        source = claims[claim["claimName"]]
    else:
        source = folder / volume["name"]
        source.mkdir()
        source.chmod(0o777)
        for name, content in _files_of(volume, cluster).items():
            (source / name).write_bytes(content)
    return f"--volume={source}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"


def _confinement_flags(container):
    security, limits = container["securityContext"], container["resources"].get("limits", {})
    assert security["readOnlyRootFilesystem"] and not security["allowPrivilegeEscalation"]
    return [
        "--read-only",
        "--security-opt=no-new-privileges",
        f"--user={security['runAsUser']}:{security['runAsGroup']}",
        *(f"--cap-drop={name}" for name in security["capabilities"]["drop"]),
        *([f"--gpus={limits['nvidia.com/gpu']}"] if "nvidia.com/gpu" in limits else []),
        *([f"--memory={size_of(limits['memory'])}"] if "memory" in limits else []),
    ]


@contextmanager
def running_pod(pod, docker, cluster, folder: Path, *, claims=None, host_network=False):
    """The termination message is in `folder`. `claims` gives the folder behind each PersistentVolumeClaim."""
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod.get("volumes", ())}
    (folder / "termination-log").touch()
    (folder / "termination-log").chmod(0o666)
    variables = {}
    for source in container.get("envFrom", ()):
        variables |= {key: value.decode() for key, value in _secret(cluster, source["secretRef"]["name"]).items()}
    variables = environment_of(container, variables)
    program, *words = container.get("command", [None])
    flags = [
        *_confinement_flags(container),
        *(_mount_flag(one, volumes[one["name"]], cluster, folder, claims) for one in container.get("volumeMounts", ())),
        *(f"--env={name}={value}" for name, value in variables.items()),
        *(["--network=host"] if host_network else [f"--publish=127.0.0.1::{port}" for port in PORTS]),
        *([f"--workdir={container['workingDir']}"] if "workingDir" in container else []),
        *([f"--entrypoint={program}"] if program else []),
        f"--volume={folder}/termination-log:/dev/termination-log",
        f"--stop-timeout={pod.get('terminationGracePeriodSeconds', 30)}",
        "--no-healthcheck",
    ]
    name = docker("run", "--detach", *flags, container["image"], *words, *container.get("args", ()))
    try:
        yield Container(docker, name)
    finally:
        docker("rm", "--force", name)


def pods_of(cluster, command, prefix, *, count):
    """The new pods that the Job controller makes for what `command` submits."""

    def made():
        assert command.poll() is None, command.communicate()
        pods = [pod for pod in cluster.get("pods") if pod["metadata"]["name"].startswith(prefix)]
        pods = [pod for pod in pods if pod["status"]["phase"] == "Pending"]
        return len(pods) == count and pods

    return wait_for(made, f"{count} pods named {prefix}")


def end_pod(cluster, pod, exit_code, message):
    (container,) = pod["spec"]["containers"]
    state = {"terminated": {"exitCode": exit_code, "message": message}}
    status = {"name": container["name"], "image": container["image"], "imageID": "", "state": state}
    status |= {"ready": False, "restartCount": 0}
    cluster.set_status(pod, {"phase": "Failed" if exit_code else "Succeeded", "containerStatuses": [status]})
