"""The Docker or Podman engine of this host."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from python_on_whales import DockerClient
from python_on_whales.exceptions import DockerException
from python_on_whales.utils import run

from trtbake import progress
from trtbake.diagnostics.journal import journal
from trtbake.errors import Refused, TrtbakeError, disk_full
from trtbake.files import cache_root
from trtbake.oci.reference import is_loopback

GPU_FIX = (
    "Install NVIDIA's driver and container toolkit, so that `docker run --gpus all IMAGE nvidia-smi` works. "
    "An entry with `gpu: cpu` needs no GPU."
)
SNAP_FIX = (
    "Docker from a snap sees neither /tmp nor the hidden folders of your home. Set TMPDIR, TRTBAKE_CACHE and "
    "HF_HOME to folders such as ~/trtbake/tmp, ~/trtbake/cache and ~/trtbake/hub, or install Docker with apt."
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
            fix = "Install Docker 20.10 or later, or use a machine that has it with --ssh USER@HOST."
            raise NoDocker("neither docker nor podman is installed", fix)
        self.command = [program]
        self.client = DockerClient(client_call=self.command)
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
    def podman(self) -> bool:
        """`docker` may be a script that starts Podman, or a link to it. Podman then says `docker`, with a small d."""
        said = subprocess.run([*self.command, "--version"], capture_output=True, text=True).stdout
        return bool(re.search(r"^(podman\S*|docker) version", said, re.MULTILINE))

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

    def require_shared_folders(self) -> None:
        """Assembling and verifying hand Docker files from these, and come only after the compiling."""
        if not self.podman and (hidden := self._hidden_folders):
            raise Refused(f"Docker can't read {' or '.join(hidden)}", SNAP_FIX)

    @cached_property
    def _hidden_folders(self) -> list[str]:
        folders = {"TMPDIR": Path(tempfile.gettempdir()), "TRTBAKE_CACHE": cache_root()}
        return [f"{folder} ({variable})" for variable, folder in folders.items() if not self._can_read(folder)]

    def _can_read(self, folder: Path) -> bool:
        """The client opens a file of variables before it finds that `/` is no image, so nothing is made."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            done = subprocess.run([*self.command, "create", f"--env-file={file.name}", "/"], capture_output=True)
            return os.fsencode(file.name) not in done.stderr

    @cached_property
    def rootless(self) -> bool:
        return os.getuid() != 0 if self.podman else "rootless" in self.query("info", "-f", "{{.SecurityOptions}}")

    @cached_property
    def has_buildx(self) -> bool:
        return not self.podman and self.client.buildx.is_installed()

    @property
    def plain_build(self) -> list[str]:
        """The command without buildx. Podman's usual format has no place for the health check."""
        return ["build", "--format=docker"] if self.podman else ["build"]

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

    def show(
        self, arguments: Sequence[str], *, failure: TrtbakeError, environment: Mapping[str, str] = {}, bars: bool = True
    ) -> None:
        """Run a long command with its own progress on stderr. Where it draws bars on a terminal, no log is kept."""
        command, variables = [*self.command, *arguments], {**os.environ, **environment}
        if bars and sys.stderr.isatty():
            if subprocess.call(command, env=variables, stdout=sys.stderr):
                raise failure
            return
        full = False
        with (
            journal.log(f"docker {arguments[0]}", shown=True) as log,
            subprocess.Popen(
                command,
                env=variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as process,
        ):
            for line in process.stdout or ():
                sys.stderr.write(f"  {line}")
                log(line)
                full |= "no space left on device" in line.lower()
        if process.returncode:
            raise disk_full("Docker's own storage; `docker system prune` frees some") if full else failure
