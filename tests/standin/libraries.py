"""The layer of libraries that only some stand-ins have: those of `LLM`, and on request the real quantizing stack."""

import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

from lab import tools
from standin.root import NEVER_IMPORTED, SITE, VENV, pack, pip_install

HERE = Path(__file__).parent
FOR_LLM = HERE / "llm-requirements.txt"
FOR_QUANTIZING = HERE / "torch-requirements.txt"
# With OpenBLAS, which is a fraction of MKL's size.
TORCH = ("pytorch-cpu=2.9.1=cpu_generic*", "python=3.12", "nomkl")
UNUSED = ("torch/include", "torch/share", "torch/test", "pulp/solverdir", "bin")
# The root has other versions of these.
REPLACED = ("transformers", "tokenizers")


def _add_torch(root):
    source = tools.conda_forge(*TORCH).resolve()
    for package in (source / "lib/python3.12/site-packages").glob("*torch*"):
        shutil.copytree(package, root / SITE / package.name, symlinks=True, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(source / "bin/torch_shm_manager", _made(root / VENV / "bin"))
    users = [*(source / "lib/python3.12/site-packages/torch").glob("_C.*.so"), source / "lib/libtorch_global_deps.so"]
    linked = subprocess.run(["ldd", *users], capture_output=True, text=True, check=True).stdout
    needed = {Path(path).resolve() for path in (*users, *re.findall(r"=> (/\S+)", linked))}
    # ldd lists a library once, though it may be asked for under several names.
    for library in (source / "lib").glob("*.so*"):
        if (real := library.resolve()) in needed:
            copy = root / VENV / "lib" / library.name
            if library.is_symlink():
                copy.symlink_to(real.name)
            else:
                subprocess.run([tools.host_program("strip"), "-o", copy, library], check=True)


def _made(folder):
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _hide_older_versions(site):
    """Whiteouts, by which a layer deletes what those below it have."""
    below = (HERE / "requirements.txt").read_text()
    for name in REPLACED:
        (site / name / ".wh..wh..opq").touch()
        (site / f".wh.{name}-{re.search(rf'^{name}==(.+?) ', below, re.MULTILINE)[1]}.dist-info").touch()


def _make(folder, with_torch):
    pip_install(site := _made(folder / "root" / SITE), FOR_LLM)
    if with_torch:
        shutil.rmtree(site / "bin")
        pip_install(site, FOR_QUANTIZING)
        _add_torch(folder / "root")
        _hide_older_versions(site)
    for unused in (*(site / name for name in UNUSED), *site.glob("**/tests")):
        shutil.rmtree(unused, ignore_errors=True)
    # Byte code for all of the quantizing stack would take longer to make than its one test spends without.
    packages = [path for path in site.glob("*/") if path.name.startswith(("pydantic", "openai", "httpx", "mpi4py"))]
    python = tools.conda_forge("python=3.12", "pip") / "bin/python3"
    options = ["-q", "-x", NEVER_IMPORTED, "-s", folder / "root", "-p", "/"]
    subprocess.run([python, "-m", "compileall", *options, *packages], check=True)
    pack(folder)


def libraries_layer(with_torch):
    """The layer's tar file, and its SHA-256."""
    files = [FOR_LLM, Path(__file__), *([FOR_QUANTIZING, HERE / "requirements.txt"] if with_torch else [])]
    name = "standin-torch" if with_torch else "standin-llm"
    folder = tools.cached(name, [path.read_text() for path in files], partial(_make, with_torch=with_torch))
    return folder / "layer.tar", (folder / "sha256").read_text()
