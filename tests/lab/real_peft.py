"""Run a script with the real PEFT, which is kept apart from the tests' own libraries."""

import os
import subprocess
import sys

from lab import tools
from standin.libraries import TORCH
from standin.root import pip_install

REQUIREMENTS = tools.CHECKOUT / "tests/data/peft-requirements.txt"


def run(script, *arguments):
    libraries = tools.cached("peft", [REQUIREMENTS.read_text()], lambda folder: pip_install(folder, REQUIREMENTS))
    python = tools.conda_forge(*TORCH) / "bin/python3"
    subprocess.run([python, script, *arguments], env=os.environ | {"PYTHONPATH": str(libraries)}, check=True)


if __name__ == "__main__":
    run(*sys.argv[1:])
