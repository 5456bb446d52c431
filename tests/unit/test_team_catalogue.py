"""`overrides`, `env`, `labels` and `x-` keys."""

import json
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from lab import tools
from lab.planning import catalogue_plan, published_folder
from lab.tiny_model import tiny_model
from trtbake.bake.names import name_image
from trtbake.bake.options import ExecutorName
from trtbake.errors import ProblemsFound
from trtbake.image import description
from trtbake.image.pack.config import image_config
from trtbake.plan.resolve import accepted_plans
from trtbake.recipe import baked, catalogue, schema
from trtbake.recipe.project import resolvers
from trtbake.ship.cluster import payload
from trtbake.ship.cluster.choices import Volume
from trtbake_server.manifest import Manifest
from unit.shipping.samples import sample_base

H100, H200, L4 = "h100-sxm-80gb", "h200-sxm-141gb", "l4-24gb"
BASE = f"registry.invalid/base@sha256:{'1' * 64}"
AWKWARD = {"QUOTED": " a \"b\" 'c' $PATH ${GPU} \\ `id` #é\t😀\\", "NUMBER": "010", "WORD": "null", "EMPTY": ""}
TEAM = """\
x-small: &small {max_seq_len: 1k, max_batch_size: 4}
x-anything: [1, {max_batch: wrong}]
defaults:
  gpu: [h100, h200, l4]
  env: {A: default, B: default, C: default}
  labels: {team: search}
  overrides:
    h200: {max_batch_size: 64, max_num_tokens: 512}
models:
  plain:
    source: org/model
  own:
    <<: *small
    source: org/model
    quantization: fp8
    env: {B: entry, C: }
    labels:
    overrides:
      L4:
        quantization:
        env: {A: , D: l4}
  cancelled: {source: org/model, overrides: }
  elsewhere: {source: org/model, gpu: cpu}
"""


def load(text):
    return catalogue.from_text(Path("models.yaml"), text).recipes


def test_the_nearest_section_wins():
    recipes = load(TEAM)
    assert {name: list(recipe.overrides) for name, recipe in recipes.items()} == {
        "plain": [H200],
        "own": [H200, L4],
        "cancelled": [],
        "elsewhere": [],
    }
    assert recipes["plain"].for_gpu(H200).settings.max_batch_size == 64
    assert recipes["plain"].settings.labels == {"team": "search"}
    h100, h200, l4 = (recipes["own"].for_gpu(gpu).settings for gpu in (H100, H200, L4))
    assert (h200.max_batch_size, h200.max_num_tokens, h100.max_num_tokens) == (4, 512, None)
    assert (h100.quantization, l4.quantization, l4.max_seq_len) == ("fp8", None, 1024)
    assert (h100.env, l4.env, l4.labels) == ({"A": "default", "B": "entry"}, {"B": "entry", "D": "l4"}, {})


def test_a_change_from_the_command_line_wins_over_overrides():
    (recipe,) = load("models: {m: {source: o/m, gpu: l4, overrides: {l4: {warm_up: true}}}}").values()
    assert not recipe.changed({"warm_up": False}).for_gpu(L4).settings.warm_up


def test_editors_accept_the_new_keys():
    sound = {
        "x-a": [1],
        "models": {"m": {"env": {"A": 1, "B": None}, "overrides": {"l4": {"dtype": "bf16"}, "a": None}}},
    }
    validator = jsonschema.Draft202012Validator(schema.json_schema())
    validator.validate(sound)
    for override in ({"source": "org/other"}, {"max_batch": 1}, {"x-a": 1}):
        assert not validator.is_valid({"models": {"m": {"overrides": {"l4": override}}}})


@pytest.mark.parametrize(
    ("lines", "field", "said"),
    [
        ("overrides:|  l4: {}", "overrides.l4", f"is for {H100}, {H200}, and not for {L4}"),
        ("overrides:|  h2000: {}", "overrides.h2000", "Did you mean `h200`"),
        ("overrides:|  auto: {}", "overrides.auto", "no one GPU"),
        ("overrides:|  h200: {}|  H200: {}", "overrides.H200", "already"),
        ("overrides:|  h200: 512", "overrides.h200", "key: value"),
        ("overrides:|  h200:|    source: org/other", "overrides.h200.source", "can't differ by GPU"),
        ("overrides:|  h200:|    gpu: l4", "overrides.h200.gpu", "can't differ by GPU"),
        ("overrides:|  h200:|    max_batch: 8", "overrides.h200.max_batch", "`max_batch_size`"),
        ("overrides:|  h200:|    max_seq_len: long", "overrides.h200.max_seq_len", "whole number"),
        ("overrides:|  h200:|    extra_args:|      biuld: []", "overrides.h200.extra_args.biuld", "`build`"),
        ("overrides:|  h200:|    chat_template: no.jinja", "overrides.h200.chat_template", "no such file"),
        ("overrides:|  h200:|    env:|      HF_TOKEN: swordfish", "overrides.h200.env.HF_TOKEN", "secret"),
        ("env:|  A: b|  DB_PASSWORD: swordfish", "env.DB_PASSWORD", "secret"),
        ("env:|  HF_TOKEN=swordfish:", "env", "not a variable's name"),
        ("env: [HF_TOKEN=swordfish]", "env", "key: value"),
        ("env:|  A: [swordfish]", "env.A", "single value"),
        ('env:|  A: "swordfish\\nRUN true"', "env.A", "line break"),
        (f"env:|  A: {'x' * 5000}", "env.A", "longer than"),
        ("env:|  PATH: /opt/bin:$PATH", "env.PATH", "runtime_base_image"),
        ("env:|  TRTBAKE_OPENAI_PORT: 80", "env.TRTBAKE_OPENAI_PORT", "at start"),
        ("env:|  TRTBAKE_API_KEY_FILE: /key", "env.TRTBAKE_API_KEY_FILE", "without a mount"),
        ("env:|  TRTBAKE_LOG_FORMAT: yaml", "env.TRTBAKE_LOG_FORMAT", "one of"),
        ("env:|  TRTBAKE_LOG_FROMAT: json", "env.TRTBAKE_LOG_FROMAT", "`TRTBAKE_LOG_FORMAT`"),
        ("labels:|  dev.trtbake.gpu: l4", "labels.dev.trtbake.gpu", "trtbake's own"),
        ("labels:|  a b: c", "labels", "not a label's name"),
        ("labels:|  docs: https://me:swordfish@example.com", "labels.docs", "secret"),
        ("x-note: only at the top", "x-note", "unknown key"),
    ],
    ids=lambda value: value[:40],
)
def test_a_fault_is_named_at_its_line(lines, field, said):
    text = "models:\n  m:\n    source: org/model\n    gpu: [h100, h200]\n    " + lines.replace("|", "\n    ")
    with pytest.raises(ProblemsFound) as raised:
        load(text)
    (problem,) = raised.value.problems
    assert (problem.model, problem.field, problem.location) == ("m", field, f"models.yaml:{len(text.splitlines())}")
    assert said in str(problem)
    assert "swordfish" not in str(problem)


def test_no_label_of_trtbake_can_be_replaced(monkeypatch):
    monkeypatch.setenv("TRTBAKE_SOURCE_URL", "https://example.com/models")
    monkeypatch.setattr(description, "asdict", lambda manifest: {})
    plan = catalogue_plan("llama3-8b-trt", license="mit", env={"A": "b"})
    built = type("Built", (), dict.fromkeys((*Manifest.__dataclass_fields__, "memory_needed"), plan.target.recipe))
    own = description.labels(plan, BASE, "tag", built)
    with pytest.raises(ProblemsFound) as raised:
        load(json.dumps({"defaults": {"labels": dict.fromkeys(own, "mine")}}))
    assert len(raised.value.problems) == len(own) > len(baked.OWN_LABELS)


@pytest.fixture
def write(project, cache):
    """Writes one entry for three GPUs, and gives the file."""
    entry = {"source": str(tiny_model(project.folder / "tiny")), "gpu": ["h100", "h200", "l4"], "base_image": BASE}
    return lambda **more: project.write({"m": entry | more}, registry="example.com/org").folder / "models.yaml"


def images_of(file, gpu=None):
    (resolver,) = resolvers(file, ["m"], gpu, write=True)
    plans = accepted_plans(resolver, gpu)
    return {plan.target.gpu.name: name_image(plan, resolver, ExecutorName.DOCKER, None) for plan in plans}


def test_overrides_change_their_own_image_only(write, project):
    before = images_of(write(max_batch_size=4))
    after = images_of(write(max_batch_size=4, overrides={"h200": {"max_batch_size": 32, "pipeline_parallel": 2}}))
    assert [image.plan.accepted.limits.max_batch_size for image in after.values()] == [4, 32, 4]
    assert [after[gpu].tag == before[gpu].tag for gpu in after] == [True, False, True]
    assert [description.moving_tags(image.plan) for image in after.values()] == [[H100, "latest"], [H200], [L4]]
    assert f"{H100}, {H200} x2, {L4}" in project.run("list").stdout
    (listed,) = json.loads(project.run("list", "--json").stdout)["models"]
    assert listed["settings"]["overrides"] == {H200: {"max_batch_size": 32, "pipeline_parallel": 2}}


def test_a_gpu_with_overrides_no_longer_holds_the_others_back(project):
    folder = published_folder(project.folder / "llama", "Llama-3.1-8B-Instruct")

    def limits(**entry):
        project.write({"m": {"source": str(folder), **entry}})
        return [plan["limits"] for plan in project.plan()]

    (large,), (small,) = limits(gpu="h200"), limits(gpu="l4")
    assert limits(gpu=["h200", "l4"]) == [small, small] != [large, small]
    assert limits(gpu=["h200", "l4"], overrides={"l4": None}) == [large, small]


def test_a_plans_problem_has_the_line_of_the_override(write, project):
    file = write(overrides={"l4": {"quantization": "nvfp4"}})
    h100, h200, l4 = project.plan(expect=2)
    assert h100["ok"] and h200["ok"] and not l4["ok"]
    line = 1 + next(number for number, text in enumerate(file.read_text().splitlines()) if "nvfp4" in text)
    assert f"models.yaml:{line}: m.quantization" in project.run("build", "m", expect=2).stderr


def test_data_is_locked_when_only_an_override_calibrates(write, project):
    (project.folder / "rows.txt").write_text("one\ntwo\n")
    write(calibration="./rows.txt", overrides={"l4": {"quantization": "fp8"}})
    project.run("lock")
    assert project.lock["models"]["m"]["calibration"]["source"] == "./rows.txt"


def test_env_and_labels_change_the_tag_and_never_the_engine(write):
    changes = [{}, {"env": {"A": "1"}}, {"env": {"A": "2"}}, {"labels": {"A": "1"}}, {"env": {"A": None}, "labels": {}}]
    images = [images_of(write(**change), "l4")[L4] for change in changes]
    assert len({image.plan.engine_key for image in images}) == len({image.bundle_key for image in images}) == 1
    assert len({image.tag for image in images}) == 4
    assert images[0].tag == images[-1].tag


def test_the_packer_sets_the_variables_over_the_bases(write, tmp_path):
    labels = description.added_labels(catalogue.load(write(env=AWKWARD, labels=AWKWARD)).recipes["m"])
    config = image_config(sample_base(tmp_path / "base"), labels, [])["config"]
    assert {f"{name}={value}" for name, value in AWKWARD.items()} <= {*config["Env"]}
    assert AWKWARD.items() <= config["Labels"].items()


OVERRIDES = {
    "h100": {"max_batch_size": None, "pipeline_parallel": 1, "env": {"WORD": None, "NEW": "~"}},
    "l4": {"labels": {"small": "yes"}, "checks": [], "served_names": None},
}
VARIED = {"max_batch_size": 4, "pipeline_parallel": 2, "env": AWKWARD, "served_names": "a", "overrides": OVERRIDES}
VARIED["checks"] = [{"prompt": "2+2", "contains": 4}]


def test_rendered_files_give_the_same_images(write, project):
    tags = {gpu: image.tag for gpu, image in images_of(write(**VARIED)).items()}
    project.run("render", "--context", "out", "--gpu", "l4")
    folder = project.folder / "out/images/m"
    assert {gpu: image.tag for gpu, image in images_of(folder / "recipe.yaml").items()} == tags


def test_a_dockerfile_has_a_stage_for_each_gpu_only_where_their_variables_differ(write, project):
    file = project.folder / "images/m/Dockerfile"
    for override, stages in (({"max_batch_size": 2}, []), ({"env": {"A": "l4"}}, [H100, H200, L4])):
        write(env={"A": "all"}, overrides={"l4": override})
        project.run("render")
        assert re.findall(r"AS for-(\S+)", file.read_text()) == stages
        assert 'A="all"' in file.read_text()
        linted = subprocess.run(
            [tools.host_program("hadolint"), "--failure-threshold=style", file], capture_output=True
        )
        assert (linted.returncode, linted.stdout) == (0, b"")


def test_a_job_gives_the_same_image(write, project, monkeypatch):
    monkeypatch.setattr(payload, "VOLUME_ROOT", project.folder.parent)
    monkeypatch.setattr(payload, "own_code", lambda: b"")
    for gpu, image in images_of(write(**VARIED)).items():
        resolver = image.bases.resolver.peek()
        resolver.recipe = image.plan.target.recipe
        text = payload.config_fields(resolver, Volume("claim", project.folder))["data"]["models.yaml"]
        (file := project.folder / "job.yaml").write_text(text)
        assert YAML(typ="safe").load(text)["models"]["m"]["overrides"].keys() == {H100, L4}
        in_job = images_of(file, gpu)[gpu]
        assert in_job.reference == image.reference
        assert description.moving_tags(in_job.plan) == description.moving_tags(image.plan)
