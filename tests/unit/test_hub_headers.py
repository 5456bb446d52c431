"""The weights of a model on the Hub are known by range requests, or else once they are downloaded."""

import subprocess
import sys

import numpy
import pytest

from lab.model_folders import edit_json, edit_tensors, rename_tensors, shard
from lab.tiny_model import tiny_model
from lab.tools import CHECKOUT

ENTRY = {"source": "org/tiny", "gpu": "l4", "base_image": f"example.com/base:1@sha256:{'0' * 64}"}
# The part of a build that comes before the compiler, which the Hub's library needs a process of its own for.
BUILD = """
import sys
from pathlib import Path
sys.path[:0] = sys.argv[2:]
from trtbake.bake import staging
from trtbake.plan.resolve import plans_for
from trtbake.recipe.project import resolvers
(plan,) = plans_for(resolvers(Path("models.yaml"), None, None)[0], None)
staging.check_source(plan.target)
print("downloading")
staging.stage(plan.target, Path(sys.argv[1]))
"""


@pytest.fixture
def model(tmp_path, project):
    project.write({"m": ENTRY})
    return shard(tiny_model(tmp_path / "tiny"))


@pytest.fixture
def faulty(model, hub):
    edit_json(model / "config.json", lambda config: config.update(vocab_size=260))
    hub.publish("org/tiny", model)


def weights_among(names):
    return [name for name in names if name.endswith(".safetensors")]


def build(project, cache):
    command = [sys.executable, "-c", BUILD, cache / "staged", CHECKOUT / "src", CHECKOUT / "entrypoint"]
    environment = {**project.environment, "TRTBAKE_CACHE": str(cache)}
    return subprocess.run(command, cwd=project.folder, env=environment, capture_output=True, text=True)


def test_a_fault_is_named_from_one_small_request_for_each_shard(project, hub, faulty):
    (item,) = project.plan(expect=2)
    assert item["weights_checked"] and "set `vocab_size` to 264" in item["problems"][0]["fix"]
    assert [header for _, header in hub.ranges] == ["bytes=0-99999"] * 3
    assert weights_among(hub.downloads) == []


def test_a_long_header_takes_a_second_request_and_a_short_file_is_named(project, hub, model):
    first, second, _ = sorted(model.glob("*.safetensors"))
    buffers = {f"{number}.rotary_emb.inv_freq": numpy.ones(1) for number in range(2000)}
    edit_tensors(first, lambda tensors: tensors.update(buffers))
    second.write_bytes(second.read_bytes()[:-1])
    hub.publish("org/tiny", model)
    assert f"{second.name} is truncated" in project.plan(expect=2)[0]["problems"][0]["reason"]
    assert len(hub.ranges) == 4


def test_a_locked_plan_asks_nothing_and_a_build_then_asks_before_it_downloads(project, hub, faulty, tmp_path):
    project.run("lock")
    hub.requests.clear()
    assert project.plan(expect=2)[0]["weights_checked"]
    (item,) = project.plan(TRTBAKE_CACHE=str(tmp_path / "empty"))
    assert (item["weights_checked"], hub.requests) == (False, [])
    built = build(project, tmp_path / "empty")
    assert (built.stdout, weights_among(hub.downloads)) == ("", []) and "set `vocab_size` to 264" in built.stderr


def test_a_mirror_without_ranges_is_asked_once_and_the_build_checks_the_download(project, hub, faulty, cache):
    hub.serves_ranges = False
    assert "not read yet" in project.run("plan").stdout
    assert len(weights_among(path for _, path in hub.requests)) == 1
    built = build(project, cache)
    assert built.stdout == "downloading\n" and "set `vocab_size` to 264" in built.stderr
    hub.requests.clear()
    assert project.plan(expect=2)[0]["weights_checked"]
    assert weights_among(path for _, path in hub.requests) == []


def test_a_build_says_what_it_mends_if_the_plan_could_not(project, hub, model, cache):
    rename_tensors(model, lambda name: f"module.{name}")
    hub.publish("org/tiny", model)
    hub.serves_ranges = False
    built = build(project, cache)
    assert built.returncode == 0 and "the build renames them" in built.stderr
    assert len(list(cache.glob("staged/*.safetensors"))) == 3
