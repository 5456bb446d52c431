"""What `plan` says about layers, and the options that are refused before any work."""

import re

import pytest

from lab.planning import published_folder


@pytest.fixture
def llama(project):
    published_folder(project.folder / "llama", "Llama-3.1-8B-Instruct")
    return {"source": "./llama", "gpu": "h100"}


def test_a_plan_shows_the_split_and_suggests_fp8_where_the_gpu_has_it(project, llama):
    project.write(
        {"h": llama, "a": llama | {"gpu": "a100"}, "f": llama | {"quantization": "fp8"}}, registry="ghcr.io/o"
    )
    hopper, ampere, small = project.plan()
    assert len(hopper["layers"]["engine_bytes"]) == 30
    assert 16e9 < hopper["join_bytes"] == sum(hopper["layers"]["engine_bytes"]) < 16.2e9
    assert "fp8" in hopper["layers"]["advice"]
    assert (ampere["layers"]["advice"], small["join_bytes"]) == (None, 0)
    text = project.run("plan", "h").stdout
    assert all(words in text for words in ("the limit of ghcr.io", "16.1 GB of scratch space", "quantization: fp8"))


def test_a_plan_refuses_too_many_layers(project, llama):
    project.write({"many": llama | {"max_layer_size": "100MB"}, "unit": llama | {"max_layer_size": 10}})
    many, unit = ([p for p in item["problems"] if p["severity"] == "error"] for item in project.plan(expect=2))
    assert "Docker runs 125" in many[0]["reason"]
    assert (unit[0]["field"], unit[0]["fix"]) == ("max_layer_size", "Give it a unit, as in 10GB.")


def test_the_limit_that_a_refusal_advises_is_accepted(project, llama):
    """These 81 pieces would fit a shallow base, but not NVIDIA's."""
    (plan,) = project.write({"many": llama | {"max_layer_size": "200MB"}}).plan(expect=2)
    (problem,) = (problem for problem in plan["problems"] if problem["severity"] == "error")
    assert "its base has about 75" in problem["reason"]
    (advised,) = re.findall(r"\d+MB", problem["fix"])
    (plan,) = project.write({"many": llama | {"max_layer_size": advised}}).plan()
    assert 40 < plan["layers"]["added"] <= 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build", "Give a NAME, or --all"),
        ("build model --push", "names no registry"),
        ("build model --oci out --sign", "Add --push"),
        ("build model --oci out:v1", "Add tags with --tag"),
        ("verify a/b:1 --attach --only drain", "partial report"),
        ("mirror UPPER/Case oci:out", "is not an image reference"),
        ("mirror oci:absent:v1 oci:out", "there is no image oci:absent:v1"),
    ],
)
def test_wrong_options_name_the_fix(project, arguments, message):
    project.write({"model": {"source": "./absent", "gpu": "cpu"}})
    assert message in project.run(*arguments.split(), expect=2).stderr
    assert not (project.folder / "out").exists()
