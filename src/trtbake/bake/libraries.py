"""The hash-pinned libraries of an image, fetched for the base's Python and processor, not the host's."""

import subprocess
import sys
import zipfile
from pathlib import Path

from trtbake import assets, progress
from trtbake.cache import get_or_make
from trtbake.compiler.platform import Platform
from trtbake.errors import TrtbakeError, disk_full
from trtbake.files import fingerprint, make_world_readable
from trtbake.toolchains.interface import Toolchain

SERVER_REQUIREMENTS = assets.SERVER_PACKAGE / "requirements.txt"


def _requirements(toolchain: Toolchain) -> tuple[Path, ...]:
    return (SERVER_REQUIREMENTS, *toolchain.requirements)


def libraries_key(toolchain: Toolchain, platform: Platform) -> str:
    texts = [path.read_text() for path in _requirements(toolchain)]
    return fingerprint([toolchain.name, texts, platform.python, platform.machine, platform.glibc])


def libraries_for(toolchain: Toolchain, platform: Platform) -> Path:
    """A cached folder to put on `sys.path`."""

    def make(folder: Path) -> None:
        with progress.step(f"Fetching the image's libraries for Python {platform.python_text}"):
            for wheel in _download(_requirements(toolchain), platform, folder / "wheels"):
                _unpack(wheel, folder / "lib")
                wheel.unlink()
        toolchain.finish_libraries(folder / "lib", platform)
        make_world_readable(folder)

    return get_or_make("libraries", libraries_key(toolchain, platform), make) / "lib"


def _download(requirements: tuple[Path, ...], platform: Platform, folder: Path) -> list[Path]:
    """pip does it, so that the host's mirror, proxy and CA settings apply."""
    tags = [*(f"manylinux_2_{minor}" for minor in range(platform.glibc[1], 16, -1)), "manylinux2014"]
    command = [
        sys.executable,
        "-m",
        "pip",
        "--disable-pip-version-check",
        "download",
        "--quiet",
        "--no-input",
    ]
    command += ["--require-hashes", "--no-deps", "--only-binary=:all:", f"--dest={folder}"]
    command += [
        f"--python-version={platform.python_text}",
        *(f"--platform={t}_{platform.machine}" for t in tags),
    ]
    done = subprocess.run([*command, *(f"--requirement={path}" for path in requirements)], capture_output=True)
    if b"No space left" in done.stderr:
        raise disk_full(folder)
    if done.returncode:
        raise TrtbakeError(
            f"pip could not fetch the image's libraries:\n{done.stderr.decode(errors='replace').strip()[-1500:]}",
            "Check the network. PIP_INDEX_URL names a mirror, HTTPS_PROXY a proxy and PIP_CERT a private CA.",
        )
    return sorted(folder.glob("*.whl"))


def _unpack(wheel: Path, folder: Path) -> None:
    """Unlike `pip install`, this writes nothing that depends on the host, such as scripts with its paths."""
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            top, *rest = member.filename.split("/")
            if top.endswith(".data"):
                if rest[0] not in ("purelib", "platlib") or not any(rest[1:]):
                    continue
                member.filename = "/".join(rest[1:])
            path = Path(archive.extract(member, folder))
            if member.external_attr >> 16 & 0o100:
                path.chmod(0o755)
