"""A tiny model that is really compiled for the CPU and packed, in this process and with no network."""

import os
import random
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from lab.project import Project
from lab.tiny_model import tiny_model
from trtbake.bake import libraries
from trtbake.bake.compilation import Compilation
from trtbake.compiler import workspace
from trtbake.oci.folder import Folder
from trtbake.oci.image import Image
from trtbake.plan.resolve import accepted_plans
from trtbake.recipe.project import resolvers
from trtbake.toolchains.cpu.toolchain import TRITON
from unit.shipping.samples import MB, packed, sample_base


def small_wheel(requirements, platform, folder):
    """In place of the image's real libraries. The converter finds its own among those of the tests."""
    folder.mkdir()
    with zipfile.ZipFile(folder / "small.whl", "w") as wheel:
        wheel.writestr(f"{TRITON}/python_backend_stubs/{platform.python_text}/triton_python_backend_stub", "stub")
        wheel.writestr(f"{TRITON}/backends/python/libtriton_python.so", random.Random(0).randbytes(2 * MB))
        wheel.writestr("small/__init__.py", "VERSION = 1\n")
    return [folder / "small.whl"]


def overwrite(path, content):
    """In place, and with the time set back, as `rsync --inplace --times` and `cp -p` do."""
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def flipped(content, position=-1):
    changed = bytearray(content)
    changed[position] ^= 1
    return bytes(changed)


@dataclass
class Workshop:
    project: Project
    base: Image

    @classmethod
    def set_up(cls, folder, monkeypatch):
        monkeypatch.setattr(libraries, "_download", small_wheel)
        monkeypatch.setattr("trtbake.bake.compilation._local_python", lambda target: sys.executable)
        base = sample_base(folder / "base")
        # With a declared base, the probe's answers are cached too.
        monkeypatch.setenv("TRTBAKE_BASE_DIGEST", base.digest)
        tiny_model(folder / "tiny")
        return cls(Project(folder), base)

    @property
    def weights(self) -> Path:
        return self.project.folder / "tiny/model.safetensors"

    def compilation(self, **settings):
        self.project.write({"m": {"source": "./tiny", "gpu": "cpu", **settings}})
        (resolver,) = resolvers(self.project.folder / "models.yaml", None, write=True)
        # Each build stands for a command of its own.
        workspace._platforms.clear()
        return Compilation.on_this_machine(*accepted_plans(resolver, None))

    def bundle(self, **settings):
        return self.compilation(**settings).bundle_to_serve_there()

    def image(self, into, **settings):
        """Its digest. The folder takes no blob that differs from its digest, so that stands for every byte."""
        (folder := Folder(into)).check_writable()
        return packed(self.bundle(**settings), self.base, limit=4 * MB).send(folder).digest
