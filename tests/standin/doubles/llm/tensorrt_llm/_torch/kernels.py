"""What a worker compiles and caches: FlashInfer's kernels, one in the Triton language, and the autotuner's timings."""

import ctypes
import json
import os
import secrets
from pathlib import Path

from flashinfer.jit import core, env
from tensorrt_llm import __version__, mpi_rank, sm_version

TRITON_KERNEL = "standin_triton_kernel"


def _place(path, content):
    """By a rename, since the other ranks write the same file and may have loaded it."""
    (draft := path.with_name(f"tmp.pid_{os.getpid()}")).write_bytes(content)
    draft.replace(path)


class Kernels:
    """With the fault "unusable", what was built can't be loaded elsewhere. With "unstable", no start finds it again."""

    def __init__(self, fault):
        self._fault, self._loaded = fault, set()
        self._suffix = f"_{secrets.token_hex(4)}" if fault == "unstable" else ""

    def need(self, name):
        if name in self._loaded:
            return
        if self._fault == "unusable" and (env.FLASHINFER_AOT_DIR / name / f"{name}.so").exists():
            raise RuntimeError(f"Failed to load {env.FLASHINFER_AOT_DIR / name / name}.so: undefined symbol")
        core.build_and_load(name + self._suffix)
        self._loaded.add(name)

    def load_triton_kernel(self):
        """The group names its files by absolute path, so a cache that was moved misses."""
        home = Path(os.environ.get("TRITON_HOME") or Path.home())
        cache = Path(os.environ.get("TRITON_CACHE_DIR") or home / ".triton/cache").absolute()
        (folder := cache / f"KERNELSM{sm_version()}{self._suffix}").mkdir(parents=True, exist_ok=True)
        group, names = folder / f"__grp__{TRITON_KERNEL}.json", [f"{TRITON_KERNEL}.{end}" for end in ("json", "cubin")]
        paths = json.loads(group.read_text())["child_paths"].values() if group.exists() else ()
        if not (paths and all(Path(path).exists() for path in paths)):
            _place(folder / names[1], core.compiled(TRITON_KERNEL))
            _place(folder / names[0], json.dumps({"name": TRITON_KERNEL}).encode())
            _place(group, json.dumps({"child_paths": {name: str(folder / name) for name in names}}).encode())
        # The launcher is an entry of its own, which is found by its name.
        (folder := cache / "LAUNCHER").mkdir(exist_ok=True)
        if not (launcher := folder / "__triton_launcher.cpython-312.so").exists():
            _place(launcher, core.compiled("__triton_launcher"))
        ctypes.CDLL(launcher)


def autotune():
    """Each rank has a file, which is saved again after every load. (By 1.3 they share the one that was named.)"""
    if not (named := os.environ.get("TLLM_AUTOTUNER_CACHE_PATH")):
        return
    path = Path(named).with_name(f"{Path(named).stem}.rank{mpi_rank()}.json")
    if path.exists():
        print(f"stand-in: autotuner cache of {json.loads(path.read_text())['metadata']['lib_version']}", flush=True)
    else:
        print("stand-in: autotuning", flush=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"metadata": {"lib_version": __version__}, "cache_data": {}}))
