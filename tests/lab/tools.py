"""Fetch programs into a cache of the tests' own. Nothing is installed on the host."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from trtbake.files import fingerprint
from trtbake.toolchains.cpu import apt

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("TRTBAKE_TEST_TOOLS") or Path.home() / ".cache" / "trtbake-tests")


def unavailable(reason):
    """Skip the test, except in CI, where nothing may be skipped for lack of a tool."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def host_program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def reference_dir():
    """NVIDIA's templates, the releases' contracts and real model configurations, which are not in this repository."""
    if not (folder := os.environ.get("TRTBAKE_REFERENCE_DIR")):
        pytest.skip("TRTBAKE_REFERENCE_DIR is not set")
    return Path(folder) if Path(folder).is_dir() else unavailable(f"TRTBAKE_REFERENCE_DIR: {folder} does not exist")


def cached(name, inputs, make):
    """A folder that `make` fills once for these inputs. It is made in place, as some tools record their path."""
    folder = TOOLS / f"{name}-{fingerprint(inputs)[:12]}"
    TOOLS.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (done := Path(f"{folder}.done")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            done.touch()
    return folder


def debian(suite, *packages, dependencies=False):
    """The packages' files, unpacked under one root."""
    host_program("apt-get")

    def make(folder):
        folder.mkdir()
        with tempfile.TemporaryDirectory() as scratch:
            for file in apt.download(apt.host_mirror(), suite, packages, Path(scratch), dependencies=dependencies):
                subprocess.run(["dpkg-deb", "-x", file, folder], check=True)

    return cached(f"{suite}-{packages[0]}", [packages, dependencies], make)


def conda_forge(*packages):
    """An environment with these packages. Their programs are in its bin/."""

    def make(folder):
        create = [host_program("micromamba"), "create", "-q", "-y", "-p", folder, "--override-channels"]
        subprocess.run([*create, "-c", "conda-forge", *packages], check=True, stdout=subprocess.DEVNULL)

    return cached(f"conda-{packages[0].partition('=')[0]}", packages, make)
