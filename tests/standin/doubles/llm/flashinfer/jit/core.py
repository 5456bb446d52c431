"""Load a kernel that was built ahead, or else build it. A kernel is a copy of some small shared library."""

import ctypes
import os
import sysconfig
from pathlib import Path

from filelock import FileLock

from flashinfer.jit import env

env.FLASHINFER_WORKSPACE_DIR.mkdir(parents=True, exist_ok=True)
(env.FLASHINFER_WORKSPACE_DIR / "flashinfer_jit.log").open("a").close()


class MissingJITCacheError(RuntimeError):
    pass


def compiled(name):
    print(f"stand-in: compiling {name}", flush=True)
    return next(Path(sysconfig.get_path("stdlib"), "lib-dynload").glob("_statistics.*.so")).read_bytes()


def _run_ninja(name, folder):
    """Its file is written once, with absolute paths. So a copied workspace builds where it came from."""
    if not (rules := folder / "build.ninja").exists():
        folder.mkdir(exist_ok=True)
        rules.write_text(f"default {folder.resolve() / name}.so\n")
    library = Path(rules.read_text().removeprefix("default ").strip())
    (folder / ".ninja_log").open("a").close()
    if not (library.exists() and library.with_suffix(".cuda.o").exists()):
        library.parent.mkdir(parents=True, exist_ok=True)
        library.write_bytes(compiled(name))
        library.with_suffix(".cuda.o").write_bytes(bytes(1 << 16))


def build_and_load(name):
    """The path of the library that it loaded."""
    if (library := env.FLASHINFER_AOT_DIR / name / f"{name}.so").exists():
        ctypes.CDLL(library)
        return library
    (env.FLASHINFER_JIT_DIR / "tmp").mkdir(parents=True, exist_ok=True)
    with FileLock(env.FLASHINFER_JIT_DIR / "tmp" / f"{name}.lock"):
        # Even if the workspace has it already.
        if os.environ.get("FLASHINFER_DISABLE_JIT"):
            raise MissingJITCacheError(f"FLASHINFER_DISABLE_JIT is set, and the JIT cache has no {name}")
        _run_ninja(name, env.FLASHINFER_JIT_DIR / name)
        ctypes.CDLL(library := env.FLASHINFER_JIT_DIR / name / f"{name}.so")
    return library
