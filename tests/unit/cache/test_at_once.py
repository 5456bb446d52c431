"""Commands that change models.yaml and models.lock at once, and a lock of many entries."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.tiny_model import tiny_model
from trtbake.cli.app import app
from trtbake.plan import locking
from trtbake.recipe import lock
from trtbake.ship.build_command import BuildCommand

BASE = f"example.com/base:1@sha256:{'0' * 64}"
NAMES = ["a", "b", "c", "d"]


def at_once(project, *commands):
    """Each with a cache of its own, as the jobs of a CI have."""

    def run(number):
        return project.run(*commands[number], TRTBAKE_CACHE=str(project.folder / f"cache-{number}"))

    with ThreadPoolExecutor(len(commands)) as pool:
        return list(pool.map(run, range(len(commands))))


def test_four_adds_leave_four_entries_and_four_locks_their_pins(project):
    tiny_model(project.folder / "tiny")
    (project.folder / "models.yaml").write_text(f"defaults:\n  base_image: {BASE}\nmodels: {{}}\n")
    at_once(project, *(("add", "./tiny", "--gpu", "l4", "--name", name) for name in NAMES))
    assert sorted(model["name"] for model in json.loads(project.run("list", "--json").stdout)["models"]) == NAMES
    at_once(project, *(("lock", name) for name in NAMES))
    assert sorted(project.lock["models"]) == NAMES


def test_two_commands_that_pin_other_parts_of_one_entry_keep_both(tmp_path, cache):
    first, second = lock.Writer(path := tmp_path / "models.lock"), lock.Writer(path)
    model, images = lock.Snapshot(source="org/model", files={}), {"base": f"sha256:{'0' * 64}"}
    with first.batched():
        first.store("m", calibration=None)
        first.store("m", model=model)
        second.store("m", images=images)
    assert lock.read(path) == {"m": lock.Pins(model=model, images=images)}


@pytest.fixture
def run_on_many(project, monkeypatch):
    """In this process, on a catalogue of 40, with a clock that moves only while the lock is written."""
    tiny_model(project.folder / "tiny", num_hidden_layers=1)
    project.write({f"m{n:02}": {"source": "./tiny"} for n in range(40)}, defaults={"gpu": "l4", "base_image": BASE})
    writes, write = [], lock.write_atomically
    monkeypatch.setattr(lock, "write_atomically", lambda *given: writes.append(write(*given)))
    monkeypatch.setattr(time, "monotonic", lambda: len(writes))

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            app(["-f", str(project.folder / "models.yaml"), *arguments])
        return ending.value.code, len(writes)

    return run


@pytest.mark.parametrize("command", [["lock"], ["build", "--all", "--executor=local"]])
def test_the_lock_is_not_rewritten_for_each_entry(project, run_on_many, monkeypatch, command):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.folder}/none")
    monkeypatch.setattr(BuildCommand, "_build", lambda *_: "an image")
    assert run_on_many(*command) == (0, 2)
    assert len(project.lock["models"]) == 40
    assert run_on_many(*command) == (0, 2)


def test_an_interrupted_lock_keeps_what_it_had_resolved(project, run_on_many, monkeypatch):
    lock_entry = locking.lock_entry

    def interrupted(resolver, **options):
        if resolver.recipe.name == "m25":
            signal.default_int_handler(signal.SIGINT, None)
        return lock_entry(resolver, **options)

    monkeypatch.setattr(locking, "lock_entry", interrupted)
    assert run_on_many("lock")[0] == 130
    assert len(project.lock["models"]) == 25
