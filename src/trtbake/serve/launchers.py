"""The two ways to start a server on this machine: as a container, or as a bundle's processes."""

import socket
import subprocess
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trtbake.deploy import docker_run
from trtbake.deploy.workload import Workload
from trtbake.image import description
from trtbake.oci.docker import Docker, mount_flag
from trtbake.progress import warn
from trtbake.serve.endpoint import Endpoint
from trtbake.serve.server import Launch
from trtbake_server.manifest import ROOT, Manifest

UNLIMITED_LOCKING = "--ulimit=memlock=-1"


@dataclass(frozen=True)
class Processes:
    # What reports call it.
    name: str
    manifest: Manifest
    bundle: Path
    python: str
    # The variables, labels and history of the image that the bundle is for.
    configuration: str = ""
    # The entry's `env`.
    baked: Mapping[str, str] = field(default_factory=dict)

    def launch(self, endpoint: Endpoint) -> Launch:
        variables = {f"TRTBAKE_{name.upper()}_PORT": str(port) for name, port in endpoint.ports.items()}
        # Byte code must not land in the bundle, whose files are shared with other cache entries.
        variables |= {"TRTBAKE_HOST": endpoint.host, "PYTHONDONTWRITEBYTECODE": "1"}
        command = [self.python, str(self.bundle / "entrypoint" / "trtbake_server")]
        variables = {**self.baked, **endpoint.variables, **variables}
        return Launch(command, variables, endpoint.connect, self.manifest.served_names[0])

    def tokenizer(self, scratch: Path) -> Path:
        return self.bundle / "tokenizer"


@dataclass(frozen=True)
class Container:
    workload: Workload
    docker: Docker
    # What Docker is given. With a bundle it is the base, so that the engine is not copied into Docker's store.
    image: str
    bundle: Path | None = None
    # Only for a bundle, since Docker knows that of an image.
    configuration: str = ""

    @property
    def name(self) -> str:
        return self.workload.record.reference

    @property
    def manifest(self) -> Manifest:
        return self.workload.manifest

    def launch(self, endpoint: Endpoint) -> Launch:
        flags = [f"--publish={ports}" for ports in docker_run.port_mappings(endpoint.host, endpoint.ports)]
        # Docker takes the value from its own environment, as anyone can read a command line.
        flags += ["--env=TRTBAKE_API_KEY"] if endpoint.api_key else []
        return self.launch_with(flags, endpoint.connect, endpoint.variables)

    def launch_with(
        self,
        flags: Sequence[str],
        connect: Callable[[], socket.socket],
        variables: dict[str, str],
        *,
        confined: bool = True,
    ) -> Launch:
        """The container as `deploy` describes it. `flags` say how it is reached, and win over those."""
        name, (program, *arguments) = f"trtbake-{uuid.uuid4().hex[:8]}", description.ENTRYPOINT
        command = self.run_command(name)
        left_out = [*(() if confined else docker_run.CONFINEMENT)]
        deployed = docker_run.container_flags(self.workload, self.docker.gpu_flags)
        if UNLIMITED_LOCKING in deployed and not self._can_lock_memory():
            warn("this Docker daemon can't lift the limit on locked memory, so the server starts with it")
            left_out.append(UNLIMITED_LOCKING)
        if self.bundle:
            # First, as an image's own variables give way to those that it is started with.
            baked = description.environment(self.workload.record.labels)
            command += [f"--env={variable}={value}" for variable, value in baked.items()]
        command += [flag for flag in deployed if flag not in left_out]
        if self.bundle:
            command += [f"--user={description.USER}", f"--entrypoint={program}"]
        command += [*flags, self.image, *(arguments if self.bundle else ())]
        remove = [*self.docker.command, "rm", "--force", "--volumes", name]
        return Launch(command, variables, connect, self.manifest.served_names[0], remove)

    def run_command(self, name: str) -> list[str]:
        """The start of a `docker run` that sees the server's files. The image is pulled now, if need be."""
        self.docker.pull_if_missing(self.image)
        mounts = [f"{mount_flag(self.bundle, ROOT)},readonly"] if self.bundle else []
        # SELinux would keep the container from mounted files, and under Podman from the GPU.
        return [*self.docker.command, "run", "--rm", f"--name={name}", "--security-opt=label=disable", *mounts]

    def _can_lock_memory(self) -> bool:
        command = [*self.docker.command, "run", "--rm", "--network=none", UNLIMITED_LOCKING, "--entrypoint=true"]
        return not subprocess.run([*command, self.image], capture_output=True).returncode

    def tokenizer(self, scratch: Path) -> Path:
        """Only for a whole image. A bundle on its base is verified, and never measured."""
        self.docker.pull_if_missing(self.image)
        self.docker.copy_out(self.image, f"{ROOT}/tokenizer", scratch)
        return scratch / "tokenizer"


Subject = Container | Processes
