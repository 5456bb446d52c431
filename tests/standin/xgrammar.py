"""The real xgrammar, which TensorRT-LLM compiles guides with. Its Python half, which needs PyTorch, is left out."""

import shutil
import subprocess
import sys
from pathlib import Path

from lab import tools

# By the contract of a release.
VERSIONS = {"25.08": "0.1.19", "26.07": "0.1.25"}
OWN_PYTHON = "{}.{}".format(*sys.version_info)


def bindings(version, python=OWN_PYTHON):
    """A folder with the module `xgrammar_bindings`."""
    locked = Path(__file__).with_name(f"xgrammar-{version}.txt")

    def make(folder):
        options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={python}", "--no-compile"]
        places = [f"--target={folder / 'wheel'}", "--require-hashes", f"--requirement={locked}"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *places], check=True)
        [library] = folder.glob("wheel/xgrammar/*.so")
        subprocess.run([tools.host_program("strip"), "-o", folder / library.name, library], check=True)
        shutil.rmtree(folder / "wheel")

    return tools.cached(f"xgrammar-{version}", [locked.read_text(), python], make)
