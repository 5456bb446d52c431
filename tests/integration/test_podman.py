"""Real Podman, behind a `docker` shim and under its own name."""

import json
import os
import shutil

import pytest
import requests

from integration.deploy.host import check
from integration.shipping.guarded import PASSWORD, USER, guarded_registry
from integration.shipping.models import ANSWER, CHECKS, parrot
from lab.podman import path_without_docker, podman_engine, program_folder
from lab.project import DIRECTLY, Project
from lab.python_base import load_python_base
from lab.services import free_offset, wait_for
from trtbake.image.description import HEALTH
from trtbake.oci.docker import Docker
from trtbake.toolchains.cpu import apt_base


@pytest.fixture(scope="module")
def podman():
    with podman_engine() as engine:
        yield engine


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, podman):
    with guarded_registry(folder := tmp_path_factory.mktemp("guarded")) as registry:
        # For trtbake, and for Podman, which has a home of its own.
        for settings in ("client", ".config/containers"):
            (trusted := podman.folder / settings / "certs.d" / registry.address).mkdir(parents=True)
            shutil.copy(registry.authority, trusted)
        yield registry
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def project(tmp_path_factory, podman, guarded, shared_cache):
    podman("tag", load_python_base(podman), apt_base.NAME)
    project = Project(tmp_path_factory.mktemp("project"), {**podman.environment, "TRTBAKE_CACHE": str(shared_cache)})
    entry = {"source": parrot(project.folder / "tiny"), "gpu": "cpu", "checks": CHECKS}
    return project.write({"shim": entry, "plain": entry}, registry=f"{guarded.address}/team")


def health_check(podman, image):
    return json.loads(podman("image", "inspect", "--format={{json .HealthCheck}}", image))["Test"]


def test_podman_is_known_behind_a_script_and_behind_a_link(podman, tmp_path, monkeypatch):
    (tmp_path / "docker").symlink_to(program_folder() / "podman")
    for name, value in podman.environment.items():
        monkeypatch.setenv(name, value)
    for path in (podman.environment["PATH"], f"{tmp_path}:{podman.environment['PATH']}"):
        monkeypatch.setenv("PATH", path)
        engine = Docker.connect()
        assert engine.podman and engine.version.startswith("5.8.") and not engine.has_buildx


@pytest.mark.slow
def test_behind_the_shim_an_image_is_built_pushed_with_podmans_login_and_deployed(project, podman, guarded):
    image = project.build("shim")
    assert health_check(podman, image) == ["CMD", *HEALTH.command]

    assert "login" in project.run("build", "shim", "--push", expect=1).stderr
    podman("login", "--username", USER, "--password-stdin", guarded.address, input=PASSWORD)
    assert project.build("shim", "--push") == image

    offset, variables = free_offset(), os.environ | podman.environment
    command = project.run("deploy", image, "--to", "docker", "--port-offset", offset).stdout
    assert "@sha256:" in command
    check("sh", "-c", command, env=variables)
    wait_for(
        lambda: not podman.run("healthcheck", "run", "shim", check=False).returncode,
        lambda: podman.run("logs", "shim").stderr,
    )
    question = {"model": "shim", "messages": [{"role": "user", "content": "Hello"}]}
    answer = requests.post(f"http://127.0.0.1:{9000 + offset}/v1/chat/completions", json=question).json()
    assert answer["choices"][0]["message"]["content"] == ANSWER
    podman("rm", "--force", "--time=0", "shim")


@pytest.mark.slow
def test_with_no_docker_a_loaded_image_keeps_its_health_check_answers_and_is_pushed(project, podman, guarded, tmp_path):
    variables = {
        "PATH": path_without_docker(podman, tmp_path / "bin"),
        "REGISTRY_AUTH_FILE": str(tmp_path / "logins.json"),
        "XDG_RUNTIME_DIR": str(tmp_path),
    }
    image = project.build("plain", DIRECTLY, **variables)
    assert health_check(podman, image) == ["CMD", *HEALTH.command]
    assert project.run("run", "plain", "--prompt", "Hello", **variables).stdout.strip() == ANSWER

    login = ["podman", "login", "--username", USER, "--password-stdin", guarded.address]
    check(*login, input=PASSWORD, env=os.environ | podman.environment | variables)
    assert project.build("plain", "--push", "--no-verify", **variables) == image
    assert json.loads(project.run("inspect", "--json", image, **variables).stdout)["images"][0]["digest"]
