"""One connection through the user's own ssh, with its configuration, its questions and its host-key checks."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trtbake.errors import Refused, TrtbakeError
from trtbake.serve.endpoint import LOOPBACK
from trtbake.ship.carrying import own_code
from trtbake.ship.remote.wire import BEAT_SECONDS, GREETING, SILENT_SECONDS, Closed, Wire

NO_PYTHON, SSH_FAILED = 97, 255
PYTHONS = "python3 python3.12 python3.11 python3.13 python3.14"
# One line in single quotes, with no backslash or exclamation mark, is read alike by every login shell.
FAR_COMMAND = (
    f"""sh -c 'for python in {PYTHONS}; do """
    """$python -Ic "import sys; sys.exit(sys.version_info < (3, 11))" </dev/null 2>/dev/null && """
    """exec $python -Ic "import json, sys; exec(json.loads(sys.stdin.buffer.readline()))"; """
    f"""done; exit {NO_PYTHON}'"""
)
# Ctrl-C goes to ssh too, which must live to pass it on. In a session of its own it could not ask for a password.
DEAF_TO_CTRL_C = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh"]
PARTING_SECONDS = 10


def find_ssh(destination: str) -> str:
    if not destination or destination.startswith("-") or re.search(r"[\s\0-\x1f]|@-|@$", destination):
        fix = "Write USER@HOST, or a Host of ~/.ssh/config. A port, a key and other options belong in that file."
        raise Refused(f"--ssh: `{destination}` is not a destination", fix)
    if re.fullmatch(r"[^:]+:\d+", destination):
        raise Refused(f"--ssh: ssh takes no port in `{destination}`", f"Write ssh://{destination}.")
    if not (program := shutil.which("ssh")):
        raise Refused("--ssh needs ssh, which is not on the PATH", "Install OpenSSH's client.")
    return program


@dataclass(frozen=True)
class Connection:
    destination: str
    program: str
    wire: Wire
    control: Path

    def forward(self, ports: Mapping[int, int]) -> None:
        """From this machine's loopback to that one's."""
        flags = [f"-L{LOOPBACK}:{here}:{LOOPBACK}:{there}" for here, there in ports.items()]
        # With the user's configuration, this would ask for the forwardings in it once more.
        command = [self.program, "-F/dev/null", f"-S{self.control}", "-Oforward", *flags, "--", self.destination]
        if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL):
            raise TrtbakeError("ssh could not forward the ports", "Its reason is above. --port-offset moves them.")


@contextmanager
def connected(destination: str, *, forwards: bool) -> Iterator[Connection]:
    program = find_ssh(destination)
    options = {
        "RemoteCommand": "none",
        "ServerAliveInterval": BEAT_SECONDS,
        "ServerAliveCountMax": SILENT_SECONDS // BEAT_SECONDS,
    }
    # Not in TMPDIR, which may be longer than a socket's path can be.
    with tempfile.TemporaryDirectory(prefix="trtbake-", dir="/tmp") as folder:
        control = Path(folder, "ssh")
        if forwards:  # A connection that others share would keep the ports after this command.
            options |= {"ControlMaster": "yes", "ControlPath": control, "ControlPersist": "no"}
        command = [program, "-T", *(f"-o{name}={value}" for name, value in options.items()), "--", destination]
        ssh = subprocess.Popen([*DEAF_TO_CTRL_C, *command, FAR_COMMAND], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert ssh.stdin and ssh.stdout
        try:
            wire = Wire(ssh.stdout, ssh.stdin)
            with suppress(Closed):
                start = json.dumps(Path(__file__).with_name("start.py").read_text())
                wire.write(f"{start}\n{len(own_code())}\n".encode() + own_code())
            if GREETING not in ssh.stdout:
                raise _not_started(destination, ssh.wait())
            yield Connection(destination, program, wire, control)
            with suppress(subprocess.TimeoutExpired):
                ssh.wait(PARTING_SECONDS)
        finally:
            ssh.terminate()
            ssh.wait()
            with suppress(OSError), ssh.stdout:
                ssh.stdin.close()


def _not_started(destination: str, status: int) -> TrtbakeError:
    if status == NO_PYTHON:
        fix = "Install one there, with pip. On Ubuntu 22.04: `sudo apt install python3.11 python3-pip`."
        return Refused(f"{destination} has no Python 3.11 or later on its PATH", fix)
    if status == SSH_FAILED:
        fix = f"Its reason is above. Make `ssh {destination} true` work first."
        return Refused(f"ssh could not connect to {destination}", fix)
    fix = "Any reason is above. The account needs a shell that runs commands, on Linux."
    return TrtbakeError(f"trtbake did not start on {destination} (exit {status})", fix)
