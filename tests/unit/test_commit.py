"""Which commit a copy of trtbake says that it is."""

import json
import os
import runpy
import shutil
import subprocess

import pytest

from lab.tools import CHECKOUT
from trtbake.diagnostics.commit import origin

UNKNOWN = {"commit": None, "modified": None}


def committed(root, package, name):
    """A repository of the project `name`, with trtbake's code at `package`. Gives the commit."""
    (root / package / "diagnostics").mkdir(parents=True)
    shutil.copy(CHECKOUT / "src/trtbake/diagnostics/commit.py", root / package / "diagnostics")
    (root / "pyproject.toml").write_text(f'[project]\nname = "{name}"\n')
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"], ["rev-parse", "HEAD"]):
        printed = subprocess.check_output([*git, *arguments], text=True)
    return printed.strip()


def origin_of(package):
    return runpy.run_path(package / "diagnostics/commit.py")["origin"]()


def test_a_checkout_gives_its_commit_and_whether_it_was_changed(tmp_path, monkeypatch):
    commit, package = committed(tmp_path / "own", "src/trtbake", "trtbake"), tmp_path / "own/src/trtbake"
    committed(tmp_path / "other", "lib", "trtbake")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other/.git"))
    (tmp_path / "own/notes.txt").touch()
    assert origin_of(package) == {"commit": commit, "modified": False}
    (tmp_path / "own/pyproject.toml").write_text("")
    assert origin_of(package) == {"commit": commit, "modified": True}
    monkeypatch.setenv("PATH", os.devnull)
    assert origin_of(package) == UNKNOWN


@pytest.mark.parametrize("package", ["src/trtbake", "vendor/trtbake", "third_party/trtbake/src/trtbake"])
def test_the_commit_of_a_project_that_holds_a_copy_is_never_given(tmp_path, package):
    committed(tmp_path, package, "shop")
    assert origin_of(tmp_path / package) == UNKNOWN


def test_version_and_doctor_give_it(project, tmp_path):
    commit = origin()["commit"]
    assert project.run("--version").stdout.startswith(f"trtbake 0.1.0 (commit {commit or 'unknown'}")
    printed = json.loads(project.run("doctor", "--json", DOCKER_HOST=f"unix://{tmp_path}/none").stdout)
    assert (printed["version"], printed["commit"]) == ("0.1.0", commit)
