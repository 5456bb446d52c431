"""The CPU base that trtbake makes from apt, unpacked once for all runs."""

import hashlib
import inspect
import json
import platform
import shutil
import subprocess

from lab import tools
from trtbake.toolchains.cpu import apt_base

NAME = "localhost/lab-python:1"


def _write_archive(folder):
    """For `docker load`, since `docker import` would spend its time on gzip."""
    folder.mkdir()
    root = apt_base.unpack_root(folder)
    subprocess.run(["tar", "-c", "--numeric-owner", "-f", "layer.tar", "-C", root, "."], cwd=folder, check=True)
    with (folder / "layer.tar").open("rb") as file:
        digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        # Each gateway worker takes seconds to start. The tests of the gateway ask for several.
        "config": {"Env": [f"PATH={apt_base.PATH}", "TRTBAKE_WORKERS=1"]},
        "rootfs": {"type": "layers", "diff_ids": [digest]},
        "history": [{"created_by": "apt"}],
    }
    listed = [{"Config": "config.json", "RepoTags": [NAME], "Layers": ["layer.tar"]}]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "manifest.json").write_text(json.dumps(listed))
    members = ("layer.tar", "config.json", "manifest.json")
    subprocess.run(["tar", "-c", "--remove-files", "-f", "image.tar", *members], cwd=folder, check=True)
    for made in (root, folder / "apt"):
        shutil.rmtree(made)


def load_python_base(docker):
    tools.host_program("apt-get")
    inputs = [apt_base.PACKAGES, inspect.getsource(apt_base.unpack_root), inspect.getsource(_write_archive)]
    docker("load", "--input", tools.cached("python-base", inputs, _write_archive) / "image.tar")
    return NAME
