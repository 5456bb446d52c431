import json
import os
import re
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from lab.tools import CHECKOUT
from trtbake import assets
from trtbake.ship.github import writing

FILES = [*sorted((CHECKOUT / ".github/workflows").iterdir()), writing.HERE / "plan.yml"]
WRITTEN = {"install-trtbake.sh", "matrix.py", "workflows/images.yml", "workflows/plan.yml", "workflows/update-lock.yml"}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_a_workflow_has_the_least_privilege(file):
    workflow = YAML(typ="safe").load(file)
    jobs = workflow["jobs"].values()
    assert "write" not in workflow["permissions"].values()
    assert not workflow["on"].keys() & {"pull_request_target", "workflow_run"}
    if "pull_request" in workflow["on"]:
        assert all(job["runs-on"].startswith("ubuntu-") and "permissions" not in job for job in jobs)
        assert "secrets." not in file.read_text()
    for step in (step for job in jobs for step in job["steps"]):
        assert "${{" not in step.get("run", "")
        assert "uses" not in step or re.fullmatch(r".+@[0-9a-f]{40}", step["uses"])


def test_each_missing_image_goes_to_a_runner_with_its_gpus():
    def matrix(*images):
        script = [sys.executable, CHECKOUT / ".github/matrix.py"]
        return subprocess.check_output(script, input=json.dumps({"images": images}), text=True).removeprefix("images=")

    rows = json.loads(matrix({"name": "a", "gpu": "l4-24gb", "gpus": 4}, {"name": "b", "gpu": "cpu", "gpus": 0}))
    assert [row["runner"] for row in rows] == [["self-hosted", "l4-24gb", "gpus-4"], ["ubuntu-24.04"]]
    assert matrix() == "[]\n"


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_init_writes_a_catalogue_and_workflows_that_need_no_copy_of_trtbake(project):
    printed = project.run("init", "--github").stdout.split()
    files = files_under(project.folder / ".github")
    assert files.keys() == WRITTEN
    assert set(printed) == {"models.yaml", *(f".github/{name}" for name in WRITTEN)}
    text = "".join(files.values())
    assert "build.py" not in text
    assert set(re.findall(r"\.github/([\w.-]+)", text)) <= WRITTEN


def test_init_overwrites_nothing_and_finds_the_top_of_the_repository(project):
    mine = {"it's here/team.yaml": "# mine\n", ".github/workflows/images.yml": "mine", ".git/HEAD": ""}
    for name, text in mine.items():
        (project.folder / name).parent.mkdir(parents=True)
        (project.folder / name).write_text(text)
    done = project.run("-f", "it's here/team.yaml", "init", "--github")
    assert "images.yml is kept" in done.stderr
    after = files_under(project.folder)
    assert mine.items() <= after.items()
    assert after.keys() == {*mine, *(f".github/{name}" for name in WRITTEN)}
    (line,) = re.findall(r"^catalogue=.*", after[".github/install-trtbake.sh"], re.MULTILINE)
    assert subprocess.check_output(["bash", "-c", f'{line}; echo "$catalogue"'], text=True) == "it's here/team.yaml\n"
    assert project.run("-f", "it's here/team.yaml", "init", "--github").stdout == ""
    assert files_under(project.folder) == after


@pytest.mark.parametrize(
    ("remote", "fetched"),
    [
        ("https://me:swordfish@example.com/org/trtbake.git", "https://example.com/org/trtbake.git"),
        ("git@example.com:org/trtbake.git", "https://example.com/org/trtbake.git"),
        ("ssh://git@example.com:22/org/trtbake", "https://example.com/org/trtbake"),
        ("/home/me/trtbake", ""),
    ],
)
def test_the_pin_names_the_checkouts_remote_and_no_login(tmp_path, monkeypatch, remote, fetched):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    subprocess.run(["git", "-C", tmp_path, "remote", "add", "origin", remote], check=True)
    for checkout, expected in ((tmp_path, fetched), (tmp_path / "vendored", "")):
        monkeypatch.setattr(assets, "CHECKOUT", checkout)
        monkeypatch.setattr(assets, "PACKAGE", checkout / "src/trtbake")
        assets.PACKAGE.mkdir(parents=True)
        assert writing.own_repository() == expected


def test_a_copy_of_unknown_origin_says_what_to_fill_in(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(writing, "own_repository", lambda: "")
    monkeypatch.setattr(writing, "origin", lambda: {"commit": None, "modified": None})
    monkeypatch.chdir(tmp_path)
    writing.write_workflows(tmp_path / "models.yaml")
    assert "fill in `repository` and `commit`" in capsys.readouterr().err
    done = subprocess.run(["bash", ".github/install-trtbake.sh"], env={"PATH": os.defpath}, capture_output=True)
    assert (done.returncode, done.stdout[:9]) == (2, b"::error::")
