"""Keep the kernels that a warm-up compiled, and give them to a later start. Standard library only."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

# The folder of an engine's cache entry that holds them.
KERNELS = "kernels"
# Each compiler's variable, and its place in one folder of caches. They need to write there, so a start copies them.
CACHES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "DG_JIT_CACHE_DIR": "deep_gemm",
    "TRTLLM_DG_CACHE_DIR": "tensorrt_llm",
    "CUDA_CACHE_PATH": "cuda",
    "FLASHINFER_CUBIN_DIR": "cubins",
    "TLLM_AUTOTUNER_CACHE_PATH": "autotuner/cache.json",
}
# FlashInfer would run its compiler again on a copy of its workspace. It loads directly from a package of this name.
FLASHINFER_WORKSPACE, FLASHINFER_PACKAGE = "flashinfer", "flashinfer_jit_cache"
PACKAGE_SOURCE = """\
import os

__version__ = {version!r}


def get_jit_cache_dir():
    return os.path.dirname(__file__)
"""
# Triton's compiler lists each kernel's files by their absolute paths.
LISTS_OF_FILES, PLACEHOLDER = "__grp__*.json", "@CACHES@"


def empty_caches(caches: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The environment with all compilers writing below `caches`."""
    variables = {name: caches / place for name, place in CACHES.items()}
    variables["TLLM_AUTOTUNER_CACHE_PATH"].parent.mkdir(parents=True, exist_ok=True)
    variables["FLASHINFER_WORKSPACE_BASE"] = caches / FLASHINFER_WORKSPACE
    return {**environment, **{name: str(path) for name, path in variables.items()}}


def keep(caches: Path, kept: Path) -> None:
    _copy_moved(caches, kept / "caches", str(caches), PLACEHOLDER)
    for library in caches.glob(f"{FLASHINFER_WORKSPACE}/.cache/flashinfer/*/*/cached_ops/*/*.so"):
        package = kept / "python" / FLASHINFER_PACKAGE
        (package / library.stem).mkdir(parents=True)
        shutil.copyfile(library, package / library.stem / library.name)
        (package / "__init__.py").write_text(PACKAGE_SOURCE.format(version=library.parents[3].name))


def restored_caches(kept: Path, caches: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The same as `empty_caches`, with what `keep` kept."""
    _copy_moved(kept / "caches", caches, PLACEHOLDER, str(caches))
    path = os.pathsep.join(filter(None, (str(kept / "python"), environment.get("PYTHONPATH"))))
    return {**empty_caches(caches, environment), "PYTHONPATH": path}


def _copy_moved(source: Path, target: Path, old: str, new: str) -> None:
    def workspace(folder: str, names: list[str]) -> list[str]:
        return [FLASHINFER_WORKSPACE] if Path(folder) == source else []

    shutil.copytree(source, target, copy_function=shutil.copyfile, ignore=workspace)
    for path in target.rglob(LISTS_OF_FILES):
        path.write_text(path.read_text().replace(old, new))
