"""A command on the far side, which outlives the connection that started it.

Its folder holds its input, its output and in the end its status. A keeper process runs it. Locks tell whether the
keeper lives and whether anyone follows, so a process that is killed leaves nothing that misleads.
"""

import fcntl
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from trtbake import assets
from trtbake.bake.host import DESTINATION_VARIABLE
from trtbake.deploy.docker_run import shifted_ports
from trtbake.diagnostics.journal import journal
from trtbake.errors import TrtbakeError
from trtbake.files import alone_in, cache_root, fingerprint, hold, write_atomically
from trtbake.serve.endpoint import LOOPBACK
from trtbake.ship.carrying import python_running
from trtbake.ship.remote.arrival import kept, libraries
from trtbake.ship.remote.copies import copy_of
from trtbake.ship.remote.secrets import Secrets, environment_with
from trtbake.ship.remote.wire import INTERRUPTED, Request

POLL_SECONDS = 0.1
# They move a server's ports away from the usual ones, and keep them below those that the kernel hands out.
OFFSETS = range(22_000, 23_700, 4)
KEEPER = "from trtbake.ship.remote.job import keep; keep(sys.argv[1])"
COMMAND = (
    "from trtbake.ship.remote.job import link_logs; link_logs(sys.argv.pop(1)); "
    "from trtbake.cli import main; main(sys.argv.pop(1))"
)


@dataclass(frozen=True)
class Job:
    folder: Path

    @property
    def request(self) -> Request:
        return Request(**json.loads((self.folder / "request.json").read_bytes()))

    @property
    def project(self) -> Path:
        return self.folder / "project" / self.request.folder

    @property
    def port_offset(self) -> int:
        return int((self.folder / "offset").read_text())

    @property
    def status(self) -> int | None:
        return int(path.read_text()) if (path := self.folder / "status").exists() else None

    @property
    def runs(self) -> bool:
        return self._is_locked("running")

    @property
    def is_followed(self) -> bool:
        return self._is_locked("followed")

    def _is_locked(self, name: str) -> bool:
        # One asks at a time, or each would take the other for a holder.
        with alone_in(self.folder), (self.folder / name).open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def share(self, name: str) -> int:
        """A descriptor that holds one of the locks until it is closed."""
        fcntl.flock(descriptor := os.open(self.folder / name, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_SH)
        return descriptor

    def stop(self) -> None:
        (self.folder / "stop").touch()

    def dismiss(self) -> None:
        """Its result has arrived, so the same command starts anew."""
        with alone_in(self.folder.parent):
            self.stop()
            if not self.is_followed:
                shutil.rmtree(self.folder, ignore_errors=True)


def find_or_start(request: Request, secrets: Secrets) -> tuple[Job, int, bool]:
    """The job, the descriptor by which this process follows it, and whether it is an earlier command's."""
    asked = [assets.PACKAGE.parents[1].name, request.arguments, request.texts, request.files]
    identity = fingerprint(asked)[:16]
    (jobs := cache_root() / "remote" / "jobs").mkdir(exist_ok=True)
    with alone_in(jobs):
        for job in map(Job, jobs.glob(f"{identity}-*")):
            # A server or a look at the machine is of use only while it is fresh.
            keeps_its_result = not request.serves and request.arguments[0] != "doctor"
            if not (job.folder / "stop").exists() and (job.runs or (keeps_its_result and job.status is not None)):
                return Job(kept("jobs", job.folder.name)), job.share("followed"), True
        job = Job(kept("jobs", f"{identity}-{uuid.uuid4().hex[:8]}"))
        _lay_out(job, request)
        following = job.share("followed")
        _start_keeper(job, secrets)
    return job, following, False


def _lay_out(job: Job, request: Request) -> None:
    (job.folder / "request.json").write_text(json.dumps(asdict(request)))
    (project := job.project).mkdir(parents=True)
    for name, text in request.texts.items():
        (project / name).write_bytes(text.encode())
    for name, (digest, _) in request.files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # Two paths may lead to one file.
            (project / name).symlink_to(copy_of(digest))
    for name in ("out", "err"):
        (job.folder / name).touch()
    if request.serves:
        (job.folder / "offset").write_text(str(_free_offset()))


def _free_offset() -> int:
    for offset in random.sample(OFFSETS, len(OFFSETS)):
        with suppress(OSError), ExitStack() as stack:
            for port in shifted_ports(offset).values():
                stack.enter_context(socket.create_server((LOOPBACK, port)))
            return offset
    raise TrtbakeError("no ports are free for the server", "Stop some of the servers there.")


def _start_keeper(job: Job, secrets: Secrets) -> None:
    running = job.share("running")
    with (job.folder / "err").open("ab") as log:
        keeper = subprocess.Popen(
            [*python_running(KEEPER, libraries()), job.folder],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[running],
            start_new_session=True,
        )
    os.close(running)
    if keeper.stdin:
        with keeper.stdin:
            keeper.stdin.write(json.dumps(asdict(secrets)).encode())


def keep(folder: str) -> None:
    """The keeper's program."""
    job = Job(Path(folder))
    request, secrets = job.request, Secrets(**json.load(sys.stdin))
    for used in (job.folder, assets.PACKAGE.parents[1], *(copy_of(one).parent for one, _ in request.files.values())):
        hold(used)
    variables = environment_with(secrets, job.folder, job.project) | dict(request.variables)
    arguments = list(request.arguments)
    if request.serves:
        arguments.insert(arguments.index("--"), f"--port-offset={job.port_offset}")
    with (job.folder / "out").open("ab") as out:
        command = subprocess.Popen(
            [*python_running(COMMAND, libraries()), job.folder / "logs", request.program, *arguments],
            cwd=job.project,
            env=variables | {DESTINATION_VARIABLE: request.host},
            stdin=subprocess.DEVNULL,
            stdout=out,
        )
    told = False
    while command.returncode is None:
        # A server prints its addresses when it is ready. The build before that is worth finishing for nobody.
        if request.serves and (job.folder / "out").stat().st_size and not job.is_followed:
            job.stop()
        if not told and (told := (job.folder / "stop").exists()):
            command.terminate()
        with suppress(subprocess.TimeoutExpired):
            command.wait(POLL_SECONDS)
    # A command that is stopped in its first moments has no handler for that yet.
    status = INTERRUPTED if told and command.returncode < 0 else command.returncode
    write_atomically(job.folder / "status", str(status))


def link_logs(link: str) -> None:
    """Called in the command's process, which alone knows where its report will be."""
    Path(link).symlink_to(journal.folder)
