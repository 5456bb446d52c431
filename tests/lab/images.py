"""Look inside images, and derive others from them."""

import json
import subprocess
import tarfile
import zlib
from pathlib import Path


def derived(docker, base, name, script):
    docker("build", "--quiet", "--tag", name, "-", input=f"FROM {base}\nRUN {script}")
    return name


def read_file(docker, image, path):
    return docker("run", "--rm", "--network=none", "--entrypoint=cat", image, path)


def manifest_of(docker, image):
    return json.loads(read_file(docker, image, "/opt/trtbake/manifest.json"))


def files_of(docker, image):
    """Everything under /opt/trtbake, relative to it."""
    code = "import pathlib; root = pathlib.Path('/opt/trtbake'); print(*(p.relative_to(root) for p in root.rglob('*')))"
    return set(docker("run", "--rm", "--network=none", "--entrypoint=python3", image, "-c", code).split())


def archive_holds(stream, secret):
    """Whether any member of a saved image holds the text: a layer, the history, a label or the configuration."""
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in (member for member in archive if member.isfile()):
            file, before = archive.extractfile(member), b""
            block = file.read(1 << 22)
            unpack = zlib.decompressobj(31).decompress if block.startswith(b"\x1f\x8b") else bytes
            while block:
                before = before[-len(secret) :] + unpack(block)
                if secret.encode() in before:
                    return True
                block = file.read(1 << 22)
    return False


def image_holds(docker, image, secret):
    with subprocess.Popen(["docker", "save", image], env=docker.environment, stdout=subprocess.PIPE) as saving:
        found = archive_holds(saving.stdout, secret)
    assert found or saving.returncode == 0
    return found


def command_lines():
    """Those of every process on this host, which includes the containers'."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            yield path.read_bytes().decode(errors="replace")
        except OSError:
            continue
