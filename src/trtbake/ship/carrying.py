"""Take this copy of trtbake to another machine, and set it up there. Standard library only."""

import io
import os
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

from trtbake import assets


@cache
def own_code() -> bytes:
    """An archive to unpack in `TOOLS/src`. Another version of trtbake might make another image, under another tag."""
    files = {
        f"{package.name}/{path.relative_to(package)}": path
        for package in (assets.PACKAGE, assets.SERVER_PACKAGE)
        for path in assets.source_files(package)
    }
    files["trtbake/image/Dockerfile.j2"] = assets.dockerfile_template()
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:xz") as archive:
        for name, path in files.items():
            member = tarfile.TarInfo(name)
            member.size = path.stat().st_size
            archive.addfile(member, io.BytesIO(path.read_bytes()))
    return content.getvalue()


def install_libraries(folder: Path) -> bool:
    """Whether pip could. It says why not."""
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "--quiet", "--no-compile"]
    pip += ["--require-hashes", "--no-deps", "--only-binary=:all:", f"--target={folder}"]
    pip += [f"--requirement={assets.PACKAGE / 'requirements.txt'}"]
    # NVIDIA's base holds pip to the versions that it ships.
    variables = os.environ | {"PIP_CONSTRAINT": "", "PIP_ROOT_USER_ACTION": "ignore", "PIP_USER": "0"}
    return not subprocess.call(pip, env=variables, stdin=subprocess.DEVNULL)


def python_running(code: str, libraries: Path) -> list[str]:
    """The command for code that imports the unpacked copy."""
    # Not PYTHONPATH: NVIDIA's tools must go on seeing only the base's own packages.
    places = [str(assets.PACKAGE.parent), str(libraries)]
    return [sys.executable, "-I", "-c", f"import sys; sys.path[:0] = {places!r}; {code}"]
