"""What an image's immutable tag depends on, and that asking for it leaves no trace."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from lab.tiny_model import tiny_model
from lab.tools import CHECKOUT

BASE = f"registry.invalid/base@sha256:{'1' * 64}"


@pytest.fixture
def named(project, tmp_path):
    """Gives the tag that a copy of trtbake, with one file changed, looks for."""
    copy = tmp_path / "checkout"
    for folder in ("src", "entrypoint", "images"):
        shutil.copytree(CHECKOUT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    project.write({"tiny": {"source": tiny_model(project.folder / "tiny"), "gpu": "cpu", "base_image": BASE}})
    variables = {"PYTHONPATH": f"{copy}/src:{copy}/entrypoint", "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}

    def tag(file=None, old="", new="", command=("inspect", "tiny")):
        if file:
            text = (copy / file).read_text()
            assert old in text
            (copy / file).write_text(text.replace(old, new, 1))
        words = [sys.executable, "-m", "trtbake", *command]
        done = subprocess.run(words, cwd=project.folder, env=os.environ | variables, capture_output=True, text=True)
        assert "Run `python -m trtbake build tiny`" in done.stderr
        return re.search(r"there is no tiny:(\S+)", done.stderr)[1]

    return tag


def test_the_tag_follows_what_enters_the_image_and_nothing_else(named):
    first = named()
    assert named("src/trtbake/serve/bench/tables.py", "Rows =", "# A remark.\nRows =") == first
    assert named("images/Dockerfile.j2", "# Numeric,", "# A number,") == first
    assert named("images/Dockerfile.j2", "FROM weights AS engine", "FROM weights AS engine\nRUN true") == first
    changed = [
        named("images/Dockerfile.j2", "CMD []", "CMD []\nSTOPSIGNAL SIGINT"),
        named("entrypoint/trtbake_server/health.py", "TIMEOUT_SECONDS = 4", "TIMEOUT_SECONDS = 5"),
        named("src/trtbake/image/description.py", "IMAGE_FORMAT = ", "IMAGE_FORMAT = 1 + "),
        named("src/trtbake/toolchains/cpu/toolchain.py", "/usr/bin:/bin", "/bin"),
    ]
    assert len({first, *changed}) == 5


def test_inspect_and_deploy_write_no_lock_and_find_the_tag_of_a_locked_entry(project, named):
    unlocked = {named(), named(command=("deploy", "tiny", "--to", "docker"))}
    assert sorted(path.name for path in project.folder.iterdir()) == ["models.yaml", "tiny"]
    project.run("lock")
    assert unlocked == {named()}
