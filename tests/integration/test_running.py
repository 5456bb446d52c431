"""`run`, `verify` and `deploy` start the same container, and none that trtbake starts outlives it."""

import shlex
import uuid
from contextlib import contextmanager

import pytest
import requests

from lab.project import DIRECTLY
from lab.services import free_offset, wait_for
from lab.tiny_model import tiny_model
from standin import gpu

KEY = "a-key-for-this-test"
SETTINGS = ("Memory", "ShmSize", "ReadonlyRootfs", "CapDrop", "Tmpfs", "Ulimits", "DeviceRequests", "Mounts")


@pytest.fixture(scope="module")
def image(new_project, standin, current_docker):
    """An image of a name of its own, so that its containers are this file's."""
    project, name = new_project(), f"running-{uuid.uuid4().hex[:8]}"
    entry = {"source": tiny_model(project.folder / "tiny"), "gpu": "h100", "base_image": standin(), "max_batch_size": 4}
    current_docker.attach_gpus(gpu.H100)
    return project.write({name: entry}).build(name, DIRECTLY)


@pytest.fixture
def mixed_host(docker):
    docker.attach_gpus(gpu.A10, gpu.H100)
    return docker


def containers(docker, image):
    return docker("ps", "--all", "--quiet", f"--filter=ancestor={image}").split()


def settings_of(docker, container):
    details = docker.inspect(container)
    return {name: details["HostConfig"].get(name) for name in SETTINGS} | {"stop": details["Config"]["StopTimeout"]}


@pytest.fixture
def deployed(project, docker, image):
    """The settings of the container that `deploy` describes."""
    command = project.run("deploy", image, "--to", "docker").stdout.replace("\\\n", "")
    _, _, _, *arguments = shlex.split(command, comments=True)
    container = docker("create", *arguments)
    settings = settings_of(docker, container)
    docker("rm", "--volumes", container)
    assert "exec" in settings["Tmpfs"]["/tmp"].split(",")
    return settings


@contextmanager
def killed_afterwards(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


def test_run_serves_an_image_behind_its_key_and_ends_with_trtbake(project, mixed_host, image, deployed):
    offset = free_offset()
    arguments = ("run", image, "--host", "0.0.0.0", "--port-offset", offset)
    assert not (project.folder / "models.yaml").exists()
    with killed_afterwards(project.start(*arguments, TRTBAKE_API_KEY=KEY)) as process:
        urls = [process.stdout.readline().strip() for _ in range(2)]
        assert urls[1] == f"http://127.0.0.1:{9000 + offset}/v1", process.stderr.read()
        (container,) = containers(mixed_host, image)
        assert settings_of(mixed_host, container) == deployed
        body = {"model": image.partition(":")[0], "prompt": "Hello", "max_tokens": 2}
        replies = [
            requests.post(f"{urls[1]}/completions", json=body, headers=headers, timeout=60).status_code
            for headers in ({}, {"Authorization": f"Bearer {KEY}"})
        ]
        assert replies == [401, 200]
    wait_for(lambda: not containers(mixed_host, image), "the server to be removed")


def test_verify_shows_each_check_at_once_and_ends_with_trtbake(project, mixed_host, image, deployed):
    with killed_afterwards(project.start("verify", image)) as process:
        assert next(line for line in process.stderr if "ready" in line).split()[:2] == ["ready", "passed"]
        servers = [one for one in containers(mixed_host, image) if "relay" not in mixed_host.inspect(one)["Name"]]
        assert [settings_of(mixed_host, server) for server in servers] == [deployed]
        assert process.poll() is None
    wait_for(lambda: not containers(mixed_host, image), "the server and its relay to be removed")
