"""The Docker or Podman engine of this host."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from python_on_whales import DockerClient
from python_on_whales.exceptions import DockerException
from python_on_whales.utils import run

from trtbake import progress
from trtbake.errors import Refused, TrtbakeError, disk_full
from trtbake.oci.reference import is_loopback

GPU_FIX = (
    "Install NVIDIA's driver and container toolkit, so that `docker run --gpus all IMAGE nvidia-smi` works. "
    "An entry with `gpu: cpu` needs no GPU."
)


class NoDocker(TrtbakeError):
    """No container engine answers."""


def remote_daemon(reason: str) -> Refused:
    return Refused(
        f"{reason}; a remote daemon's mounts and ports would not be this machine's",
        "Run trtbake on the daemon's machine, or unset DOCKER_HOST and use the default Docker context. "
        "`build --executor buildkit` needs no mounts.",
    )


def gpu_failure(output: str) -> TrtbakeError | None:
    signs = r"could not select device driver|nvidia-container-cli|CDI devices|failed to discover GPU vendor"
    if found := re.search(f".*({signs}).*", output):
        return Refused(f"Docker can't give a container a GPU: {found[0].strip()}", GPU_FIX)
    return None


def mount_flag(source: Path, target: str) -> str:
    """Docker reads a mount as one line of CSV, so a comma or a quote in a path must be quoted."""
    fields = ("type=bind", f"source={source.resolve()}", f"target={target}")
    return "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)


def last_line(error: DockerException) -> str:
    return (error.stderr or "").strip().rpartition("\n")[2]


class Docker:
    def __init__(self) -> None:
        if not (program := shutil.which("docker") or shutil.which("podman")):
            raise NoDocker("neither docker nor podman is installed", "Install Docker 20.10 or later.")
        self.command = [program]
        self.client = DockerClient(client_call=self.command)
        self.podman = program.endswith("podman")
        # Inspecting a base of many layers is slow, and one build starts a dozen containers of it.
        self._pulled: set[str] = set()

    def query(self, *arguments: str) -> str:
        """For single fields: the client's own models parse whole records, which differ between versions."""
        return str(run([*self.command, *arguments])).strip()

    @classmethod
    def connect(cls, *, local: bool = True) -> "Docker":
        docker = cls()
        if local:
            docker.require_local()
        try:
            docker.version  # noqa: B018 - asking is the check
        except DockerException as error:
            denied = "permission denied" in (error.stderr or "")
            fix = "Add this user to the `docker` group, and log in again." if denied else "Start the daemon."
            raise NoDocker(f"no Docker engine answers: {last_line(error)}", fix) from None
        return docker

    @cached_property
    def version(self) -> str:
        return self.query("version", "--format", "{{.Client.Version}}" if self.podman else "{{.Server.Version}}")

    @cached_property
    def endpoint(self) -> str:
        if self.podman:
            return os.environ.get("CONTAINER_HOST", "")
        try:
            return os.environ.get("DOCKER_HOST") or self.query(
                "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"
            )
        except DockerException:
            return ""

    def require_local(self) -> None:
        address = urlsplit(self.endpoint)
        if address.scheme in ("", "unix", "fd") or (
            address.scheme == "tcp" and is_loopback(address.hostname or "localhost")
        ):
            return
        raise remote_daemon(f"the Docker daemon is at {address.scheme}://{address.hostname}")

    @cached_property
    def rootless(self) -> bool:
        return os.getuid() != 0 if self.podman else "rootless" in self.query("info", "-f", "{{.SecurityOptions}}")

    @cached_property
    def has_buildx(self) -> bool:
        return not self.podman and self.client.buildx.is_installed()

    @property
    def gpu_flags(self) -> list[str]:
        return ["--device=nvidia.com/gpu=all"] if self.podman else ["--gpus=all"]

    def image_id(self, reference: str) -> str | None:
        try:
            return self.query("image", "inspect", "--format", "{{.Id}}", reference)
        except DockerException:
            return None

    def pull_if_missing(self, reference: str, fix: str = "Check the network and `docker login`.") -> None:
        if reference not in self._pulled and not self.image_id(reference):
            with progress.step(f"Pulling {reference.partition('@')[0]}"):
                failure = TrtbakeError(f"can't pull {reference}", f"Docker's reason is above. {fix}")
                self.show(["pull", reference], failure=failure)
        self._pulled.add(reference)

    def copy_out(self, reference: str, path: str, target: Path) -> None:
        """Copy a file or folder of an image as `docker cp` does. The image is not started."""
        container = self.query("create", reference)
        try:
            self.query("cp", f"{container}:{path}", str(target))
        except DockerException as error:
            if "no space left" in last_line(error).lower():
                raise disk_full(target) from None
            reason = f"Docker can't copy {path} out of {reference}: {last_line(error)}"
            raise TrtbakeError(reason, "Name an image that `build` printed.") from None
        finally:
            self.query("rm", "--volumes", container)

    def entrypoint_of(self, reference: str) -> list[str]:
        """NVIDIA's entrypoint, if the image has it. Any other might not run the command that it is given."""
        words = self.query("image", "inspect", "--format", "{{json .Config}}", reference)
        return re.findall(r'"Entrypoint":\["(/opt/nvidia/[\w./]+)"\]', words)

    def show(self, arguments: Sequence[str], *, failure: TrtbakeError, environment: Mapping[str, str] = {}) -> None:
        """Run a long command with its own progress on stderr. On a terminal it draws bars."""
        command, variables = [*self.command, *arguments], {**os.environ, **environment}
        if sys.stderr.isatty():
            if subprocess.call(command, env=variables, stdout=sys.stderr):
                raise failure
            return
        full = False
        with subprocess.Popen(
            command,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                sys.stderr.write(f"  {line}")
                full |= "no space left on device" in line.lower()
        if process.returncode:
            raise disk_full("Docker's own storage; `docker system prune` frees some") if full else failure
