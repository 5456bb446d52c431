"""Compile in a container of the base image: network off, weights read-only, and no token."""

import os
import re
from dataclasses import dataclass
from functools import cached_property

from trtbake import assets
from trtbake.compiler.executor import LIBRARIES_DIR, MODEL_DIR, PROGRAM_DIR, SHARED_MEMORY, WORK_DIR, Invocation
from trtbake.errors import Refused, TrtbakeError
from trtbake.oci.base import Base
from trtbake.oci.docker import GPU_FIX, SNAP_FIX, Docker, gpu_failure, mount_flag, remote_daemon


@dataclass
class ContainerExecutor:
    docker: Docker
    base: Base
    no_gpu_fix: str = GPU_FIX

    def __post_init__(self) -> None:
        self.name = self.base.name
        self.identity: str | None = self.base.identity

    @cached_property
    def _base_entrypoint(self) -> list[str]:
        """NVIDIA's sets up CUDA's forward compatibility, so it runs where the base has one."""
        return self.docker.entrypoint_of(self.base.reference)

    def translate(self, word: str) -> str:
        return word

    def launch(self, invocation: Invocation) -> tuple[list[str], dict[str, str]]:
        self.docker.require_local()
        self.docker.require_shared_folders()
        self.base.pull_if_missing(self.docker)
        # Each file is mounted by itself: a Hub snapshot is a folder of links, and the loader opens every
        # weight file that it finds.
        read_only = {f"{MODEL_DIR}/{name}": path for name, path in invocation.model.items()}
        read_only |= {f"{PROGRAM_DIR}/{path.name}": path for path in (assets.PACKAGE, assets.SERVER_PACKAGE)}
        variables = dict(invocation.environment)
        if invocation.libraries:
            read_only[LIBRARIES_DIR] = invocation.libraries
            variables["PYTHONPATH"] = LIBRARIES_DIR
        # In a rootless engine the container's root is this user already.
        user = "0:0" if self.docker.rootless else f"{os.getuid()}:{os.getgid()}"
        command = [
            *self.docker.command,
            "run",
            "--rm",
            "--interactive",
            "--network=none",
            f"--shm-size={SHARED_MEMORY}",
        ]
        command += [
            f"--user={user}",
            f"--workdir={WORK_DIR}",
            "--security-opt=label=disable",
            "--entrypoint=",
        ]
        command += self.docker.gpu_flags if invocation.gpu else []
        command += [f"--env={name}={value}" for name, value in variables.items()]
        command += [mount_flag(invocation.work, WORK_DIR)]
        command += [f"{mount_flag(path, place)},readonly" for place, path in read_only.items()]
        chain = self._base_entrypoint if invocation.gpu else []
        return [*command, self.base.reference, *chain, *invocation.command], dict(os.environ)

    def explain(self, output: str) -> TrtbakeError | None:
        if found := re.search(r"bind source path does not exist: *(.*)", output):
            remote = remote_daemon(f"the Docker daemon can't see this machine's files, such as {found[1].strip()}")
            return Refused(remote.reason, f"{remote.fix} {SNAP_FIX}")
        if re.search(r"exec.*python3.*(not found|no such file)", output, re.IGNORECASE):
            return Refused(f"{self.name} has no python3", "Correct `base_image`, or remove it.")
        return gpu_failure(output)
