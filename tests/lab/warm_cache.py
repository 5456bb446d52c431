"""A trtbake cache that starts with the libraries that earlier runs fetched and the bases they exported."""

import inspect
import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from lab import python_base, tools
from standin import image
from trtbake.toolchains.cpu import apt_base


def _kept():
    """A folder for each kind of entry. An entry's key names its inputs, but not the code that makes it."""
    from trtbake.bake import libraries
    from trtbake.cache import seals
    from trtbake.image.pack import daemon
    from trtbake.serve.bench import aiperf
    from trtbake.toolchains.cpu.toolchain import CpuToolchain
    from trtbake.toolchains.pytorch.toolchain import PytorchToolchain

    finishers = (CpuToolchain.finish_libraries, PytorchToolchain.finish_libraries)
    makers = {"libraries": (libraries, *finishers, aiperf.installed, seals), "bases": (daemon,)}
    return {kind: tools.cached(kind, [*map(inspect.getsource, parts)], Path.mkdir) for kind, parts in makers.items()}


def _comes_again(entry):
    """Only the lab's own bases have the same id in every run."""
    lasting = (f"{image.REPOSITORY}:", apt_base.NAME, python_base.NAME)
    return entry.parent.name != "bases" or json.loads((entry / "job.json").read_text())["name"].startswith(lasting)


def _link_entries(source, target):
    target.mkdir(parents=True)
    for entry in source.glob("*/"):
        (target / entry.name).symlink_to(entry.resolve())


@contextmanager
def warm_cache():
    folders = _kept()
    with tempfile.TemporaryDirectory(prefix="trtbake-cache-") as name:
        for kind, kept in folders.items():
            _link_entries(kept, Path(name, kind))
        yield Path(name)
        for kind, kept in folders.items():
            with FileLock(f"{kept}.lock"):
                for entry in Path(name, kind).iterdir():
                    if not (kept / entry.name).exists() and _comes_again(entry):
                        # Between two file systems a move is a copy, which may break off.
                        shutil.rmtree(draft := Path(f"{kept}.draft"), ignore_errors=True)
                        Path(shutil.move(entry, draft)).rename(kept / entry.name)


def borrow(cache, folder, kinds=("libraries", "bases", "probes")):
    """Make `folder` a cache with no engine, bundle or layer digest, but with what `cache` downloaded or exported."""
    for kind in kinds:
        _link_entries(cache / kind, folder / kind)
    return {"TRTBAKE_CACHE": str(folder)}
