"""`--executor local`, as in a cluster's Job, where no Docker daemon answers."""

import json
import shutil
import threading

import pytest

from integration.shipping.models import PUSH, SMALL, TINY
from integration.shipping.proxy import UPLOAD
from lab.tiny_model import tiny_model
from trtbake.oci.repository import Repository
from unit.shipping.samples import MB


@pytest.mark.slow
def test_it_compiles_verifies_and_pushes_the_tag_that_was_missing(write, tmp_path):
    checks = [{"prompt": "What is the capital of France?", "contains": "Paris"}]
    project = write(small={**SMALL, "max_layer_size": "100MB", "checks": checks})
    (missing,) = json.loads(project.run("build", "--all", "--missing").stdout)["images"]
    pushed, stored = project.run("build", "small", *PUSH, "--oci", "disk").stdout.split()
    assert missing == {"name": "small", "gpu": "cpu", "gpus": 0, "reference": pushed}
    first, second = (json.loads(project.run("inspect", "--json", i).stdout)["images"][0] for i in ("small", stored))
    assert first == second | {"reference": pushed}
    others = [(check["name"], check["detail"]) for check in first["verify"]["checks"] if check["status"] != "passed"]
    assert others == [("isolated", "the local executor has no container")]
    shutil.rmtree(tmp_path / "disk")


def test_a_cached_engine_gives_way_to_pushed_layers_but_not_for_a_folder(write):
    write(tiny=TINY).run("build", "tiny", *PUSH, "--no-verify")
    project = write(tiny=TINY | {"default_max_tokens": 7})
    to_folder = project.run("build", "tiny", "--executor", "local", "--oci", "disk", "--no-verify").stderr
    to_registry = project.run("build", "tiny", *PUSH, "--no-verify").stderr
    assert ["Reusing the engine's layers" in log for log in (to_folder, to_registry)] == [False, True]


def test_a_declared_base_must_be_the_pinned_one(write):
    refusal = write(tiny=TINY).run("build", "tiny", *PUSH, expect=2, TRTBAKE_BASE_DIGEST="sha256:" + "0" * 64)
    assert "is pinned to sha256:" in refusal.stderr


@pytest.mark.slow
def test_a_fleet_goes_on_past_a_failed_model(write, name):
    project = write(absent={**TINY, "source": "./absent"}, tiny=TINY)
    done = project.run("build", "--all", *PUSH, "--no-verify", expect=2)
    assert done.stdout.startswith(f"{name}/tiny:24.10-cpu-")
    *_, failed, built, total = done.stderr.splitlines()
    assert (failed.split()[0], "failed:" in failed, built.split()[-1]) == ("absent", True, done.stdout.strip())
    assert total == "1 built, 1 failed"
    assert project.run("build", "--all", "--missing", expect=2).stdout == ""


def test_the_list_for_ci_passes_over_an_entry_for_this_hosts_gpu(write):
    project = write(any={**TINY, "gpu": "auto"}, tiny=TINY)
    listed = project.run("build", "--all", "--missing", CUDA_VISIBLE_DEVICES="")
    assert [image["name"] for image in json.loads(listed.stdout)["images"]] == ["tiny"]
    assert "any is left out" in listed.stderr
    assert "--gpu h100" in project.run("build", "any", "--missing", expect=2, CUDA_VISIBLE_DEVICES="").stderr


@pytest.mark.slow
def test_sigkill_keeps_the_old_tags_and_the_next_push_sends_the_rest(write, guarded, name, tmp_path):
    project = write(tiny=TINY)
    old = project.build("tiny", *PUSH, "--no-verify")
    repository = Repository(f"{name}/tiny")
    before = repository.manifest("latest")
    tiny_model(tmp_path / "tiny", seed=9)
    guarded.proxy.reset()
    # Once in mid-upload, and once when all but the tags are written.
    for pattern, size in ((UPLOAD, MB), ("PUT .*/manifests/24.10", 0)):
        reached = threading.Event()
        guarded.proxy.inject(pattern, lambda handler, event=reached: event.set(), larger_than=size)
        with project.start("build", "tiny", *PUSH, "--no-verify") as process:
            assert reached.wait(120)
            process.kill()
        assert [repository.manifest(tag) for tag in ("latest", "cpu", old.rpartition(":")[2])] == [before] * 3
    arrived = set(guarded.proxy.uploaded)
    guarded.proxy.reset()
    new = repository.manifest(project.build("tiny", *PUSH, "--no-verify").rpartition(":")[2])
    assert repository.manifest("latest") == new != before
    assert not {blob.digest for blob in new.blobs} & set(guarded.proxy.uploaded)
    assert {blob.digest for blob in new.blobs} - {blob.digest for blob in before.blobs} <= arrived
    tiny_model(tmp_path / "tiny", seed=10)
    refusal = project.run("build", "tiny", *PUSH, "--no-verify", "--tag", old.rpartition(":")[2], expect=2)
    assert "is an immutable tag" in refusal.stderr
