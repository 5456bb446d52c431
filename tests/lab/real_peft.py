"""Run a script with the real PEFT, which is kept apart from the tests' own libraries."""

import os
import subprocess
import sys
from functools import partial

from lab import tools
from standin.libraries import TORCH
from standin.root import pip_install

DATA = tools.CHECKOUT / "tests/data"
REQUIREMENTS = DATA / "peft-requirements.txt"


def run(script, *arguments):
    libraries = tools.cached("peft", [REQUIREMENTS.read_text()], lambda folder: pip_install(folder, REQUIREMENTS))
    python = tools.conda_forge(*TORCH) / "bin/python3"
    subprocess.run([python, script, *arguments], env=os.environ | {"PYTHONPATH": str(libraries)}, check=True)


def made_by(script, *arguments):
    """The folder that a script of tests/data fills. It is kept until the script or the libraries change."""
    inputs = [TORCH, *(path.read_text() for path in (DATA / script, DATA / "teaching.py", REQUIREMENTS))]
    return tools.cached(script.removesuffix(".py"), inputs, partial(run, DATA / script, *arguments))


if __name__ == "__main__":
    run(*sys.argv[1:])
