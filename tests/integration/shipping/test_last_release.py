"""What the last release made and promised still holds. Its code comes out of git, and runs beside today's."""

import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import requests

from integration.shipping.models import ANSWER, CHECKS, ENTRIES, layers, parrot, published_name
from lab import tools
from lab.containers import started
from lab.hub import running_hub
from lab.planning import published_folder
from lab.project import DIRECTLY, Project
from lab.warm_cache import borrow
from standin import gpu

COMMIT = "0bf60bc"
COMPILING = "Running the"
LIST_THE_COMMAND_LINE = """
import sys
sys.path[:0] = sys.argv[1:]
from trtbake.cli.app import app
from typer.main import get_command

def walk(path, command):
    print(path)
    for parameter in command.params:
        words = [*parameter.opts, *parameter.secondary_opts] if parameter.param_type_name == "option" else ["ARGUMENT"]
        for word in words:
            print(path, word, "switch" if getattr(parameter, "is_flag", False) else "value")
            for choice in getattr(parameter.type_descriptor.annotation, "__members__", {}).values():
                print(path, word, choice.value)
    for name, inner in getattr(command, "commands", {}).items():
        walk(f"{path} {name}", inner)

walk("trtbake", get_command(app))
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The folder of its source."""
    git, folder = [tools.host_program("git"), "-C", tools.CHECKOUT], tmp_path_factory.mktemp("released")
    if subprocess.run([*git, "cat-file", "-e", f"{COMMIT}^{{commit}}"], capture_output=True).returncode:
        pytest.skip(f"this clone lacks the last release, commit {COMMIT}; `git fetch --unshallow` gets it")
    archive = subprocess.run([*git, "archive", COMMIT, "src", "entrypoint", "images"], capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def fields(data, path=""):
    """The path of every key. The items of a list share theirs."""
    if isinstance(data, list):
        return {field for item in data for field in fields(item, f"{path}[]")}
    if isinstance(data, dict):
        return {field for key, value in data.items() for field in (f"{path}.{key}", *fields(value, f"{path}.{key}"))}
    return set()


def compare_json(project, released, *arguments):
    """The output of both versions, once it is known that no field was lost."""
    then, now = (
        json.loads(one.run(*arguments, "--json").stdout) for one in (replace(project, checkout=released), project)
    )
    assert fields(then)
    assert fields(then) - fields(now) == set()
    return then, now


def test_every_command_flag_and_choice_remains(released):
    def listed(checkout):
        command = [sys.executable, "-c", LIST_THE_COMMAND_LINE, checkout / "src", checkout / "entrypoint"]
        return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines())

    then = listed(released)
    assert {"trtbake cache prune --all switch", "trtbake build --executor buildkit"} < then
    assert then - listed(tools.CHECKOUT) == set()


@pytest.fixture
def catalogue(tmp_path, cache):
    """Each entry with its real dimensions, and no weights."""
    (tmp_path / "samples.txt").write_text("Some text.\nMore text.\n")
    models = {}
    for name, entry in ENTRIES.items():
        published_folder(tmp_path / name, published_name(entry))
        local = {
            "source": f"./{name}",
            "calibration": "./samples.txt",
            "base_image": f"localhost/base@sha256:{'0' * 64}",
        }
        models[name] = entry | local | ({"gpu": "h100"} if entry["gpu"] == "auto" else {})
    return Project(tmp_path, {"DOCKER_HOST": f"unix://{tmp_path}/none"}).write(models, registry="localhost/team")


def test_the_catalogues_engine_keys_and_the_fields_of_plan_remain(catalogue, released):
    then, now = (
        {model["name"]: model["engine_key"] for model in output["models"]}
        for output in compare_json(catalogue, released, "plan")
    )
    assert then == now
    assert len(set(filter(None, then.values()))) == len(ENTRIES)


@pytest.mark.parametrize("command", ["list", "doctor"])
def test_the_json_fields_remain(catalogue, released, command):
    compare_json(catalogue, released, command)


@pytest.fixture(scope="module")
def made(released, new_project, shared_cache, current_docker, registry, pushed_standin):
    """A lock, a cached engine and a pushed split image, all by the last release."""
    project = new_project()
    current_docker.attach_gpus(gpu.H100)
    with running_hub() as hub:
        hub.publish("org/parrot", parrot(project.folder / "parrot"))
        home = project.folder / "hub-home"
        project.environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
        project.environment |= borrow(shared_cache, project.folder / "cache", ["libraries"])
        entry = {"source": "org/parrot", "gpu": "h100", "base_image": pushed_standin(), "checks": CHECKS}
        project.write({"m": entry | {"max_batch_size": 4, "max_layer_size": "4MB"}}, registry=f"{registry}/released")
        old = replace(project, checkout=released)
        old.run("lock")
        pushed = old.run("build", "m", "--push", "--no-verify")
        assert COMPILING in pushed.stderr
        image = pushed.stdout.strip()
        key = inspected(old, image)["manifest"]["engine_key"]
        yield SimpleNamespace(project=project, image=image, key=key, lock=(project.folder / "models.lock").read_bytes())


def inspected(project, image):
    return json.loads(project.run("inspect", "--json", image).stdout)["images"][0]


def rebuilt(made, docker, registry, *flags, **variables):
    """Push the entry with today's code to another place, where anything that needs a GPU would fail."""
    docker.attach_gpus()
    project = made.project
    project.write(json.loads((project.folder / "models.yaml").read_text())["models"], registry=registry)
    done = project.run("build", "m", "--locked", "--push", "--no-verify", *flags, **variables)
    assert COMPILING not in done.stderr
    assert (project.folder / "models.lock").read_bytes() == made.lock
    image = done.stdout.strip()
    assert inspected(project, image)["manifest"]["engine_key"] == made.key
    docker.attach_gpus(gpu.H100)
    return image


@pytest.mark.slow
def test_its_lock_and_its_cached_engine_are_used(made, docker, registry):
    image = rebuilt(made, docker, f"{registry}/from-the-cache")
    assert made.project.run("run", image, "--prompt", "?").stdout.strip() == ANSWER


@pytest.mark.slow
def test_its_split_image_gives_its_engine_to_an_empty_cache(made, docker, registry, shared_cache, tmp_path):
    empty = borrow(shared_cache, tmp_path / "empty")
    # Another compression, so that its layers are unpacked.
    flags = ("--engine-from", made.image, "--compression=zstd")
    image = rebuilt(made, docker, f"{registry}/from-the-image", *flags, **empty)
    assert (tmp_path / "empty/engines" / made.key).is_dir()
    assert made.project.run("run", image, "--prompt", "?").stdout.strip() == ANSWER


@pytest.mark.slow
def test_its_pushed_layers_are_found_and_kept_and_its_tags_can_be_given_back(made, docker, shared_cache, tmp_path):
    empty, repository = borrow(shared_cache, tmp_path / "empty"), made.image.rpartition(":")[0]
    image = rebuilt(made, docker, repository.removesuffix("/m"), **empty)
    assert image != made.image
    assert not (tmp_path / "empty/engines").exists()
    assert layers(image, "parts") == layers(made.image, "parts") != set()
    assert made.project.run("run", image, "--prompt", "?").stdout.strip() == ANSWER
    (compared,) = json.loads(made.project.run("diff", made.image, "m", "--json").stdout)["diffs"]
    assert (compared["complete"], compared["compile"], compared["changes"]) == (True, False, [])
    assert made.project.run("rollback", "m").stdout.strip() == made.image


@pytest.mark.slow
def test_its_split_image_is_inspected_and_verified_with_the_same_fields(made, docker, released):
    then, now = (output["images"][0] for output in compare_json(made.project, released, "inspect", made.image))
    assert now["join_bytes"] == then["join_bytes"] > 0
    assert (now["digest"], now["manifest"]["engine_key"]) == (then["digest"], made.key)
    then, now = compare_json(made.project, released, "verify", made.image)
    passed = {check["name"] for check in now["checks"] if check["status"] == "passed"}
    assert "answers" in passed >= {check["name"] for check in then["checks"]}


@pytest.mark.slow
def test_its_cpu_engine_is_used_and_follows_a_guide(released, project, docker, apt_image, shared_cache):
    project.environment |= borrow(shared_cache, project.folder / "cache", ["libraries", "bases"])
    project.write({"m": {"source": parrot(project.folder / "parrot"), "gpu": "cpu"}})
    assert COMPILING in replace(project, checkout=released).run("build", "m", DIRECTLY).stderr
    done = project.run("build", "m", DIRECTLY)
    assert COMPILING not in done.stderr
    with started(docker, done.stdout.strip()) as served:
        asked = {"model": "m", "prompt": "?", "structured_outputs": {"choice": ["guided"]}, "logprobs": 2}
        [choice] = requests.post(f"{served.url(9000)}/v1/completions", json=asked).json()["choices"]
    assert (choice["text"], len(choice["logprobs"]["top_logprobs"])) == ("guided", 6)
