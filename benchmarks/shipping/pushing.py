"""Ship the same weights to an empty local registry by each route."""

import hashlib
import math
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import requests
from measuring import GB, WORKER, Measurement, show, timed
from workbench import Bench, prepared

from lab import tools
from lab.daemon import docker_daemon
from lab.registry import plain_registry
from trtbake.oci.options import USUAL_PARALLEL

LARGEST_RANK_GB = 4


def to_empty_registry(bench: Bench, route: Callable[[Bench, str], Measurement]) -> Measurement:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder, plain_registry(Path(folder)) as address:
        bench.settle()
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
    """As many uploads at once as trtbake makes."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        subprocess.run(["split", f"--number={USUAL_PARALLEL}", bench.engine, f"{folder}/"], check=True)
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


def compare_with_floor(asked: Namespace) -> None:
    """trtbake's push beside a bare upload."""
    with prepared(asked, asked.gb) as bench:
        runs = [[to_empty_registry(bench, route) for route in (ours, bare)] for _ in range(asked.repeats)]
    show({"trtbake": [run[0] for run in runs], "bare upload": [run[1] for run in runs]}, "bare upload")


def compare_routes(asked: Namespace) -> None:
    """Pushes by trtbake, curl, crane and Docker."""
    fast = {"trtbake": ours, "bare upload": bare, "trtbake, split": ours_split, "bare upload, split": bare_split}
    results: dict[str, list[Measurement]] = {name: [] for name in fast}
    with prepared(asked, asked.gb) as bench:
        for _ in range(asked.repeats):
            for name, route in fast.items():
                results[name].append(to_empty_registry(bench, route))
        for name, route in {"crane append": crane, "docker build + push": docker}.items():
            results[name] = [to_empty_registry(bench, route)]
    show(results, "trtbake")


def compare_sizes(asked: Namespace) -> None:
    """The time and memory of a push at each of --scale-gb."""
    for size in asked.scale_gb:
        # Ranks that are links to one file, so that only the registry's copy takes the full room.
        ranks = math.ceil(size / LARGEST_RANK_GB)
        with prepared(asked, size / ranks) as bench:
            for rank in range(1, ranks):
                bench.engine.with_name(f"rank{rank}.engine").hardlink_to(bench.engine)
            run = to_empty_registry(bench, ours_split)
        print(
            f"{size:5.1f} GB, split {run.seconds:8.2f} s {run.seconds / size:6.2f} s/GB {run.peak_bytes / 1e6:5.0f} MB"
        )
