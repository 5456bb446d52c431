"""Bases, adapters and drafts are pinned like `source`, and go wherever it goes."""

import json

import pytest

from lab.adapters import random_adapter
from lab.tiny_model import CONFIG, tiny_model
from trtbake.errors import ProblemsFound
from trtbake.oci.limits import MOST_LAYERS
from trtbake.recipe import catalogue, lock
from trtbake.recipe.project import resolvers
from trtbake.ship.cluster.choices import Volume
from trtbake.ship.cluster.payload import config_fields
from trtbake.ship.remote.luggage import Luggage
from trtbake_server.manifest import adapter_id

BASE = f"example.com/base:1@sha256:{'0' * 64}"
ENTRY = {"source": "org/tiny", "gpu": "l4", "base_image": BASE}


@pytest.fixture
def published(tmp_path, hub):
    return {
        "tiny": hub.publish("org/tiny", tiny_model(tmp_path / "tiny")),
        "lora": hub.publish("org/lora", random_adapter(tmp_path / "lora", CONFIG, base_model_name_or_path="org/tiny")),
    }


def settings_of(tmp_path, text):
    return (
        catalogue.from_text(tmp_path / "models.yaml", f"models: {{m: {{source: a/b, {text}}}}}").recipes["m"].settings
    )


@pytest.mark.parametrize(
    ("spelled", "plain"),
    [
        ("speculation: N-Gram", "speculation: {method: ngram}"),
        ("speculation: off", "speculation: "),
        ("adapters: {7: 'https://huggingface.co/o/a/tree/v2'}", "adapters: {'7': {source: o/a, revision: v2}}"),
        ("base_model: o/b, adapter_modules: q_proj", "base_model: {source: o/b}, adapter_modules: [q_proj]"),
    ],
)
def test_spellings(tmp_path, spelled, plain):
    assert settings_of(tmp_path, spelled).model_dump() == settings_of(tmp_path, plain).model_dump()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("speculation: medusa", "Use one of: ngram"),
        ("speculation: true", "Use one of: ngram"),
        ("speculation: {tokens: 3}", "Add `method`"),
        ("speculation: {method: ngram, token: 3}", "Did you mean `tokens`"),
        ("speculation: {method: draft, model: a/b}", "Use `source`."),
        ("speculation: {method: ngram, num_speculative_tokens: 3}", "Use `tokens`."),
        ("adapters: [./a]", "`key: value` lines"),
        ("adapters: {a: }", "Add `source`"),
        ("adapters: {a: {source: ./a, revison: x}}", "Did you mean `revision`"),
        ("adapters: {'two words': ./a}", "usable as a model's name"),
        ("lora_modules: a=./a", "Use `adapters`"),
        ("gpu: l4, overrides: {l4: {adapters: {a: ./a}}}", "can't differ by GPU"),
    ],
)
def test_a_wrong_key_is_refused_with_its_fix(tmp_path, text, said):
    with pytest.raises(ProblemsFound) as refusal:
        settings_of(tmp_path, text)
    assert said in str(refusal.value)


def test_the_lock_pins_an_adapter_and_the_base_that_it_names(project, hub, published, tmp_path):
    project.write({"m": ENTRY | {"source": "org/lora"}}).run("lock")
    pins = project.lock["models"]["m"]
    assert (pins["model"]["commit"], pins["other_models"]["base_model"]["commit"]) == (
        published["lora"],
        published["tiny"],
    )
    (before,) = project.plan()
    newer = hub.publish("org/tiny", tiny_model(tmp_path / "tiny", seed=1))
    hub.requests.clear()
    assert project.plan() == [before]
    assert (before["locked"], before["base_model"], hub.requests) == (True, "org/tiny", [])
    project.run("lock", "--update")
    assert project.lock["models"]["m"]["other_models"]["base_model"]["commit"] == newer
    assert project.plan()[0]["engine_key"] != before["engine_key"]
    project.run("render")
    whole = project.write({"m": ENTRY}).plan()[0]
    assert before["build_disk_bytes"] == whole["build_disk_bytes"] + 2 * whole["parameters"]
    assert lock.read(project.folder / "images/m/recipe.lock")["m"].models == (
        lock.read(project.folder / "models.lock")["m"].models
    )


def test_the_code_of_a_base_is_fixed_by_its_own_revision(project, hub, tmp_path):
    commit = hub.publish("org/coded", tiny_model(tmp_path / "coded", auto_map={"AutoConfig": "own.Config"}))
    entry = ENTRY | {"source": random_adapter(project.folder / "lora", CONFIG), "trust_remote_code": True}
    for revision, warned in ((None, True), (commit, False)):
        (plan,) = project.write({"m": entry | {"base_model": {"source": "org/coded", "revision": revision}}}).plan()
        assert ("base_model.revision" in [problem["field"] for problem in plan["problems"]]) == warned


def test_a_named_base_that_the_hub_lacks_asks_for_base_model(project, hub):
    random_adapter(project.folder / "lora", CONFIG, base_model_name_or_path="outputs/llama")
    assert "set `base_model`" in project.write({"m": ENTRY | {"source": "./lora"}}).run("plan", expect=2).stdout


def test_the_lock_follows_the_adapters_and_the_engine_key_does_not(project, published):
    def locked(**adapters):
        project.write({"m": ENTRY | {"adapters": adapters}}).run("lock")
        return list(project.lock["models"]["m"].get("other_models", ())), project.plan()[0]

    random_adapter(project.folder / "own", CONFIG, rank=16)
    (one, first), (two, second), (none, bare) = locked(a="org/lora"), locked(b="./own", c="org/lora"), locked()
    assert (one, two, none) == (["adapters.a"], ["adapters.b", "adapters.c"], [])
    assert first["engine_key"] == second["engine_key"] != bare["engine_key"]
    assert [(one["name"], one["rank"]) for one in second["adapters"]] == [("b", 16), ("c", 4)]
    assert second["layers"]["added"] == bare["layers"]["added"] + 2
    assert second["adapters_bytes_per_gpu"] > 0 == bare["adapters_bytes_per_gpu"]
    assert second["adapters_host_bytes"] > 0 == bare["adapters_host_bytes"]


def test_a_retrained_adapter_makes_the_lock_stale(project, published):
    random_adapter(project.folder / "own", CONFIG)
    project.write({"m": ENTRY | {"adapters": {"a": "./own"}}}, registry="example.com/team").run("lock")
    random_adapter(project.folder / "own", CONFIG, seed=1)
    refusal = project.run("build", "m", "--locked", "--missing", expect=2).stderr
    assert "m.adapters.a: the lock's pin of ./own is stale" in refusal


def test_more_adapters_than_an_image_has_layers_for_are_refused(project, published):
    adapters = {f"a{number}": "org/lora" for number in range(MOST_LAYERS)}
    project.write({"m": ENTRY | {"adapters": adapters}}, registry="example.com/team")
    (problem,) = [one for one in project.plan(expect=2)[0]["problems"] if one["severity"] == "error"]
    assert (problem["field"], "Each adapter is a layer" in problem["fix"]) == ("adapters", True)


@pytest.fixture
def local(project, tmp_path):
    """Every kind of input in a folder, by absolute paths. `lock` does not ask whether they go together."""
    folders = tmp_path / "trained"
    entry = {
        "source": random_adapter(folders / "merged", CONFIG),
        "base_model": tiny_model(folders / "base"),
        "adapters": {"org/a.1": random_adapter(folders / "a", CONFIG), "b": {"source": folders / "merged"}},
        "speculation": {"method": "draft", "source": tiny_model(folders / "small", seed=1)},
    }
    project.write({"m": ENTRY | entry}, registry="example.com/team").run("lock")
    (resolver,) = resolvers(project.folder / "models.yaml", ["m"])
    return resolver


def assert_same_models(moved, resolver, root):
    assert len(inputs := resolver.recipe.inputs) == 5
    assert moved.inputs.keys() == inputs.keys()
    for key, named in moved.inputs.items():
        assert named.folder.is_relative_to(root)
        assert named.public_source == inputs[key].public_source
        assert named.scan().files == resolver.pins.models[key].files


def test_a_build_context_holds_them_and_each_adapter_is_copied_by_itself(project, local):
    project.run("render", "--context", "context")
    folder = project.folder / "context/images/m"
    assert_same_models(catalogue.load(folder / "recipe.yaml").recipes["m"], local, folder)
    for part in (f"adapters/{adapter_id(name)}" for name in ("org/a.1", "b")):
        assert f"\nCOPY --from=engine /bundle/{part} /opt/trtbake/{part}\n" in (folder / "Dockerfile").read_text()


def test_they_travel_over_ssh(project, local, tmp_path):
    luggage = Luggage.pack(project.folder / "models.yaml", [local], past_refusals=False)
    (there := tmp_path / "far" / luggage.folder).mkdir(parents=True)
    contents = {name: path.read_bytes() for name, path in luggage.files.items()}
    for name, content in (contents | {name: text.encode() for name, text in luggage.texts.items()}).items():
        (there / name).parent.mkdir(parents=True, exist_ok=True)
        (there / name).write_bytes(content)
    (moved,) = resolvers(there / "models.yaml", ["m"])
    assert_same_models(moved.recipe, local, there)
    assert {key: named.scan() for key, named in moved.recipe.inputs.items()} == moved.pins.models


def test_a_job_finds_them_on_its_volume(local, tmp_path):
    texts = config_fields(local, Volume("claim", tmp_path / "trained"))["data"]
    inputs = catalogue.from_text(tmp_path / "models.yaml", texts["models.yaml"]).recipes["m"].inputs
    pins = lock.Pins.model_validate(json.loads(texts["models.lock"])["models"]["m"])
    names = {"source": "merged", "base_model": "base", "adapters.org/a.1": "a", "adapters.b": "merged"}
    expected = {key: f"/volume/trained/{name}" for key, name in (names | {"speculation": "small"}).items()}
    assert {key: named.source for key, named in inputs.items()} == expected
    assert {key: pin.source for key, pin in pins.models.items()} == expected


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"gpu": "cpu", "speculation": "ngram"}, "speculation"),
        ({"speculation": "ngram", "backend": "pytorch", "adapters": {"a": "org/lora"}}, "speculation"),
        ({"source": "org/lora", "base_model": "org/lora"}, "base_model"),
    ],
)
def test_what_does_not_go_together_is_refused(project, published, change, field):
    problems = project.write({"m": ENTRY | change}).plan(expect=2)[0]["problems"]
    assert {problem["field"] for problem in problems if problem["severity"] == "error"} == {field}
