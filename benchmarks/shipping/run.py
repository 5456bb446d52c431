#!/usr/bin/env python3
"""Ship the same weights to an empty local registry by each route, and join them. Needs root."""

import argparse
import hashlib
import json
import math
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(CHECKOUT / folder) for folder in ("src", "entrypoint", "tests")]

import requests  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402

from lab import tools  # noqa: E402
from lab.daemon import docker_daemon  # noqa: E402
from lab.project import SMOLLM2, Project  # noqa: E402
from lab.registry import plain_registry  # noqa: E402
from lab.tiny_model import tiny_model  # noqa: E402
from trtbake.plan.parts import piece_sizes  # noqa: E402
from unit.shipping.samples import packed, sample_base, sample_bundle  # noqa: E402

GB = 10**9
LARGEST_RANK_GB = 4
ENGINE = "engine/rank0.engine"
WORKER = [sys.executable, str(Path(__file__).with_name("worker.py"))]


@dataclass(frozen=True)
class Bench:
    folder: Path
    size: int

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle"

    @property
    def engine(self) -> Path:
        return self.bundle / ENGINE

    @property
    def splitting_limit(self) -> int:
        return self.size - 1


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int | None = None


@contextmanager
def prepared(weights: Path, size: int, parent: Path | None) -> Iterator[Bench]:
    """The weights are repeated to the size. No compressor here looks back as far as one repetition."""
    with tempfile.TemporaryDirectory(prefix="shipping-", dir=parent) as folder:
        bench = Bench(Path(folder), size)
        sample_base(bench.folder / "base")
        sample_bundle(bench.bundle)
        with bench.engine.open("wb") as engine:
            while engine.tell() < size:
                with weights.open("rb") as source:
                    shutil.copyfileobj(source, engine, 8 << 20)
            engine.truncate(size)
        yield bench


def settle(bench: Bench) -> None:
    """The same start for every route: nothing waits to be written, the engine is cached, and memory is at hand.

    A virtual machine may return free memory to its host. The first use of that costs more than a copy into it.
    """
    os.sync()
    with bench.engine.open("rb", buffering=0) as content:
        block = bytearray(1 << 20)
        while content.readinto(block):
            pass
    with mmap.mmap(-1, bench.size + GB, flags=mmap.MAP_PRIVATE) as memory:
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


def to_empty_registry(bench: Bench, route: Callable[[Bench, str], Measurement]) -> Measurement:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder, plain_registry(Path(folder)) as address:
        settle(bench)
        return route(bench, address)


def ours(bench: Bench, address: str, limit: int = 10 * GB) -> Measurement:
    with tempfile.TemporaryDirectory(dir=bench.folder) as empty_cache:
        command = [*WORKER, "push", bench.bundle, f"oci:{bench.folder}/base:base", f"{address}/model", limit]
        return timed(command, env=os.environ | {"TRTBAKE_CACHE": empty_cache}, stderr=subprocess.DEVNULL)


def ours_split(bench: Bench, address: str) -> Measurement:
    return ours(bench, address, bench.splitting_limit)


def curl(address: str, file: Path) -> list[object]:
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    upload = requests.post(f"http://{address}/v2/model/blobs/uploads/").headers["Location"]
    return ["curl", "--silent", "--fail", "--noproxy", "*", "--upload-file", file, f"{upload}&digest=sha256:{digest}"]


def bare(bench: Bench, address: str) -> Measurement:
    return timed(curl(address, bench.engine))


def bare_split(bench: Bench, address: str) -> Measurement:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        count = len(piece_sizes(bench.size, bench.splitting_limit))
        subprocess.run(["split", f"--number={count}", bench.engine, f"{folder}/"], check=True)
        return timed(*(curl(address, file) for file in Path(folder).iterdir()))


def crane(bench: Bench, address: str) -> Measurement:
    """Making the archive that it needs is not counted."""
    program = tools.conda_forge("crane", "skopeo", "cosign") / "bin/crane"
    with tempfile.NamedTemporaryFile(dir=bench.folder, suffix=".tar") as archive:
        subprocess.run(["tar", "-cf", archive.name, "-C", bench.bundle, "."], check=True)
        return timed([program, "append", "-f", archive.name, "-t", f"{address}/model"], stderr=subprocess.DEVNULL)


def docker(bench: Bench, address: str) -> Measurement:
    (dockerfile := bench.folder / "Dockerfile").write_text("FROM scratch\nCOPY . /opt/trtbake\n")
    with docker_daemon(current=True) as daemon:
        print(f"Docker {daemon('version', '--format', '{{.Server.Version}}')}", file=sys.stderr)
        script = 'docker build --quiet --file "$1" --tag "$2" "$3" && docker push --quiet "$2"'
        command = ["sh", "-c", script, "sh", dockerfile, f"{address}/model", bench.bundle]
        return timed(command, env=os.environ | daemon.environment)


def median(runs: list[Measurement]) -> float:
    return statistics.median(run.seconds for run in runs)


def show(results: dict[str, list[Measurement]], baseline: str) -> None:
    for name, runs in results.items():
        peak = f"{max(run.peak_bytes for run in runs) / 1e6:.0f} MB" if runs[0].peak_bytes else ""
        each = " ".join(f"{run.seconds:.2f}" for run in runs)
        ratio = median(runs) / median(results[baseline])
        print(f"{name:<28}{median(runs):8.2f} s {ratio:6.2f} x {baseline}  {peak:<8}runs: {each}", flush=True)


def compare_with_floor(bench: Bench, repeats: int) -> None:
    runs = [[to_empty_registry(bench, route) for route in (ours, bare)] for _ in range(repeats)]
    show({"trtbake": [run[0] for run in runs], "bare upload": [run[1] for run in runs]}, "bare upload")


def compare_routes(bench: Bench, repeats: int) -> None:
    fast = {"trtbake": ours, "bare upload": bare, "trtbake, split": ours_split, "bare upload, split": bare_split}
    results: dict[str, list[Measurement]] = {name: [] for name in fast}
    for _ in range(repeats):
        for name, route in fast.items():
            results[name].append(to_empty_registry(bench, route))
    for name, route in {"crane append": crane, "docker build + push": docker}.items():
        results[name] = [to_empty_registry(bench, route)]
    show(results, "trtbake")


def compare_joining(bench: Bench, repeats: int) -> None:
    os.environ["TRTBAKE_CACHE"] = str(bench.folder / "cache")
    packer = packed(bench.bundle, sample_base(bench.folder / "base"), limit=bench.splitting_limit)
    staged, copy = packer.stage(bench.folder / "staged"), bench.folder / "copy"
    results: dict[str, list[Measurement]] = {"cp": [], "join": []}
    for _ in range(repeats):
        settle(bench)
        results["cp"].append(timed(["cp", "--reflink=never", bench.engine, copy]))
        copy.unlink()
        settle(bench)
        # Timed from within, as the end of the process frees the copy, which `cp` is not charged for either.
        joined = json.loads(subprocess.check_output([*WORKER, "join", staged, bench.folder]))
        results["join"].append(Measurement(**joined))
    show(results, "cp")


def time_an_unchanged_push(repeats: int) -> None:
    """The whole command, for a tiny model. What it reads and asks does not grow with the engine."""
    with tempfile.TemporaryDirectory() as name, plain_registry(folder := Path(name)) as address:
        base = sample_base(folder / "base")
        variables = {"TRTBAKE_CACHE": f"{folder}/cache", "TRTBAKE_BASE_DIGEST": base.digest}
        entry = {"source": tiny_model(folder / "tiny"), "gpu": "cpu", "base_image": f"{address}/base:1"}
        project = Project(folder, variables).write({"tiny": entry}, registry=address)
        project.run("mirror", f"{base.store}:base", entry["base_image"])
        commands = {"--version": "--version", "unchanged push": "build tiny --push --no-verify --executor local"}
        results: dict[str, list[Measurement]] = {title: [] for title in commands}
        for title, command in [*commands.items()] * (repeats + 1):
            started = time.perf_counter()
            project.run(*command.split())
            results[title].append(Measurement(time.perf_counter() - started))
    show({title: runs[1:] for title, runs in results.items()}, "--version")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["routes", "join", "scale", "unchanged"], help="`floor` is two of the routes"
    )
    parser.add_argument("--gb", type=float, default=4, help="the size for routes and join")
    parser.add_argument("--scale-gb", type=float, nargs="+", default=[1.6, 4, 16])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--weights", type=Path, help=f"a file of weights. Default: those of {SMOLLM2}")
    parser.add_argument("--folder", type=Path, help="where to work")
    asked = parser.parse_args()
    weights = asked.weights or Path(hf_hub_download(SMOLLM2, "model.safetensors"))
    if {"routes", "floor", "join"} & set(asked.parts):
        with prepared(weights, int(asked.gb * GB), asked.folder) as bench:
            for part, compare in {
                "join": compare_joining,
                "floor": compare_with_floor,
                "routes": compare_routes,
            }.items():
                if part in asked.parts:
                    compare(bench, asked.repeats)
    if "unchanged" in asked.parts:
        time_an_unchanged_push(asked.repeats)
    for size in asked.scale_gb if "scale" in asked.parts else ():
        # Ranks that are links to one file, so that only the registry's copy takes the full room.
        ranks = math.ceil(size / LARGEST_RANK_GB)
        with prepared(weights, int(size * GB / ranks), asked.folder) as bench:
            for rank in range(1, ranks):
                bench.engine.with_name(f"rank{rank}.engine").hardlink_to(bench.engine)
            run = to_empty_registry(bench, ours_split)
        print(
            f"{size:5.1f} GB, split {run.seconds:8.2f} s {run.seconds / size:6.2f} s/GB {run.peak_bytes / 1e6:5.0f} MB"
        )


if __name__ == "__main__":
    main()
