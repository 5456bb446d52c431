"""Start the subject of a verification. A container gets no network, so a relay leads to it."""

import json
import os
import random
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtbake.errors import TrtbakeError
from trtbake.image.description import PORTS
from trtbake.oci.docker import mount_flag
from trtbake.serve.client import Client
from trtbake.serve.endpoint import Endpoint
from trtbake.serve.launchers import Container, Processes, Subject
from trtbake.serve.server import Server, running
from trtbake.serve.verify.report import Failed
from trtbake_server.manifest import ROOT, Manifest

AGENT = Path(__file__).with_name("agent.py")
RELAY_SECONDS = 120
# Platforms such as OpenShift choose the user themselves.
UID = random.randrange(20000, 60000)
CONFINEMENT = f"no network, uid {UID}, a read-only root and no capabilities"


@dataclass(frozen=True)
class Running:
    manifest: Manifest
    server: Server
    # The image's variables, labels and history, as text to search for secrets.
    configuration: str
    # The command that runs Python where the server's files are, and the bundle's folder there.
    python: Sequence[str]
    root: str

    @property
    def client(self) -> Client:
        return self.server.client

    def ask_agent(self, task: str, **request: object) -> Any:
        command = [*self.python, "-IB", "-c", AGENT.read_text(), task, self.root]
        homes = self.root == ROOT
        done = subprocess.run(command, input=json.dumps({**request, "homes": homes}), capture_output=True, text=True)
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2]
            raise Failed(f"the image's own Python can't read its files: {reason}")
        return json.loads(done.stdout)


def description_of(subject: Subject) -> str:
    if isinstance(subject, Processes):
        return "the image's files, as local processes"
    return "the image's files, mounted on its base" if subject.bundle else "the image"


@contextmanager
def started(subject: Subject, ready_seconds: int, *, confined: bool) -> Iterator[Running]:
    if isinstance(subject, Processes):
        with running(subject.launch(Endpoint())) as server:
            yield Running(subject.manifest, server, subject.configuration, [subject.python], str(subject.bundle))
        return
    docker, relay = subject.docker, f"trtbake-relay-{uuid.uuid4().hex[:8]}"
    flags = [f"--network=container:{relay}", *([f"--user={UID}:{UID}"] if confined else [])]
    if ready_seconds > subject.workload.load_seconds:
        flags.append(f"--env=TRTBAKE_LOAD_TIMEOUT_SECONDS={ready_seconds}")
    python = [*docker.command, "exec", "--interactive", "--user=0:0", relay, "python3"]
    with _relay(subject, relay, confined=confined) as connect:
        configuration = subject.configuration or (
            docker.query("image", "inspect", subject.image) + docker.query("history", "--no-trunc", subject.image)
        )
        with running(subject.launch_with(flags, connect, dict(os.environ), confined=confined)) as server:
            yield Running(subject.manifest, server, configuration, python, ROOT)


@contextmanager
def _relay(subject: Container, name: str, *, confined: bool) -> Iterator[Callable[[], socket.socket]]:
    """A second container owns the network that the server joins, and so outlives the server's stop."""
    with tempfile.TemporaryDirectory(prefix="trtbake-") as folder, tempfile.TemporaryFile() as log:
        path = Path(folder, "socket")
        command = [*subject.run_command(name), "--interactive", "--user=0:0", "--read-only", "--no-healthcheck"]
        command += [mount_flag(Path(folder), "/relay"), *(["--network=none"] if confined else [])]
        command += ["--entrypoint=python3", subject.image, "-IB", "-c", AGENT.read_text()]
        command += ["relay", "/relay/socket", str(PORTS["openai"])]

        def connect() -> socket.socket:
            connection = socket.socket(socket.AF_UNIX)
            try:
                connection.connect(str(path))
            except OSError:
                connection.close()
                raise
            return connection

        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True) as run:
            deadline = time.monotonic() + RELAY_SECONDS
            while not path.exists():
                if run.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise TrtbakeError(
                        f"Docker can't run python3 in {subject.image}: {log.read().decode(errors='replace').strip()}",
                        "Verifying needs a daemon that sees this machine's files.",
                    )
                time.sleep(0.05)
            yield connect
