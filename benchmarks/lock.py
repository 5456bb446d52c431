#!/usr/bin/env python3
"""Time `lock` for catalogues of two sizes, each entry a folder of 30 small shards. Needs no network.

Other processes stretch the seconds on the clock, so those of the CPU are given too.
"""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import CHECKOUT, CONFIG

SIZES = (50, 500)
SHARDS = 30
REPEATS = 3
DEFAULTS = {"gpu": "h100", "base_image": f"example.com/base@sha256:{'0' * 64}"}


def write_model(folder: Path) -> None:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    shards = {f"tensor.{n}": f"model-{n + 1:05}-of-{SHARDS:05}.safetensors" for n in range(SHARDS)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for tensor, name in shards.items():
        header = json.dumps({tensor: {"dtype": "BF16", "shape": [512], "data_offsets": [0, 1024]}}).encode()
        (folder / name).write_bytes(len(header).to_bytes(8, "little") + header + os.urandom(1024))


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def lock_afresh(project: Path, entries: int) -> tuple[float, float]:
    """With no lock and an empty cache."""
    shutil.rmtree(project / "cache", ignore_errors=True)
    (project / "models.lock").unlink(missing_ok=True)
    variables = {"TRTBAKE_CACHE": f"{project}/cache", "PYTHONPATH": f"{CHECKOUT}/src:{CHECKOUT}/entrypoint"}
    started, used = time.perf_counter(), cpu_seconds()
    command = [sys.executable, "-m", "trtbake", "lock"]
    subprocess.run(command, cwd=project, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
    spent = time.perf_counter() - started, cpu_seconds() - used
    assert len(json.loads((project / "models.lock").read_text())["models"]) == entries
    return spent


def measure(entries: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        models = {f"model-{n}": {"source": f"./model-{n}"} for n in range(entries)}
        for name in models:
            write_model(Path(folder, name))
        Path(folder, "models.yaml").write_text(json.dumps({"defaults": DEFAULTS, "models": models}, indent=2))
        runs = [lock_afresh(Path(folder), entries) for _ in range(REPEATS)]
    clock, cpu = map(statistics.median, zip(*runs, strict=True))
    print(f"{entries:4} entries: {clock:6.2f} s on the clock, {cpu:6.2f} s of CPU (medians of {REPEATS})", flush=True)
    return [clock, cpu]


if __name__ == "__main__":
    small, large = map(measure, SIZES)
    print(f"ratio: {large[0] / small[0]:.1f} on the clock, {large[1] / small[1]:.1f} of CPU")
