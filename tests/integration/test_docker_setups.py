"""Docker as it is found on users' hosts: confined to a snap, or without buildx behind a registry that refuses."""

import http.client
import shlex
import shutil

import pytest

from integration.shipping.models import parrot
from integration.shipping.proxy import proxying, status
from lab.daemon import write_program
from lab.python_base import load_python_base

# A snap's client has a /tmp of its own, and is denied the home's hidden folders. Here both look empty to it.
CONFINED_DOCKER = """#!/bin/sh
exec unshare --mount sh -c 'for folder in {hidden}; do mount -t tmpfs tmpfs $folder; done; exec {docker} "$@"' sh "$@"
"""


@pytest.mark.parametrize("executor", ["docker", "buildkit"])
@pytest.mark.parametrize("hidden", [("TMPDIR", "TRTBAKE_CACHE"), ("TMPDIR",)], ids=["both", "tmp"])
def test_docker_from_a_snap_is_found_out_before_compiling(project, docker, apt_image, tmp_path, hidden, executor):
    folders = {"TMPDIR": tmp_path / "tmp", "TRTBAKE_CACHE": tmp_path / ".cache"}
    for folder in folders.values():
        folder.mkdir()
    path, places = docker.environment["PATH"], shlex.join(str(folders[name]) for name in hidden)
    write_program(
        tmp_path / "bin/docker", CONFINED_DOCKER.format(hidden=places, docker=shutil.which("docker", path=path))
    )
    project.write({"snap": {"source": parrot(project.folder / "tiny"), "gpu": "cpu"}})
    variables = {name: str(folder) for name, folder in folders.items()} | {"PATH": f"{tmp_path}/bin:{path}"}
    message = project.run("build", "snap", "--executor", executor, expect=2, **variables).stderr
    assert f"Docker can't read {' or '.join(f'{folders[name]} ({name})' for name in hidden)}\n" in message
    assert "snap sees neither" in message and "Running" not in message


@pytest.mark.slow
@pytest.mark.on_daemon("old_docker")
def test_without_buildx_a_pulled_base_needs_no_registry(project, docker, registry):
    with proxying(lambda: http.client.HTTPConnection(registry)) as proxy:
        docker("tag", load_python_base(docker), base := f"{proxy.address}/refusing/base:1")
        docker("push", base)
        entry = {"source": parrot(project.folder / "tiny"), "gpu": "cpu", "base_image": base}
        project.write({"denied": entry, "failing": entry}).run("lock")
        for name, code in (("denied", 403), ("failing", 503)):
            proxy.reset()
            proxy.inject("", status(code), times=100)
            done = project.run("build", name, "--locked", TRTBAKE_REGISTRY_ATTEMPTS="1")
            assert f"so Docker's copy of {base} is used" in done.stderr
            assert docker.inspect(done.stdout.strip())["Config"]["User"] == "1000:1000"
