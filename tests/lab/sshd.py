"""A real sshd on loopback, with its own keys, accounts and home folder, and an `ssh` whose configuration names it."""

import ast
import os
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lab import tools
from lab.daemon import write_program
from lab.services import free_port, service

ALIAS = "rented"
# In a mount namespace of its own. sshd wants an account and /var/empty, which the host need not have.
START = """set -e
mount --bind {folder}/passwd /etc/passwd
mount --rbind /var {folder}/var
mount -t tmpfs -o mode=755 none /var
ln -s {folder}/var/* /var
rm -f /var/empty
mkdir /var/empty
mount -t tmpfs none {hidden}
exec {sshd} -D -e -f {folder}/sshd_config
"""
# It notes its process id, so that a test can cut the connection.
CLIENT = """#!/bin/sh
case "$*" in *-Oforward*) ;; *) echo $$ >{folder}/ssh.pid ;; esac
exec {ssh} -F {folder}/ssh_config "$@"
"""


@dataclass(frozen=True)
class Machine:
    folder: Path
    port: int

    @property
    def home(self):
        """All that the far side writes is under it."""
        return self.folder / "home"

    @property
    def client_programs(self):
        return self.folder / "bin"

    def set_variables(self, variables):
        """For the logins that follow."""
        (self.home / ".ssh/environment").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))

    def client_pid(self):
        return int((self.folder / "ssh.pid").read_text())

    def processes(self):
        """The command line and the variables of each process that a login started, by its id."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"\0HOME={self.home}\0".encode() in b"\0" + (variables := (folder / "environ").read_bytes()):
                    found[int(folder.name)] = (folder / "cmdline").read_bytes() + variables
        return found

    def places_of(self, *secrets):
        """The files and processes that show any of them."""
        files = (Path(parent, name) for parent, _, names in os.walk(self.home) for name in names)
        places = [pid for pid, text in self.processes().items() if any(one.encode() in text for one in secrets)]
        for path in (self.folder / "log", *files):
            with suppress(FileNotFoundError):
                content = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
                places += [path] * any(one.encode() in content for one in secrets)
        return places


def pip_variables():
    """What this host's pip needs to reach its index, for an account with another home."""
    listed = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True, check=True)
    settings = (line.partition("=") for line in listed.stdout.splitlines())
    variables = {f"PIP_{key.split('.')[-1].replace('-', '_').upper()}": ast.literal_eval(v) for key, _, v in settings}
    passed_on = ("SSL_CERT_FILE", "CA_BUNDLE", "_PROXY")
    return variables | {name: value for name, value in os.environ.items() if name.upper().endswith(passed_on)}


@contextmanager
def far_machine(folder, *, hidden):
    """Its logins can't see what is in the folder `hidden`."""
    if os.getuid() != 0:
        tools.unavailable("starting sshd needs root")
    programs, machine = tools.conda_forge("openssh") / "bin", Machine(folder, free_port())
    for name in ("var", "home/.ssh", "home/tmp"):
        (folder / name).mkdir(parents=True)
    for name in ("host", "user"):
        subprocess.run([programs / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "passwd").write_text(f"renter:*:0:0::{machine.home}:/bin/bash\nsshd:*:74:74::/var/empty:/bin/false\n")
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{machine.port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{machine.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nPasswordAuthentication no\nPermitUserEnvironment yes\nPerSourcePenalties no\n"
    )
    (folder / "ssh_config").write_text(
        f"Host stranger\n  UserKnownHostsFile /dev/null\nHost {ALIAS} stranger\n  User renter\n"
        f"Host *\n  HostName 127.0.0.1\n  Port {machine.port}\n  IdentityFile {folder}/user\n  IdentityAgent none\n"
        f"  UserKnownHostsFile {folder}/known_hosts\n  GlobalKnownHostsFile /dev/null\n  BatchMode yes\n"
    )
    quoted = {"folder": folder, "hidden": hidden, "ssh": programs / "ssh", "sshd": programs / "sshd"}
    quoted = {name: shlex.quote(str(path)) for name, path in quoted.items()}
    write_program(machine.client_programs / "ssh", CLIENT.format(**quoted))

    def listens():
        with socket.create_connection(("127.0.0.1", machine.port)):
            return True

    command = [tools.host_program("unshare"), "--mount", "sh", "-c", START.format(**quoted)]
    with service(command, folder / "log", listens):
        try:
            yield machine
        finally:
            for pid in machine.processes():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
