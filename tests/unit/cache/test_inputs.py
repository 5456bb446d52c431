"""An engine is of the files that its key names, whatever happens to them before or during the build."""

import hashlib
import os
from dataclasses import replace

import pytest

from lab.tiny_model import tiny_model
from trtbake.bake import buildkit, inputs
from trtbake.bake.build import Build
from trtbake.bake.names import name_image
from trtbake.bake.options import ExecutorName
from trtbake.cache import digests, file_digest
from trtbake.compiler.workspace import Workspace
from trtbake.errors import TrtbakeError
from trtbake.plan.resolve import accepted_plans
from trtbake.recipe.project import resolvers
from unit.cache.workshop import flipped, overwrite

BASE = f"example.com/base:1@sha256:{'0' * 64}"


@pytest.fixture
def around_the_first_step(monkeypatch):
    def arrange(before, after=lambda: None):
        execute, pending = Workspace._execute, [before]

        def disturbed(self, *arguments, echo, **options):
            if not (echo and pending):
                return execute(self, *arguments, echo=echo, **options)
            pending.pop()()
            try:
                return execute(self, *arguments, echo=echo, **options)
            finally:
                after()

        monkeypatch.setattr(Workspace, "_execute", disturbed)

    return arrange


def engine_of(workshop):
    return (workshop.compilation().engine() / "engine/model.bin").read_bytes()


def test_weights_that_change_during_a_step_leave_nothing_under_the_old_key(
    workshop, cache, around_the_first_step, monkeypatch, tmp_path, capsys
):
    old = workshop.weights.read_bytes()
    new = (tiny_model(tmp_path / "other", seed=1) / "model.safetensors").read_bytes()
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("TRTBAKE_CACHE", str(tmp_path / "another cache"))
        right = engine_of(workshop)

    around_the_first_step(lambda: overwrite(workshop.weights, new))
    with pytest.raises(TrtbakeError, match=r"model\.safetensors changed during the build"):
        engine_of(workshop)
    assert not [*cache.glob("engines/*"), *cache.glob("work/*/*.done")]

    # Swapped and put back, they have the pinned hash before and after the step.
    overwrite(workshop.weights, old)
    around_the_first_step(lambda: overwrite(workshop.weights, new), lambda: overwrite(workshop.weights, old))
    capsys.readouterr()
    assert engine_of(workshop) == right
    assert "model.safetensors was touched during the build" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
@pytest.mark.parametrize("change", [os.unlink, lambda path: overwrite(path, flipped(path.read_bytes()))])
def test_a_file_that_changes_between_planning_and_compiling_is_named(workshop, cache, name, change):
    plan = workshop.compilation().plan
    change(workshop.weights.with_name(name))
    with pytest.raises(TrtbakeError, match=f"{name} changed during the build"):
        inputs.Watch(inputs.pinned_files(plan))


@pytest.fixture
def calibrated(project):
    (project.folder / "samples.txt").write_text("Some text.\nMore text.\n")
    entry = {"gpu": "h100", "quantization": "fp8", "calibration": "./samples.txt", "base_image": BASE}
    project.write({"m": {"source": tiny_model(project.folder / "tiny"), **entry}})
    (resolver,) = resolvers(project.folder / "models.yaml", None, thorough=True)
    return *accepted_plans(resolver, None), resolver


def test_calibration_text_is_watched_too(project, calibrated):
    plan, _ = calibrated
    watch = inputs.Watch(inputs.pinned_files(plan))
    watch.require_untouched()
    overwrite(project.folder / "samples.txt", b"Some text.\nElse text.\n")
    for check in (watch.require_untouched, lambda: inputs.Watch(inputs.pinned_files(plan))):
        with pytest.raises(TrtbakeError, match=r"samples\.txt changed during the build"):
            check()


def test_buildkits_image_of_changed_files_never_gets_its_name(project, calibrated, monkeypatch):
    commands = []

    class Docker:
        def query(self, *words):
            commands.append(words[0])

    monkeypatch.setattr(buildkit, "build", lambda *_: (project.folder / "samples.txt").write_text("Other text.\n"))
    image = name_image(*calibrated, ExecutorName.BUILDKIT, None)
    with pytest.raises(TrtbakeError, match=r"samples\.txt changed during the build"):
        Build(replace(image, bases=replace(image.bases, docker=Docker())), ExecutorName.BUILDKIT).run_buildkit()
    assert commands == ["rmi"]


def test_weights_of_the_same_size_and_time_are_told_apart(project):
    weights = tiny_model(project.folder / "tiny") / "model.safetensors"
    project.write({"m": {"source": "./tiny", "gpu": "l4", "base_image": BASE}}).run("lock")
    overwrite(weights, flipped(weights.read_bytes()))
    assert "is stale" in project.run("build", "m", "--locked", expect=2).stderr


def test_update_reads_files_again_that_the_file_system_calls_unchanged(project):
    weights = tiny_model(project.folder / "tiny") / "model.safetensors"
    status = weights.stat()
    digests.write_note(digests._subject(weights, status, "sha256"), [status.st_ctime_ns, f"sha256:{'0' * 64}"])
    assert file_digest(weights) == f"sha256:{'0' * 64}"
    project.write({"m": {"source": "./tiny", "gpu": "l4", "base_image": BASE}}).run("lock", "--update")
    pin = project.lock["models"]["m"]["model"]["files"]["model.safetensors"]
    assert pin["digest"] == f"sha256:{hashlib.sha256(weights.read_bytes()).hexdigest()}"


@pytest.mark.parametrize(
    "damage", [lambda text: "", lambda text: "[]", lambda text: text.replace("sha256:", "sha256:0")]
)
def test_a_damaged_hash_note_is_named_and_not_believed(tmp_path, cache, capsys, damage):
    (file := tmp_path / "weights").write_bytes(content := bytes(2_000_000))
    file_digest(file)
    (note,) = cache.glob("hashes/*")
    note.write_text(damage(note.read_text()))
    assert file_digest(file) == f"sha256:{hashlib.sha256(content).hexdigest()}" == digests.remembered_digest(file)
    assert capsys.readouterr().err.count(f"hashes/{note.name[:12]} in the cache is damaged") == 1
