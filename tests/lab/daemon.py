"""Docker daemons of the tests' own, each with a private socket, store and bridge."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from lab import tools
from lab.services import service
from standin import gpu

# The variable and the label by which a container is known as one client's. gpu_hook.py reads the variable.
CLIENT = "LAB_CLIENT"
MARKING_DOCKER = """#!/bin/sh
case "$1 $2" in "container run" | "container create") shift ;; esac
case $1 in run | create) verb=$1 && shift && set -- "$verb" --env={mark} --label={mark} "$@" ;; esac
exec {docker} "$@"
"""


@dataclass
class Daemon:
    # What a client needs to reach this daemon with the matching `docker` program.
    environment: dict
    folder: Path

    def run(self, *arguments, check=True, **options):
        variables = {**os.environ, **self.environment, **options.pop("env", {})}
        done = subprocess.run(
            ["docker", *map(str, arguments)], env=variables, capture_output=True, text=True, **options
        )
        assert done.returncode == 0 or not check, f"docker {arguments}: {done.stdout[-3000:]}{done.stderr[-3000:]}"
        return done

    def __call__(self, *arguments, **options):
        return self.run(*arguments, **options).stdout.strip()

    def inspect(self, name):
        return json.loads(self("inspect", name))[0]

    def attach_gpus(self, *gpus):
        """Choose what `--gpus` gives to the containers that this client starts from now on."""
        gpu.describe(self.folder / "driver", gpus)

    @property
    def mark(self):
        return {CLIENT: str(self.folder)}

    def containers(self, *flags):
        """The names of this client's containers. Other workers have theirs on the same daemon."""
        return set(self("ps", f"--filter=label={CLIENT}={self.folder}", "--format={{.Names}}", *flags).split())

    def client(self, name):
        """The same daemon with GPUs of its own, through a `docker` that marks the containers it starts."""
        folder = self.folder / name
        gpu.install(folder / "driver")
        shutil.copytree(self.folder / "client", folder / "client")
        path = self.environment["PATH"]
        marking = MARKING_DOCKER.format(mark=f"{CLIENT}={folder}", docker=shutil.which("docker", path=path))
        write_program(folder / "bin/docker", marking)
        return Daemon(self.environment | {"PATH": f"{folder}/bin:{path}", "DOCKER_CONFIG": f"{folder}/client"}, folder)


def write_program(path, text):
    path.parent.mkdir()
    path.write_text(text)
    path.chmod(0o755)


@contextmanager
def _bridge():
    """Without one of its own, a second daemon would take over or delete the host's docker0."""
    ip = tools.debian("bookworm", "iproute2") / "bin/ip" if not shutil.which("ip") else "ip"
    with FileLock(tools.TOOLS / "bridges.lock"):
        routes = subprocess.run([ip, "address"], capture_output=True, text=True, check=True).stdout
        number = next(n for n in range(200, 255) if f"172.29.{n}." not in routes and f"trtbake{n}" not in routes)
        name = f"trtbake{number}"
        # Without a MAC address of its own it borrows a container's. When that one ends, the others' packets get lost.
        bridge = f"link add {name} address 02:42:ac:1d:{number:02x}:01 type bridge"
        for words in (bridge, f"address add 172.29.{number}.1/24 dev {name}"):
            subprocess.run([ip, *words.split()], check=True)
    try:
        yield name
    finally:
        subprocess.run([ip, "link", "delete", name], check=True)


def _programs(current):
    """The folders of the daemon's programs, and buildx if it has one."""
    # Debian's newer runc needs a newer glibc than the host may have.
    helpers = [tools.conda_forge("runc") / "bin", tools.debian("bookworm", "tini") / "usr/bin"]
    if current:
        root = tools.debian("sid", "docker.io", "docker-cli", "docker-buildx", "containerd")
    else:
        root = tools.debian("bookworm", "docker.io", "containerd")
    return [root / "usr/sbin", root / "usr/bin", *helpers], root / "usr/libexec/docker/cli-plugins"


@contextmanager
def docker_daemon(*, current):
    """A current Docker with buildx and the containerd store, or Docker 20.10 with neither."""
    if os.getuid() != 0:
        tools.unavailable("starting a Docker daemon needs root")
    programs, plugins = _programs(current)
    # A short path, since a socket's is limited to about 100 characters.
    with tempfile.TemporaryDirectory(prefix="docker-", ignore_cleanup_errors=True) as name, ExitStack() as stack:
        folder = Path(name)
        stack.callback(unmount_under, folder)
        gpu.install(folder / "driver")
        hook = f"#!{sys.executable} -IS\n{Path(__file__).with_name('gpu_hook.py').read_text()}"
        write_program(folder / "bin/nvidia-container-runtime-hook", hook)
        path = os.pathsep.join(map(str, [*programs, folder / "bin", os.environ["PATH"]]))
        (folder / "client").mkdir()
        (folder / "client/config.json").write_text(json.dumps({"cliPluginsExtraDirs": [str(plugins)]}))
        variables = {"PATH": path, "DOCKER_HOST": f"unix://{folder}/docker.sock", "DOCKER_CONFIG": f"{folder}/client"}
        daemon = Daemon(variables, folder)
        settings = {
            "hosts": [variables["DOCKER_HOST"]],
            "data-root": f"{folder}/data",
            "exec-root": f"{folder}/run",
            "pidfile": f"{folder}/docker.pid",
            "containerd": f"{folder}/containerd.sock",
            "bridge": stack.enter_context(_bridge()),
            "init-path": str(programs[-1] / "tini-static"),
            # The host's firewall and routing stay as they are, so containers on the bridge have no way out.
            **dict.fromkeys(("iptables", "ip6tables", "ip-forward", "ip-masq"), False),
        }
        if current:
            settings |= {"features": {"containerd-snapshotter": True}, "cdi-spec-dirs": [f"{folder}/driver/cdi"]}
        (folder / "daemon.json").write_text(json.dumps(settings))
        (folder / "containerd.toml").write_text(
            f'version = 2\nroot = "{folder}/containerd"\nstate = "{folder}/state"\n'
            'disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
            f'[grpc]\naddress = "{folder}/containerd.sock"\n'
        )
        options = {"env": {**os.environ, "PATH": path, "TMPDIR": name}}
        containerd = ["containerd", "--config", folder / "containerd.toml"]
        stack.enter_context(
            service(containerd, folder / "containerd.log", (folder / "containerd.sock").exists, **options)
        )
        dockerd = ["dockerd", "--config-file", folder / "daemon.json"]
        stack.enter_context(
            service(
                dockerd, folder / "docker.log", lambda: not daemon.run("version", check=False).returncode, **options
            )
        )
        try:
            yield daemon
        finally:
            if containers := daemon("ps", "--all", "--quiet").split():
                daemon.run("rm", "--force", *containers, check=False)


def unmount_under(folder):
    points = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()]
    for point in sorted((point for point in points if point.startswith(f"{folder}/")), reverse=True):
        subprocess.run(["umount", "--lazy", point], check=False)
