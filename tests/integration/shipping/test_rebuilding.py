"""What a change costs, for a TensorRT image on the stand-in base."""

import hashlib
import json
import os
import shutil
import subprocess
import tarfile
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from integration.shipping.models import layers
from lab import tools
from lab.project import Project
from lab.tiny_model import tiny_model
from lab.warm_cache import borrow
from standin import gpu
from trtbake.oci.image import read_image
from trtbake.oci.location import Location

pytestmark = pytest.mark.slow

COMPILING = "Running the"


@dataclass
class Fleet:
    project: Project
    registry: str
    entry: dict
    # Gives the same base in another registry, beside which a patched one needs only its own layer.
    pushed_base: Callable
    first: str = ""

    def write(self, name="tiny", **changes):
        return self.project.write({name: self.entry | changes}, registry=self.registry)

    def push(self, *options, name="tiny", **variables):
        done = self.project.run("build", name, "--push", "--no-verify", *options, **variables)
        return done.stdout.strip(), done.stderr


@pytest.fixture(scope="module")
def first_push(new_project, standin, pushed_standin, current_docker, guarded_for_all):
    current_docker.attach_gpus(gpu.H100)
    project, address = new_project(), guarded_for_all.address
    own = json.loads((current_docker.folder / "client/config.json").read_text())
    project.environment["DOCKER_CONFIG"] = guarded_for_all.log_in(project.folder / "docker", **own)
    # The registry lacks this name, so the copy in Docker's store is used.
    current_docker("tag", standin(), base := f"{address}/nvidia/base:1")
    entry = {"source": str(tiny_model(project.folder / "tiny", seed=5)), "gpu": "h100", "base_image": base}
    fleet = Fleet(
        project, f"{address}/rebuilt", entry | {"max_batch_size": 2, "chat_template": "{{ 1 }}"}, pushed_standin
    )
    fleet.write()
    fleet.first, _ = fleet.push()
    return fleet


@pytest.fixture
def fleet(first_push, guarded, docker):
    first_push.write()
    guarded.proxy.reset()
    return first_push


@pytest.fixture
def empty_cache(tmp_path, shared_cache, fleet):
    return borrow(shared_cache, tmp_path / "empty")


def change_serving(fleet, docker, tmp_path, monkeypatch):
    fleet.write(kv_cache_fraction=0.5, chat_template=None)
    return "repository"


def change_entrypoint(fleet, docker, tmp_path, monkeypatch):
    for folder in ("src", "entrypoint", "images"):
        shutil.copytree(tools.CHECKOUT / folder, tmp_path / "checkout" / folder)
    with (tmp_path / "checkout/entrypoint/trtbake_server/start.py").open("a") as source:
        source.write(f"# Edited in {tmp_path.name}.\n")
    monkeypatch.setattr(fleet.project, "checkout", tmp_path / "checkout")
    return "entrypoint"


def patch_base(fleet, docker, tmp_path, monkeypatch, *, line="COPY Dockerfile /patch"):
    name = f"{fleet.pushed_base()}-{hashlib.sha256(bytes(tmp_path)).hexdigest()[:8]}"
    (tmp_path / "patch").mkdir()
    (tmp_path / "patch/Dockerfile").write_text(f"FROM {fleet.entry['base_image']}\n{line}\n# {name}\n")
    docker("build", "--provenance=false", "--tag", name, tmp_path / "patch")
    docker("push", name)
    fleet.write(runtime_base_image=name)
    return "manifest.json"


@pytest.mark.parametrize("change", [change_serving, change_entrypoint, patch_base])
def test_a_change_compiles_nothing_and_uploads_no_engine(
    fleet, guarded, docker, tmp_path, monkeypatch, empty_cache, change
):
    part, engine = change(fleet, docker, tmp_path, monkeypatch), layers(fleet.first, "engine")
    reference, log = fleet.push("--engine-from", fleet.first, **empty_cache)
    assert reference != fleet.first
    assert COMPILING not in log
    assert engine == layers(reference, "engine")
    assert not engine & set(guarded.proxy.uploaded)
    assert layers(reference, part) <= {*guarded.proxy.uploaded, *layers(fleet.first, "manifest.json")}
    # The cache that compiled the engine makes the very same image, and needs no --engine-from.
    digest = read_image(Location.parse(reference)).digest
    guarded.proxy.reset()
    fleet.project.write(
        json.loads((fleet.project.folder / "models.yaml").read_text())["models"], registry=f"{fleet.registry}/warm"
    )
    warm, log = fleet.push()
    assert COMPILING not in log
    assert read_image(Location.parse(warm)).digest == digest
    assert not layers(warm) & set(guarded.proxy.uploaded)


def test_another_engine_or_another_triton_is_refused(fleet, docker, tmp_path, monkeypatch):
    fleet.write(max_batch_size=3)
    refusal = fleet.project.run("build", "tiny", "--push", "--no-verify", "--engine-from", fleet.first, expect=2)
    assert "max_batch_size 2" in refusal.stderr
    patch_base(fleet, docker, tmp_path, monkeypatch, line="ENV TRITON_SERVER_VERSION=9.9.9")
    assert "would serve with 9.9.9" in fleet.project.run("build", "tiny", "--push", "--no-verify", expect=2).stderr


def test_too_few_gpus_to_verify_is_said_before_compiling(fleet):
    fleet.write(tensor_parallel=2)
    log = fleet.project.run("build", "tiny", "--push", expect=2).stderr
    assert "needs 2 x h100-sxm-80gb, and this host has 1" in log
    assert COMPILING not in log


def test_a_second_model_uploads_no_base_layer(fleet, guarded):
    fleet.write("second", source=str(tiny_model(fleet.project.folder / "second", seed=6)))
    reference, _ = fleet.push(name="second")
    assert set(guarded.proxy.uploaded) & layers(reference) == layers(reference) - layers(fleet.first)
    assert layers(reference, "engine") <= set(guarded.proxy.uploaded)
    assert read_image(Location.parse(reference)).layers[0] == read_image(Location.parse(fleet.first)).layers[0]


def contents(docker, image):
    """The configuration, and each added file's mode, owner and hash."""
    container, files = docker("create", image), {}
    command = ["docker", "cp", f"{container}:/opt/trtbake", "-"]
    with subprocess.Popen(command, env=os.environ | docker.environment, stdout=subprocess.PIPE) as copying:
        with tarfile.open(fileobj=copying.stdout, mode="r|") as archive:
            for member in archive:
                digest = hashlib.sha256(archive.extractfile(member).read()).hexdigest() if member.isfile() else None
                files[member.name] = (member.mode, member.uid, member.gid, digest)
        copying.stdout.read()
    docker("rm", container)
    # Docker's builder notes how it read its own CMD line.
    settings = {key: value for key, value in docker.inspect(image)["Config"].items() if value and key != "ArgsEscaped"}
    return settings, files


def test_both_assemblers_give_the_same_image(fleet, docker):
    found = []
    for assembler in ("docker", "direct"):
        assert fleet.project.build("tiny", "--assembler", assembler, "--no-moving-tags") == fleet.first
        found.append(contents(docker, fleet.first))
        docker("rmi", fleet.first)
    assert found[0] == found[1]
    assert {"trtbake/engine/rank0.engine", "trtbake/compiled/templates/ensemble/config.pbtxt"} <= found[0][1].keys()
