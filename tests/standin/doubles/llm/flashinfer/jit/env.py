"""The folders, which are settled on import."""

import ctypes
import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from flashinfer.version import __version__


def _architectures():
    if listed := os.environ.get("FLASHINFER_CUDA_ARCH_LIST"):
        return {word.replace(".", "") for word in listed.split(" ")}
    cuda, found = ctypes.CDLL("libcuda.so.1"), set()
    count, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    cuda.cuInit(0)
    cuda.cuDeviceGetCount(ctypes.byref(count))
    for device in range(count.value):
        cuda.cuDeviceGetAttribute(ctypes.byref(major), 75, device)
        cuda.cuDeviceGetAttribute(ctypes.byref(minor), 76, device)
        found.add(f"{major.value}{minor.value}{'a' * (major.value >= 9)}")
    return found


def _prebuilt():
    """The package replaces FlashInfer's own folder, and isn't searched besides it."""
    if not find_spec("flashinfer_jit_cache"):
        return Path(__file__).parents[1] / "data/aot"
    package = import_module("flashinfer_jit_cache")
    theirs = package.__version__
    if not (theirs.startswith(__version__) or os.environ.get("FLASHINFER_DISABLE_VERSION_CHECK")):
        raise RuntimeError(f"flashinfer-jit-cache is version {theirs}, but flashinfer is {__version__}")
    return Path(package.get_jit_cache_dir())


FLASHINFER_BASE_DIR = Path(os.environ.get("FLASHINFER_WORKSPACE_BASE", Path.home()))
FLASHINFER_CACHE_DIR = FLASHINFER_BASE_DIR / ".cache/flashinfer"
FLASHINFER_CUBIN_DIR = Path(os.environ.get("FLASHINFER_CUBIN_DIR") or FLASHINFER_CACHE_DIR / "cubins")
FLASHINFER_AOT_DIR = _prebuilt()
FLASHINFER_WORKSPACE_DIR = FLASHINFER_CACHE_DIR / __version__ / "_".join(sorted(_architectures()))
FLASHINFER_JIT_DIR = FLASHINFER_WORKSPACE_DIR / "cached_ops"
