"""The file system that all releases of the stand-in share: Debian, Open MPI, Python 3.12 and the Triton server."""

import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

from lab import tools
from trtbake import assets
from trtbake.toolchains.cpu import apt_base

HERE = Path(__file__).parent
VENV = "opt/venv-tritonserver"
SITE = f"{VENV}/lib/python3.12/site-packages"
LIBRARIES = HERE / "requirements.txt"
TRITON_WHEEL = assets.SERVER_PACKAGE / "cpu/requirements.txt"
# Every byte is loaded, pushed and pulled many times in a run.
UNUSED = (
    *(f"{VENV}/{name}" for name in ("include", "share", "conda-meta", "man", "lib/python3.12/idlelib")),
    *(f"usr/share/{name}" for name in ("doc", "info", "locale", "man")),
    "opt/tritonserver/python_backend_stubs",
)
NEVER_IMPORTED = r"/tests?/|/setuptools/|/lib2to3/"
# These need PyTorch or are for pictures and sound, yet each import of transformers reads them all.
UNUSABLE_MODULES = r"(modeling|modular|convert|feature_extraction|(image_|video_)?processing)_"


def pip_install(target, requirements):
    options = ["--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.12", "--no-compile"]
    places = [f"--target={target}", "--require-hashes", f"--requirement={requirements}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *places], check=True)


def pack(folder):
    """Replace the folder's root/ with layer.tar and its SHA-256."""
    subprocess.run(["tar", "-c", "--numeric-owner", "-f", folder / "layer.tar", "-C", folder / "root", "."], check=True)
    with (folder / "layer.tar").open("rb") as file:
        (folder / "sha256").write_text(hashlib.file_digest(file, "sha256").hexdigest())
    shutil.rmtree(folder / "root")


def _make(folder):
    folder.mkdir()
    root = apt_base.unpack_root(folder, ["openmpi-bin", "openssh-client"])
    for name in ("mpirun", "mpiexec"):
        (root / "usr/bin" / name).symlink_to("orterun")
    shutil.copytree(tools.conda_forge("python=3.12", "pip"), root / VENV, symlinks=True)
    pip_install(root / SITE, LIBRARIES)
    pip_install(folder / "wheel", TRITON_WHEEL)
    # The server finds its libraries three folders above bin/.
    triton = Path(shutil.move(folder / "wheel/pytriton/tritonserver", root / "opt/tritonserver"))
    shutil.move(folder / "wheel/nvidia_pytriton.libs", root / "nvidia_pytriton.libs")
    shutil.copy(triton / "python_backend_stubs/3.12/triton_python_backend_stub", triton / "backends/python")
    (root / "usr/lib/libpython3.12.so.1.0").symlink_to(f"/{VENV}/lib/libpython3.12.so.1.0")
    for unused in UNUSED:
        shutil.rmtree(root / unused, ignore_errors=True)
    for module in (root / SITE / "transformers/models").glob("*/*.py"):
        if module.parent.name != "auto" and re.match(UNUSABLE_MODULES, module.name):
            module.unlink()
    # Only the stub for Python 3.13 needs this library.
    for library in (root / "nvidia_pytriton.libs").glob("libpython3-*.13.so*"):
        library.unlink()
    with_symbols = [root / VENV / "bin/python3.12", root / VENV / "lib/libpython3.12.so.1.0"]
    subprocess.run([tools.host_program("strip"), *with_symbols, *(root / SITE).glob("ml_dtypes/*.so")], check=True)
    # A container that can't write byte code would compile transformers at each start. A pool needs /dev/shm.
    compile_all = ["-m", "compileall", "-q", "-x", NEVER_IMPORTED, f"/{VENV}/lib/python3.12"]
    subprocess.run(["chroot", root, f"/{VENV}/bin/python3", *compile_all], check=True)
    pack(folder)
    for made in ("wheel", "apt"):
        shutil.rmtree(folder / made)


def root_layer():
    """The layer's tar file, and its SHA-256."""
    inputs = [*(path.read_text() for path in (LIBRARIES, TRITON_WHEEL, Path(__file__))), apt_base.PACKAGES]
    folder = tools.cached("standin", inputs, _make)
    return folder / "layer.tar", (folder / "sha256").read_text()
