"""A small Python base made from the host's apt mirror, for hosts that can't pull one.

The packages are unpacked and their scripts are not run. That needs no root, which mmdebstrap would need,
and the few files that those scripts would make are written here.
"""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trtbake import progress
from trtbake.cache import exclusively, scratch_folder
from trtbake.errors import TrtbakeError
from trtbake.toolchains.cpu import apt

if TYPE_CHECKING:  # Its client is slow to import, and `plan` does not need it.
    from trtbake.oci.docker import Docker

NAME = "localhost/trtbake-apt-base:1"
# Releases whose Python the CPU toolchain can use.
SUITES = {"Debian": ("bookworm", "3.11"), "Ubuntu": ("noble", "3.12")}
# Triton starts its Python models through bash. pip is for the Dockerfile's own stages.
PACKAGES = (
    "base-files",
    "bash",
    "dash",
    "coreutils",
    "libc-bin",
    "libstdc++6",
    "ca-certificates",
    "python3-pip",
)
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def unpack_root(folder: Path, more_packages: Sequence[str] = ()) -> Path:
    """A root file system under `folder`."""
    mirror, root = apt.host_mirror(), folder / "root"
    suite, python = SUITES[mirror.distribution]
    files = apt.download(mirror, suite, [*PACKAGES, f"libpython{python}", *more_packages], folder / "apt")
    root.mkdir(mode=0o755)
    # base-files goes first, as it may make /bin and /lib links into /usr.
    for file in sorted(files, key=lambda file: not file.name.startswith("base-files_")):
        with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", file], stdout=subprocess.PIPE) as content:
            tar = ["tar", "-xp", "--keep-directory-symlink", "--no-same-owner", "-C", str(root)]
            if subprocess.call(tar, stdin=content.stdout) or content.wait():
                raise TrtbakeError(f"{file.name} can't be unpacked", "Check that the disk has room.")
    for unused in ("man", "info", "locale"):
        shutil.rmtree(root / "usr/share" / unused, ignore_errors=True)
    authorities = sorted((root / "usr/share/ca-certificates").rglob("*.crt"))
    written = {
        "etc/passwd": "root:x:0:0:root:/root:/bin/bash\n",
        "etc/group": "root:x:0:\n",
        "etc/ssl/certs/ca-certificates.crt": "".join(path.read_text() for path in authorities),
    }
    for name, text in written.items():
        (root / name).write_text(text)
        (root / name).chmod(0o644)
    (root / "usr/local").mkdir(mode=0o755, exist_ok=True)
    # Without byte code every start of Python would compile the standard library again. Failing is harmless.
    if host_python := shutil.which(f"python{python}", path="/usr/bin"):
        compile_all = [host_python, "-m", "compileall", "-q", "-j0", "-s", str(root), "-p", "/"]
        subprocess.run([*compile_all, root / f"usr/lib/python{python}"], capture_output=True)
    return root


def import_root(docker: "Docker", root: Path, name: str, changes: Sequence[str] = (f"ENV PATH={PATH}",)) -> None:
    archive = root.with_suffix(".tar")
    apt.output_of(["tar", "-c", "--owner=0", "--group=0", "--numeric-owner", "-f", str(archive), "-C", str(root), "."])
    docker.query("import", *(f"--change={change}" for change in changes), str(archive), name)
    archive.unlink()


def make(docker: "Docker") -> str:
    """The id of the base, which is made unless another build has just done so."""
    with exclusively("images", "apt-base"):
        if not docker.image_id(NAME):
            with (
                progress.step(f"Making {NAME} from this host's apt mirror"),
                scratch_folder() as folder,
            ):
                import_root(docker, unpack_root(Path(folder)), NAME)
        return str(docker.image_id(NAME))
