"""The workflows of this repository, and those that `init --github` writes."""

import json
import os
import subprocess

import pytest
from ruamel.yaml import YAML

from lab import tools
from lab.project import Project
from lab.tiny_model import tiny_model


def test_actionlint_passes(tmp_path, cache):
    Project(tmp_path).run("init", "--github")
    folders = (tools.CHECKOUT / ".github", tmp_path / ".github")
    for program, pattern in (
        (tools.conda_forge("actionlint") / "bin/actionlint", "workflows/*"),
        (tools.host_program("shellcheck"), "*.sh"),
    ):
        files = [file for folder in folders for file in folder.glob(pattern)]
        done = subprocess.run([program, *files], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_a_repository_with_only_a_catalogue_installs_its_pin_and_lists_what_to_build(tmp_path, cache, registry):
    """The steps are run as a runner would, with this checkout's last commit as the pin."""
    (team := tmp_path / "team").mkdir()
    entry = {"source": tiny_model(team / "tiny"), "gpu": "l4", "base_image": f"{registry}/base@sha256:{'1' * 64}"}
    project = Project(team).write({"m": entry}, registry=f"{registry}/only-a-catalogue")
    project.run("init", "--github")
    project.run("lock")
    variables = os.environ | {"RUNNER_TEMP": str(tmp_path), "TRTBAKE_REPOSITORY": tools.CHECKOUT.as_uri()}
    variables |= {"GITHUB_PATH": f"{tmp_path}/path", "GITHUB_OUTPUT": f"{tmp_path}/output"}
    variables["DOCKER_HOST"] = f"unix://{tmp_path}/none.sock"

    def run(script, folder=team):
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=variables, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    workflow = YAML(typ="safe").load(team / ".github/workflows/images.yml")
    _, install, _, listing = workflow["jobs"]["missing"]["steps"]
    run(install["run"])
    variables["PATH"] = f"{(tmp_path / 'path').read_text().strip()}:{variables['PATH']}"
    run(listing["run"])
    (row,) = json.loads((tmp_path / "output").read_text().removeprefix("images="))
    assert row == {"name": "m", "gpu": "l4-24gb", "runner": ["self-hosted", "l4-24gb", "gpus-1"]}
    # The installed copy has the workflows in it.
    (other := tmp_path / "other").mkdir()
    run("trtbake init --github", other)
    assert (other / ".github/workflows/images.yml").is_file()
