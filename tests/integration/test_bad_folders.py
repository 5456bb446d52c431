"""A project on a file system of its own, which becomes full or read-only."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

from lab import tools
from lab.forking import ForkingProject
from lab.tiny_model import tiny_model
from unit.deploy.test_bench_results import result

BASE = f"example.com/base:1@sha256:{'0' * 64}"
# The catalogue is locked and rendered for the entry `old`, and not for `new`.
WRITING = (
    ("-f", "other.yaml", "init"),
    ("add", "../tiny", "--gpu", "l4", "--name", "added"),
    ("lock",),
    ("render",),
    ("render", "--context", "context"),
    ("build", "new", "--executor", "local", "--oci", "../images.oci"),
    ("bench", "result.json", "--output", "page"),
)
READING = (("list",), ("plan",), ("lock", "old"), ("render", "old"))


@pytest.fixture
def project(tmp_path, cache):
    (folder := tmp_path / "project").mkdir()
    if subprocess.run(["mount", "--types=tmpfs", "--options=size=1m", "tmpfs", folder]).returncode:
        tools.unavailable("mounting a file system needs root")
    yield ForkingProject(folder)
    subprocess.run(["umount", folder], check=True)


def fill(folder):
    with suppress(OSError), (folder / "ballast").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    return f"the disk that holds {folder}"


def make_read_only(folder):
    subprocess.run(["mount", "--options=remount,ro", folder], check=True)
    return f"the folder {folder}"


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("spoil", "state"), [(fill, "is full"), (make_read_only, "is read-only")])
def test_each_command_names_the_folder_and_loses_nothing(project, tmp_path, spoil, state):
    tiny_model(tmp_path / "tiny")
    catalogue = project.folder / "models.yaml"
    catalogue.write_text(f"defaults: {{source: ../tiny, gpu: l4, base_image: '{BASE}'}}\nmodels:\n  old:\n")
    project.run("lock")
    project.run("render")
    catalogue.write_text(f"{catalogue.read_text()}  new:\n")
    (project.folder / "result.json").write_text(result().model_dump_json())
    subject = spoil(project.folder)
    before = files_in(project.folder)
    for command in WRITING:
        message = project.run(*command, expect=1).stderr
        assert subject in message and state in message and "cache prune" not in message, command
    for command in READING:
        project.run(*command)
    assert files_in(project.folder) == before


def test_a_context_that_fills_the_disk_half_way(project):
    project.write({"m": {"source": "org/model", "gpu": "l4"}})
    message = project.run("render", "--context", "context", expect=1).stderr
    assert f"the disk that holds {project.folder}/context is full" in message


@pytest.mark.parametrize("command", [("list",), ("list", "--json")], ids=["short", "long"])
def test_output_that_is_sent_to_a_full_disk_is_named_as_incomplete(project, command):
    project.write({f"m{number}": {"source": "org/model"} for number in range(20)})
    fill(project.folder)
    variables = os.environ | {"PYTHONPATH": f"{tools.CHECKOUT}/src:{tools.CHECKOUT}/entrypoint"}
    with (file := project.folder / "output").open("w") as output:
        program = [sys.executable, "-m", "trtbake", *command]
        done = subprocess.run(
            program, cwd=project.folder, env=variables, stdout=output, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1 and "Exception" not in done.stderr
    assert done.stderr.startswith(f"error: the output is incomplete, as the disk that holds {file} is full")
