"""Rendered Dockerfiles in one go, and a token on every route."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
import requests

from lab import images, scenarios, tools
from lab.adapters import random_adapter
from lab.containers import started
from lab.hub import GOOD_TOKEN
from lab.python_base import load_python_base
from lab.tiny_model import CONFIG, tiny_model

pytestmark = pytest.mark.slow

AWKWARD_TEXT = 'a "b" $PATH ${GPU} \\ `id` #c'
VARIABLES = {"NOTE": f" {AWKWARD_TEXT} 'é'\t<<END \\", "EMPTY": "", "GPU": "mine"}
CA_BUNDLE = os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt")


@pytest.fixture
def gated(project, hub):
    """An entry whose model needs a token, which is also in a file for `--secret`."""
    hub.publish("org/tiny", tiny_model(project.folder / "tiny"))
    hub.gated.add("org/tiny")
    (project.folder / "token").write_text(f"{GOOD_TOKEN}\n")
    added = {"env": VARIABLES, "labels": {"com.example/note": VARIABLES["NOTE"]}}
    return {"source": "org/tiny", "license": AWKWARD_TEXT, "default_max_tokens": 8, **added}


def assert_baked(config, **more):
    variables = VARIABLES | more
    assert {f"{name}={value}" for name, value in variables.items()} <= {*config["Env"]}
    assert json.loads(config["Labels"]["dev.trtbake.env"]) == variables
    assert config["Labels"]["com.example/note"] == VARIABLES["NOTE"]
    assert config["Labels"]["dev.trtbake.gpu"] in ("cpu", "h100-sxm-80gb")


@contextmanager
def token_in_no_process_list():
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.1):
            seen.update(images.command_lines())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert any("trtbake" in line for line in seen)
    assert not [line for line in seen if GOOD_TOKEN in line]


def one_go_flags(project, hub):
    context = project.folder / "context"
    project.run("render", "--context", context)
    secrets = [f"--secret=id=hf_token,src={project.folder}/token", f"--secret=id=ca_bundle,src={CA_BUNDLE}"]
    return [
        "--network=host",
        f"--build-arg=HF_ENDPOINT={hub.url}",
        *secrets,
        f"--file={context}/images/m/Dockerfile",
        context,
    ]


def answers(docker, image, **options):
    with started(docker, image, **options) as served:
        return scenarios.generate(served, "Hello")


def test_the_cpu_dockerfile_with_plain_buildkit_on_docker_20_10(project, old_docker, hub, gated):
    hub.publish("org/tuned", random_adapter(project.folder / "tuned", CONFIG, base_model_name_or_path="org/tiny"))
    adapters = {"published": "org/tuned", "own": random_adapter(project.folder / "own", CONFIG, seed=1)}
    tuned = {"source": "org/tuned", "adapters": adapters}
    project.write({"m": {**gated, **tuned, "gpu": "cpu", "base_image": load_python_base(old_docker)}})
    with token_in_no_process_list():
        built = old_docker.run("build", "--tag=one-go", *one_go_flags(project, hub), env={"DOCKER_BUILDKIT": "1"})
    assert GOOD_TOKEN not in built.stdout + built.stderr
    assert not images.image_holds(old_docker, "one-go", GOOD_TOKEN)
    assert images.image_holds(old_docker, "one-go", '"engine_key"'), "the search must be able to find things"
    config = old_docker.inspect("one-go")["Config"]
    assert (config["Labels"]["org.opencontainers.image.licenses"], config["User"]) == (AWKWARD_TEXT, "1000:1000")
    assert_baked(config)
    with started(old_docker, "one-go") as served:
        assert scenarios.generate(served, "Hello")
        asked = ({"model": name, "prompt": "Hello", "temperature": 0} for name in ("m", *adapters))
        replies = [requests.post(f"{served.url(9000)}/v1/completions", json=body).json() for body in asked]
    assert len({reply["choices"][0]["text"] for reply in replies}) == 3


def test_the_buildkit_executor_passes_on_token_mirror_and_ca_and_matches_the_docker_executor(
    project, docker, apt_image, hub, gated
):
    # By digest, since a Dockerfile's stages know their base only by what it is called.
    base = f"{apt_image}@{docker.inspect(apt_image)['Id']}"
    project.write({"m": {**gated, "gpu": "cpu", "base_image": base}})
    described = {}
    for executor in ("buildkit", "docker"):
        with token_in_no_process_list():
            built = project.run("build", "m", "--executor", executor, "--no-moving-tags", HF_TOKEN=GOOD_TOKEN)
        image = built.stdout.strip()
        assert GOOD_TOKEN not in built.stderr
        assert not images.image_holds(docker, image, GOOD_TOKEN)
        config = docker.inspect(image)["Config"]
        assert_baked(config)
        described[executor] = (image, images.files_of(docker, image), images.manifest_of(docker, image))
        described[executor] += tuple(config[key] for key in ("Entrypoint", "User", "Env", "ExposedPorts"))
        docker("rmi", image)
    assert described["buildkit"] == described["docker"]
    assert GOOD_TOKEN not in str(project.lock)


def test_the_gpu_dockerfile_with_buildah_and_another_python_than_the_hosts(
    project, docker, standin, hub, gated, tmp_path
):
    overrides = {"h100": {"env": {"CARD": "large"}}, "l4": {"env": {"CARD": "small", "OTHER": "1"}}}
    project.write({"m": {**gated, "gpu": ["h100", "l4"], "overrides": overrides, "base_image": standin()}})
    programs = tools.conda_forge("buildah", "runc") / "bin"
    netavark = tools.debian("bookworm", "netavark") / "usr/lib/podman"
    (tmp_path / "containers.conf").write_text(f"[engine]\nhelper_binaries_dir = {json.dumps([str(netavark)])}\n")
    (tmp_path / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    (tmp_path / "registries.conf").touch()
    variables = {**os.environ, **docker.environment, "CONTAINERS_CONF": str(tmp_path / "containers.conf")}
    variables["PATH"] = f"{programs}:{variables['PATH']}"

    def buildah(command, *arguments):
        storage = [f"--root={tmp_path}/storage", f"--runroot={tmp_path}/run", "--storage-driver=overlay"]
        settings = [
            f"--registries-conf={tmp_path}/registries.conf",
            command,
            f"--signature-policy={tmp_path}/policy.json",
        ]
        done = subprocess.run(
            ["buildah", *storage, *settings, *arguments], env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout + done.stderr

    try:
        docker("save", "--output", tmp_path / "base.tar", standin())
        buildah("pull", f"docker-archive:{tmp_path}/base.tar")
        gpu = ["--device=nvidia.com/gpu=all", f"--cdi-config-dir={docker.folder}/driver/cdi"]
        limits = ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
        with token_in_no_process_list():
            log = buildah(
                "build", "--pull=never", "--tag=localhost/by-buildah", *gpu, *limits, *one_go_flags(project, hub)
            )
        buildah("push", "localhost/by-buildah", f"docker-archive:{tmp_path}/image.tar:localhost/by-buildah:latest")
        assert GOOD_TOKEN not in log
        with (tmp_path / "image.tar").open("rb") as archive:
            assert not images.archive_holds(archive, GOOD_TOKEN)
        docker("load", "--input", tmp_path / "image.tar")
    finally:
        subprocess.run(["umount", "--lazy", tmp_path / "storage/overlay"], capture_output=True)
        shutil.rmtree(tmp_path, ignore_errors=True)
    assert_baked(docker.inspect("localhost/by-buildah")["Config"], CARD="large")
    assert answers(docker, "localhost/by-buildah", gpus=True)


def test_libraries_are_for_the_bases_python_and_not_the_hosts(docker, cpu_image, standin_image):
    """The two bases have different versions, so at least one of them differs from this host's."""
    found = set()
    for image in (cpu_image, standin_image):
        version = docker(
            "run", "--rm", "--entrypoint=python3", image, "-c", "import sys; print(sys.implementation.cache_tag)"
        )
        tags = {
            name.split(".")[-2].rsplit("-", 3)[0]
            for name in images.files_of(docker, image)
            if ".cpython-" in name and name.endswith(".so")
        }
        assert tags == {version}
        found.add(version)
    assert found - {sys.implementation.cache_tag}


def test_plain_buildkit_stops_a_gpu_dockerfile_before_the_download_and_names_the_way_out(
    project, docker, standin, hub, gated
):
    project.write({"m": {**gated, "gpu": "h100", "base_image": standin()}})
    failed = docker.run("build", *one_go_flags(project, hub), check=False)
    assert failed.returncode
    assert "Use trtbake's `build m`" in failed.stderr
    assert hub.requests == []
    refused = project.run("build", "m", "--executor=buildkit", expect=2, HF_TOKEN=GOOD_TOKEN).stderr
    assert "`device` entitlement" in refused or "Docker 28" not in docker("version")
