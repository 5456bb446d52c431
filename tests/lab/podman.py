"""A Podman of the tests' own, with a private store, and a network that needs no change to the host's firewall."""

import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from lab import tools
from lab.daemon import Daemon, unmount_under, write_program

# What Debian's and Fedora's podman-docker do.
SHIM = '#!/bin/sh\necho "Emulate Docker CLI using podman." >&2\nexec podman "$@"\n'
# No variable names the signature policy, and the tests' other programs need the real home.
IN_OWN_HOME = '#!/bin/sh\nHOME={home} exec {podman} "$@"\n'


def program_folder():
    return tools.conda_forge("podman=5.8") / "bin"


def _toml(sections):
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in values.items())
        for name, values in sections.items()
    )


def _settings(folder, root):
    containers = {
        "netns": "slirp4netns",
        "log_driver": "k8s-file",
        # Podman's own are above what a nested host may grant.
        "default_ulimits": ["nofile=4096:4096", "nproc=4096:4096"],
        "seccomp_profile": root / "share/containers/seccomp.json",
    }
    engine = {
        "runtime": "runc",
        "cgroup_manager": "cgroupfs",
        "events_logger": "none",
        "lock_type": "file",
        "tmp_dir": folder / "libpod",
        "helper_binaries_dir": [root / "bin", root / "lib/podman", root / "libexec/podman"],
    }
    network = {"network_backend": "netavark", "network_config_dir": folder / "networks"}
    storage = {"driver": "overlay", "graphroot": folder / "store", "runroot": folder / "run"}
    return {
        "CONTAINERS_CONF": _toml({"containers": containers, "engine": engine, "network": network}),
        "CONTAINERS_STORAGE_CONF": _toml({"storage": storage}),
        # Empty, so that no public registry is asked for a short name.
        "CONTAINERS_REGISTRIES_CONF": "",
    }


@contextmanager
def podman_engine():
    """Its `docker` is the shim."""
    if os.getuid() != 0:
        tools.unavailable("this Podman needs root")
    root = program_folder().parent
    with tempfile.TemporaryDirectory(prefix="podman-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        write_program(folder / "shim/docker", SHIM)
        write_program(folder / "bin/podman", IN_OWN_HOME.format(home=folder, podman=root / "bin/podman"))
        (folder / ".config/containers").mkdir(parents=True)
        (folder / ".config/containers/policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        variables = {
            "PATH": f"{folder}/shim:{folder}/bin:{root}/bin:{os.environ['PATH']}",
            "XDG_RUNTIME_DIR": name,
            "DOCKER_CONFIG": f"{folder}/client",
        }
        for variable, text in _settings(folder, root).items():
            variables[variable] = str(folder / variable.lower())
            Path(variables[variable]).write_text(text)
        engine = Daemon(variables, folder)
        try:
            yield engine
        finally:
            engine.run("rm", "--all", "--force", "--time=0", check=False)
            unmount_under(folder)


def path_without_docker(engine, folder):
    """The engine's PATH, as links in `folder` to every program but `docker`."""
    folder.mkdir()
    for place in engine.environment["PATH"].split(os.pathsep):
        for program in Path(place).glob("*"):
            if program.name != "docker" and not (folder / program.name).is_symlink():
                (folder / program.name).symlink_to(program)
    return str(folder)
