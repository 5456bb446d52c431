"""Time commands from the same start, and print the results side by side."""

import json
import mmap
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from trtbake_server.parts import free_memory

GB = 10**9
WORKER = [sys.executable, str(Path(__file__).with_name("worker.py"))]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int | None = None


def settle(room: int, *cached: Path) -> None:
    """Nothing waits to be written, these files are in the page cache, and `room` bytes of memory are at hand.

    A virtual machine may return free memory to its host. The first use of that costs more than a copy into it.
    """
    os.sync()
    block = bytearray(1 << 20)
    for file in cached:
        with file.open("rb", buffering=0) as content:
            while content.readinto(block):
                pass
    with mmap.mmap(-1, min(room + GB, free_memory() * 2 // 3), flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for page in range(0, len(memory), mmap.PAGESIZE):
            memory[page] = 1


def timed(*commands: list[object], **options: object) -> Measurement:
    """The commands run side by side, once earlier writes have reached the disk."""
    os.sync()
    started = time.perf_counter()
    running = [subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, **options) for words in commands]
    outputs = [process.communicate()[0] for process in running]
    seconds = time.perf_counter() - started
    if any(process.returncode for process in running):
        sys.exit(f"{commands[0]} failed")
    return Measurement(seconds, json.loads(outputs[0])["peak_bytes"] if commands[0][:2] == WORKER else None)


def median(runs: list[Measurement]) -> float:
    return statistics.median(run.seconds for run in runs)


def show(results: dict[str, list[Measurement]], baseline: str) -> None:
    for name, runs in results.items():
        peak = f"{max(run.peak_bytes for run in runs) / 1e6:.0f} MB" if runs[0].peak_bytes else ""
        each = " ".join(f"{run.seconds:.2f}" for run in runs)
        ratio = median(runs) / median(results[baseline])
        print(f"{name:<28}{median(runs):8.2f} s {ratio:6.2f} x {baseline}  {peak:<8}runs: {each}", flush=True)
