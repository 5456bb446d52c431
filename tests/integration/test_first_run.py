"""What a new user does: the README's first command, from a checkout, a wheel and a git URL."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from lab import tools
from lab.services import free_port
from lab.tiny_model import tiny_model

QUESTION = ("run", "smollm2-cpu", "--prompt", "What is the capital of Denmark?")


def call(*command, cwd, **variables):
    done = subprocess.run(command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]
    return done


@pytest.fixture
def clone(tmp_path):
    """The working tree as a repository of its own, so that changes not yet committed are tested too."""
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=tools.CHECKOUT).stdout
    for name in (name for name in listed.split("\0") if (tools.CHECKOUT / name).is_file()):
        (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tools.CHECKOUT / name, tmp_path / "clone" / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Snapshot"]):
        call("git", *arguments, cwd=tmp_path / "clone")
    yield tmp_path / "clone"
    shutil.rmtree(tmp_path)


@pytest.mark.slow
def test_a_fresh_clone_on_docker_20_10_without_buildx(clone, old_docker, tmp_path):
    variables = {**old_docker.environment, "TRTBAKE_CACHE": str(tmp_path / "cache")}
    first = call("./build.py", *QUESTION, cwd=clone, **variables)
    assert "Copenhagen" in first.stdout
    assert "Loading ghcr.io/org/smollm2-cpu:" in first.stderr
    assert "Step 1/" not in first.stderr, "the classic builder ran"
    again = call("./build.py", "build", "smollm2-cpu", cwd=clone, **variables)
    assert "is up to date" in again.stderr
    assert again.stdout.startswith("ghcr.io/org/smollm2-cpu:24.10-cpu-")
    assert old_docker("ps", "--quiet", f"--filter=ancestor={again.stdout.strip()}") == ""


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout(clone, tmp_path, project, cpu_image, origin):
    """From a wheel with Docker, and from a git URL with none."""
    uv, environment, folder = tools.host_program("uv"), tmp_path / "environment", tmp_path / "mine"
    call(uv, "venv", "--python", sys.executable, environment, cwd=tmp_path)
    if origin == "wheel":
        call(uv, "build", "--out-dir", tmp_path / "dist", cwd=clone)
        (package,) = tmp_path.glob("dist/*.whl")
    else:
        package = f"git+file://{clone}"
    call(uv, "pip", "install", "--python", environment, package, cwd=tmp_path)
    commit = call("git", "rev-parse", "HEAD", cwd=clone).stdout.strip()
    shutil.rmtree(clone)
    folder.mkdir()
    variables = project.environment | ({"DOCKER_HOST": f"unix://{tmp_path}/none"} if origin == "git" else {})
    program = environment / "bin/trtbake"
    assert call(program, "--version", cwd=folder).stdout == f"trtbake 0.1.0 (commit {commit})\n"
    call(program, "init", cwd=folder, **variables)
    answered = call(program, *QUESTION, cwd=folder, **variables)
    assert "Copenhagen" in answered.stdout
    assert ("served as local processes" in answered.stderr) == (origin == "git")
    call(program, "render", "--context", "context", cwd=folder, **variables)
    assert (folder / "context/entrypoint/trtbake_server/requirements.txt").exists()


@pytest.mark.slow
def test_a_base_in_a_registry_is_locked_by_digest_and_then_all_works_offline(project, docker, registry, hub, standin):
    """A small image stands in for the base while locking, which must not pull it."""
    base = f"{registry}/mirror/base:1"
    docker("import", "-", base, input="\0" * 10240)
    docker("push", base)
    digest = docker.inspect(base)["RepoDigests"][0].partition("@")[2]
    docker("rmi", base)
    hub.publish("org/tiny", tiny_model(project.folder / "tiny", seed=7))
    project.write({"m": {"source": "org/tiny", "gpu": "h100", "base_image": base}}).run("lock")
    assert project.lock["models"]["m"]["images"] == {base: digest}
    project.run("render")
    assert f"ARG BASE_IMAGE={base}@{digest}\n" in (project.folder / "images/m/Dockerfile").read_text()
    assert "has no python3" in project.run("build", "m", "--locked", expect=2).stderr

    local = f"{standin()}@{docker.inspect(standin())['Id']}"
    project.write({"m": {"source": "org/tiny", "gpu": "h100", "base_image": local}})
    project.build("m", "--no-moving-tags")
    closed = f"http://127.0.0.1:{free_port()}"
    offline = dict.fromkeys(("HF_ENDPOINT", "PIP_INDEX_URL", "HTTPS_PROXY"), closed)
    project.write({"m": {"source": "org/tiny", "gpu": "h100", "base_image": local, "max_batch_size": 2}})
    key = project.plan(**offline)[0]["engine_key"]
    image = project.build("m", "--locked", "--no-moving-tags", **offline)
    assert (
        json.loads(docker("run", "--rm", "--entrypoint=cat", image, "/opt/trtbake/manifest.json"))["engine_key"] == key
    )


@pytest.mark.slow
def test_a_pip_mirror_is_honoured(project, tmp_path, standin):
    project.write({"m": {"source": tiny_model(project.folder / "tiny"), "gpu": "cpu", "base_image": standin()}})
    (tmp_path / "index").mkdir()
    mirror = {
        "PIP_INDEX_URL": (tmp_path / "index").as_uri(),
        "PIP_FIND_LINKS": "",
        "TRTBAKE_CACHE": str(tmp_path / "cache"),
    }
    assert "No matching distribution" in project.run("build", "m", expect=1, **mirror).stderr
