import subprocess

import pytest

from lab import tools
from lab.tiny_model import tiny_model
from trtbake.image import render
from trtbake.recipe import catalogue
from trtbake.recipe.pinning import PinResolver

ENTRY = {"source": "org/model", "gpu": "h100"}


def test_every_entry_of_the_catalogue_is_rendered_and_passes_hadolint(project):
    project.run("-f", tools.CHECKOUT / "models.yaml", "render", "--check")
    files = [
        tools.CHECKOUT / "images" / name / "Dockerfile"
        for name in catalogue.load(tools.CHECKOUT / "models.yaml").recipes
    ]
    linted = subprocess.run(
        [tools.host_program("hadolint"), "--failure-threshold=style", *files], capture_output=True, text=True
    )
    assert (linted.returncode, linted.stdout) == (0, "")


def test_nothing_is_installed_into_the_base_and_one_base_compiles_and_serves():
    text = (tools.CHECKOUT / "images/llama3-8b-trt/Dockerfile").read_text().replace("\\\n", "")
    installs = [line for line in text.splitlines() if "pip install" in line]
    assert installs and all(line.count("pip install") == line.count("--target") for line in installs)
    assert "ARG RUNTIME_BASE_IMAGE=${BASE_IMAGE}\n" in text
    assert "\nRUN" not in text.split(" AS runtime")[1]
    for file in ("src/trtbake/requirements.txt", "entrypoint/trtbake_server/requirements.txt"):
        assert "tensorrt" not in (tools.CHECKOUT / file).read_text()


def test_check_finds_drift_and_folders_that_are_left_over(project, hub):
    project.write({"a": ENTRY, "b": ENTRY}).run("render")
    project.run("render", "--check")
    project.write({"a": {**ENTRY, "max_batch_size": 2}})
    assert "images/a/recipe.yaml, images/b" in project.run("render", "--check", expect=1).stderr
    project.run("render")
    assert [path.name for path in (project.folder / "images").iterdir()] == ["a"]
    assert hub.requests == []


def test_files_of_the_user_are_never_overwritten(project):
    mine = project.folder / "images/a/Dockerfile"
    mine.parent.mkdir(parents=True)
    mine.write_text("FROM scratch")
    project.write({"a": ENTRY}).run("render", expect=2)
    project.run("render", "--context", ".", expect=2)
    assert mine.read_text() == "FROM scratch"


def test_the_rendered_recipe_means_the_same_as_the_entry(project):
    (project.folder / "chat.jinja").write_text("{{ messages }}\n  $(x) 'y'\n")
    entry = {
        **ENTRY,
        "gpu": ["mine", "l4"],
        "triton": "25.10",
        "chat_template": "chat.jinja",
        "served_names": ["null", "a: b"],
        "calibration": {"source": "org/data", "samples": 8},
        "max_layer_size": "2GiB",
        "checks": [{"prompt": "2+2", "contains": 4}],
        "extra_args": {"build": ["--tokens_per_block", 64]},
        "triton_parameters": {"cuda_graph_mode": True},
    }
    project.write({"a": entry}, gpus={"mine": {"capability": 8.0, "sm_count": 56, "memory_mib": 24576}}).run("render")
    before, after = (
        catalogue.load(project.folder / name).recipes["a"] for name in ("models.yaml", "images/a/recipe.yaml")
    )
    assert (after.settings.model_dump(), after.described_gpus) == (before.settings.model_dump(), before.described_gpus)


def test_a_context_holds_the_code_and_only_the_needed_files_of_a_folder(project):
    (tiny_model(project.folder / "tuned") / "optimizer.pt").write_text("large")
    project.write({"a": {**ENTRY, "source": "./tuned"}}).run("render", "--context", "out")
    context = project.folder / "out"
    assert (context / "src/trtbake/requirements.txt").exists()
    recipe = catalogue.load(context / "images/a/recipe.yaml").recipes["a"]
    assert (recipe.folder / "model.safetensors").exists()
    assert not (recipe.folder / "optimizer.pt").exists()


@pytest.mark.parametrize(("gpu", "devices"), [("h100", 2), ("cpu", 0)])
def test_the_buildkit_variant_asks_for_the_gpu_in_both_stages_that_use_it(project, gpu, devices):
    recipe = catalogue.load(project.write({"a": {**ENTRY, "gpu": gpu}}).folder / "models.yaml").recipes["a"]
    text = render.image_files(PinResolver(recipe), with_device=True)["Dockerfile"]
    assert text.count("RUN --device=nvidia.com/gpu=all,required ") == devices
    assert text.startswith("# syntax=docker/dockerfile:1-labs") == bool(devices)


def test_an_unusable_release_is_refused(project):
    assert "the nearest is 26.07" in project.write({"a": {**ENTRY, "triton": "27.01"}}).run("render", expect=2).stderr
