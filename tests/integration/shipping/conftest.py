import itertools
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from integration.shipping.guarded import guarded_registry
from integration.shipping.models import LAYER_LIMIT, SMALL
from integration.shipping.proxy import proxying
from lab import tools
from lab.project import Project
from lab.tiny_model import tiny_model
from trtbake.image.pack import layer
from trtbake.oci import retries
from unit.shipping.samples import MB, sample_base, sample_bundle

NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def guarded_for_all(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    with guarded_registry(folder) as registry:
        yield registry
    shutil.rmtree(folder)


@pytest.fixture
def guarded(guarded_for_all, tmp_path, monkeypatch):
    """The registry with TLS and tokens, which this process is logged in to."""
    guarded_for_all.proxy.reset()
    monkeypatch.setenv("DOCKER_CONFIG", guarded_for_all.log_in(tmp_path / "docker"))
    yield guarded_for_all
    guarded_for_all.proxy.reset()
    guarded_for_all.token_seconds, guarded_for_all.expired_tokens = 300, 0


@pytest.fixture
def name(guarded):
    """An empty repository."""
    return f"{guarded.address}/team/model{next(NUMBERS)}"


@pytest.fixture
def bundle(tmp_path, cache):
    return sample_bundle(tmp_path / "bundle")


@pytest.fixture
def base(tmp_path):
    return sample_base(tmp_path / "base")


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.02)
    monkeypatch.setattr(retries, "LONGEST_PAUSE", 0.1)


@pytest.fixture(params=["hashed first", "hashed while sent"])
def either_upload(request, monkeypatch):
    if request.param == "hashed while sent":
        monkeypatch.setattr(layer, "OWN_LAYER_BYTES", MB)


@pytest.fixture
def write(tmp_path, shared_cache, guarded, name, base):
    """Gives a project with these models, on a base that was mirrored into the registry."""
    variables = {"TRTBAKE_CACHE": str(shared_cache), "DOCKER_HOST": f"unix://{tmp_path}/no-docker.sock"}
    project = Project(tmp_path, variables)
    project.run("mirror", f"{base.store}:base", f"{name}/base:1")
    project.environment["TRTBAKE_BASE_DIGEST"] = base.digest
    tiny_model(tmp_path / "tiny")
    return lambda **models: project.write(models, registry=name, defaults={"base_image": f"{name}/base:1"})


@dataclass(frozen=True)
class Shipped:
    project: Project
    reference: str
    digest: str
    public_key: Path

    def tool(self, *arguments):
        done = subprocess.run(arguments, env=os.environ | self.project.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    def inspect(self, image):
        return json.loads(self.project.run("inspect", "--json", image).stdout)["images"][0]


@pytest.fixture(scope="session")
def image_tools(tmp_path_factory):
    """The folders for PATH that have crane, skopeo and cosign. cosign gets no way out to lean on a public service."""
    folder, programs = tmp_path_factory.mktemp("bin"), tools.conda_forge("crane", "skopeo", "cosign") / "bin"
    # It refuses every CONNECT.
    with proxying(None) as dead_end:
        proxies = f"HTTPS_PROXY=http://{dead_end.address} HTTP_PROXY=http://{dead_end.address} NO_PROXY="
        (folder / "cosign").write_text(f'#!/bin/sh\n{proxies} exec {programs}/cosign "$@"\n')
        (folder / "cosign").chmod(0o755)
        yield f"{folder}:{programs}"


@pytest.fixture(scope="session")
def shipped(new_project, apt_image, guarded_for_all, current_docker, image_tools):
    """SmolLM2, verified, split, signed and pushed through a proxy that takes no large layer."""
    project, registry = new_project(), guarded_for_all
    own = json.loads((Path(current_docker.environment["DOCKER_CONFIG"]) / "config.json").read_text())
    project.environment |= {
        "DOCKER_CONFIG": registry.log_in(project.folder / "docker", **own),
        "COSIGN_PASSWORD": "not secret",
        "PATH": f"{image_tools}:{project.environment['PATH']}",
    }
    variables = os.environ | project.environment
    subprocess.run(["cosign", "generate-key-pair"], cwd=project.folder, env=variables, check=True)
    project.write({"split": {**SMALL, "max_layer_size": LAYER_LIMIT}}, registry=f"{registry.address}/team")
    registry.proxy.reset()
    registry.proxy.layer_limit = LAYER_LIMIT
    reference = project.build("split", "--push", "--sign-key", "cosign.key")
    digest = json.loads(project.run("inspect", "--json", reference).stdout)["images"][0]["digest"]
    registry.proxy.reset()
    return Shipped(project, reference, digest, project.folder / "cosign.pub")
