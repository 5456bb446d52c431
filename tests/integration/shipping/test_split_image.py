"""One split and signed image, as other tools see it."""

import hashlib
import json
import subprocess

import pytest
import requests

from integration.shipping.models import LAYER_LIMIT, SMALL
from integration.shipping.proxy import UPLOAD
from lab.containers import started
from lab.registry import plain_registry
from trtbake.bake.names import find_record

pytestmark = pytest.mark.slow

OFFLINE = ("--insecure-ignore-tlog", "--new-bundle-format=false")


def test_inspect_shows_every_record_and_pulls_no_layer(shipped, guarded):
    found = shipped.inspect("split")
    assert (found["reference"], found["digest"], found["signatures"]) == (shipped.reference, shipped.digest, 1)
    assert found["join_bytes"] > LAYER_LIMIT >= max(layer["size"] for layer in found["layers"])
    assert found["labels"]["org.opencontainers.image.licenses"] == "apache-2.0"
    assert found["labels"]["dev.trtbake.max-seq-len"] == "256"
    assert {check["status"] for check in found["verify"]["checks"]} == {"passed"}
    assert found["provenance"]["subject"][0]["digest"] == {"sha256": shipped.digest.removeprefix("sha256:")}
    pinned = shipped.project.lock["models"]["split"]["model"]
    inputs = {
        item["name"]: item["digest"]
        for item in found["provenance"]["predicate"]["buildDefinition"]["resolvedDependencies"]
    }
    assert inputs["model"] == {"gitCommit": pinned["commit"]}
    assert f"sha256:{inputs['model/model.safetensors']['sha256']}" == pinned["files"]["model.safetensors"]["digest"]
    assert {SMALL["source"], "ctranslate2", "aiohttp"} <= {item["name"] for item in found["sbom"]["components"]}
    assert "joining at start takes" in shipped.project.run("inspect", shipped.reference).stdout
    assert not any(guarded.proxy.matching(f"GET .*{layer['digest']}") for layer in found["layers"])


def test_a_record_needs_no_catalogue(shipped, guarded, tmp_path):
    repository = shipped.reference.rpartition(":")[0]
    (record,) = find_record(tmp_path / "models.yaml", f"{repository}@{shipped.digest}", None)
    assert (record.reference, record.digest, record.manifest.max_batch_size) == (shipped.reference, shipped.digest, 4)


def test_verifying_put_no_image_in_dockers_store(shipped, current_docker):
    assert current_docker.run("image", "inspect", shipped.reference, check=False).returncode
    assert not current_docker.containers("--all")


def test_an_unchanged_model_writes_nothing(shipped, guarded):
    assert shipped.project.build("split", "--push") == shipped.reference
    assert {request.method for request in guarded.proxy.seen} == {"GET"}
    assert json.loads(shipped.project.run("build", "--all", "--missing").stdout) == {"images": []}


@pytest.mark.parametrize("daemon", ["old_docker", "current_docker"])
def test_docker_pulls_it_and_it_answers(shipped, daemon, request):
    image = f"{shipped.reference.rpartition(':')[0]}@{shipped.digest}"
    if daemon == "current_docker":
        # It would trust the token server only with the authority in the host's own /etc/docker.
        image = shipped.project.run("mirror", image, f"{request.getfixturevalue('registry')}/split").stdout.strip()
    daemon = request.getfixturevalue(daemon)
    daemon("pull", image, env={"DOCKER_CONFIG": shipped.project.environment["DOCKER_CONFIG"]})
    with started(daemon, image) as server:
        question = {"model": "split", "prompt": "Monday, Tuesday,", "max_tokens": 1, "temperature": 0}
        reply = requests.post(f"{server.url(9000)}/v1/completions", json=question)
        assert reply.json()["choices"][0]["text"] == " Wednesday"
        assert server.container.exec_run(daemon.inspect(image)["Config"]["Healthcheck"]["Test"][1:]).exit_code == 0
        held = server.container.exec_run(["sh", "-c", "ls -l /proc/1/fd"]).output.decode()
        assert "socket" in held or "pipe" in held
        assert "(deleted)" not in held


def test_crane_skopeo_and_cosign_accept_it(shipped, guarded, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(guarded.authority))
    assert "PASS" in shipped.tool("crane", "validate", "--fast", "--remote", shipped.reference)
    shipped.tool("skopeo", "--insecure-policy", "copy", f"docker://{shipped.reference}", f"dir:{tmp_path}/copy")
    assert f"sha256:{hashlib.sha256((tmp_path / 'copy/manifest.json').read_bytes()).hexdigest()}" == shipped.digest
    subprocess.run(["rm", "-r", tmp_path / "copy"], check=True)
    assert shipped.digest in shipped.tool("cosign", "verify", "--key", shipped.public_key, *OFFLINE, shipped.reference)


def test_it_crosses_an_air_gap_whole(shipped, guarded, tmp_path):
    before, folder, project = shipped.inspect(shipped.reference), f"oci:{tmp_path}/disk:v1", shipped.project
    assert project.run("mirror", shipped.reference, folder).stdout == f"{folder}@{shipped.digest}\n"
    assert json.loads(shipped.tool("skopeo", "inspect", folder))["Digest"] == shipped.digest
    guarded.stop()
    try:
        (tmp_path / "second").mkdir()
        with plain_registry(tmp_path / "second") as second:
            refusal = project.run("mirror", folder, f"{second}/inside", "--max-layer-size", "20MB", expect=2)
            assert "can't split" in refusal.stderr
            assert not list((tmp_path / "second").glob("**/blobs/sha256/*"))
            project.run("mirror", folder, f"{second}/inside")
            assert shipped.inspect(f"{second}/inside:v1") == before | {"reference": f"{second}/inside:v1"}
            assert shipped.digest in shipped.tool(
                "cosign", "verify", "--key", shipped.public_key, *OFFLINE, f"{second}/inside:v1"
            )
    finally:
        guarded.start()
        subprocess.run(["rm", "-rf", tmp_path / "disk", tmp_path / "second"], check=True)


def test_a_rollback_moves_no_blob(shipped, guarded):
    repository = shipped.reference.rpartition(":")[0]
    shipped.project.run("mirror", f"{repository}@{shipped.digest}", f"{repository}:stable")
    assert not guarded.proxy.matching(r"\w+ .*/blobs/")
    assert not guarded.proxy.matching(UPLOAD)
    assert shipped.inspect(f"{repository}:stable")["digest"] == shipped.digest
