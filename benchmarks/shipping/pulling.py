"""What a new node waits for: from `docker pull` into an empty store until the engine is one file in a container."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import measuring
import psutil
import xxhash
from measuring import GB, WORKER, Measurement, show, timed
from workbench import ENGINE, Bench, prepared, push_base

from lab import tools
from lab.daemon import docker_daemon
from lab.registry import plain_registry
from trtbake import assets
from trtbake.files import make_world_readable
from trtbake.image.description import USER, VOLUME
from trtbake.oci.image import Image, read_image
from trtbake.oci.limits import USUAL_LAYER_BYTES
from trtbake.oci.location import Location
from trtbake.plan.parts import PARTS
from trtbake_server.manifest import ROOT

WHOLE, SPLIT, BARE = "trtbake, one layer", "trtbake, split", "bare download"
# The Debian packages of each program that Docker leaves gzip to where it finds one.
GUNZIP_PACKAGES = {"unpigz": ["pigz"], "igzip": ["isal", "libisal2"], "built-in": []}
GUNZIP_SWITCHES = {
    "CONTAINERD_DISABLE_PIGZ": "unpigz",
    "MOBY_DISABLE_PIGZ": "unpigz",
    "CONTAINERD_DISABLE_IGZIP": "igzip",
}
# The entrypoint's own call. It says that the engine is there before its end frees the copy.
JOIN = f"""
import sys
from pathlib import Path
sys.path[:0] = ["{ROOT}/entrypoint", "{ROOT}/lib"]
from trtbake_server import parts
joined = parts.join(Path("{ROOT}"), Path("{VOLUME}"))
print((joined.folder / "{Path(ENGINE).name}").stat().st_size, flush=True)
"""


@dataclass(frozen=True)
class Arrival(Measurement):
    pull_seconds: float = 0
    pull_cpu_seconds: float = 0


def push_by_docker(bench: Bench, base: str, repository: str, *, current: bool) -> tuple[str, str]:
    """The row's name, and the image."""
    lines = [f"FROM {base}", *(f"COPY {part} {ROOT}/{part}" for part in PARTS), f"USER {USER}", f"VOLUME {VOLUME}"]
    (dockerfile := bench.folder / "Dockerfile").write_text("\n".join(lines))
    with docker_daemon(current=current) as daemon:
        version = ".".join(daemon("version", "--format={{.Server.Version}}").split(".")[:2])
        reference, plain = f"{repository}-{version}", {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        daemon("build", "--quiet", "--file", dockerfile, "--tag", reference, bench.bundle, env=plain)
        daemon("push", "--quiet", reference)
    return f"Docker {version}'s image", reference


def push_images(bench: Bench, address: str, builders: list[str]) -> dict[str, str]:
    """The same files on the same base, by each builder. The two Dockers' gzip gives layers of different sizes."""
    shutil.copytree(assets.SERVER_PACKAGE, bench.bundle / "entrypoint" / assets.SERVER_PACKAGE.name)
    shutil.copytree(Path(xxhash.__file__).parent, bench.bundle / "lib/xxhash")
    make_world_readable(bench.bundle)
    base, ours = push_base(address), {WHOLE: f"{address}/whole", SPLIT: f"{address}/split"}
    dockers = dict(push_by_docker(bench, base, f"{address}/docker", current=name == "current") for name in builders)
    for name, limit in {WHOLE: USUAL_LAYER_BYTES, SPLIT: bench.splitting_limit}.items():
        command = [*WORKER, "push", bench.bundle, base, ours[name], limit]
        timed(command, env=os.environ | {"TRTBAKE_CACHE": f"{bench.folder}/cache"}, stderr=subprocess.DEVNULL)
    return ours | dockers


def stored_files(registry: Path, image: Image) -> list[Path]:
    names = [layer.digest.removeprefix("sha256:") for layer in image.layers]
    return [registry / f"docker/registry/v2/blobs/sha256/{name[:2]}/{name}/data" for name in names]


def services_cpu_seconds() -> float:
    """Of the registry, dockerd and containerd, with the programs that they have run."""
    return sum(sum(service.cpu_times()[:4]) for service in psutil.Process().children())


def arrive(bench: Bench, reference: str, blobs: list[Path], *, current: bool) -> Arrival:
    with docker_daemon(current=current) as daemon:
        measuring.settle(3 * bench.size, *blobs)
        cpu, started = services_cpu_seconds(), time.perf_counter()
        daemon("pull", "--quiet", reference)
        cpu, pulled = services_cpu_seconds() - cpu, time.perf_counter()
        command = ["docker", "run", "--rm", "--network=none", "--entrypoint=python3", reference, "-c", JOIN]
        with subprocess.Popen(command, env=os.environ | daemon.environment, stdout=subprocess.PIPE) as container:
            said = container.stdout.readline()
            joined = time.perf_counter()
        if int(said or 0) != bench.size:
            sys.exit(f"{reference} gave no engine of {bench.size} bytes")
    return Arrival(joined - started, pull_seconds=pulled - started, pull_cpu_seconds=cpu)


def download(bench: Bench, reference: str, image: Image, blobs: list[Path]) -> Measurement:
    """The same layers by curl, until they are on the disk."""
    address, name = reference.split("/")
    urls = [f"http://{address}/v2/{name}/blobs/{layer.digest}" for layer in image.layers]
    (folder := bench.folder / "download").mkdir()
    measuring.settle(bench.size, *blobs)
    script = 'curl --silent --fail --noproxy "*" --remote-name-all "$@" && sync -- *'
    measured = timed(["sh", "-c", script, "sh", *urls], cwd=folder)
    shutil.rmtree(folder)
    return measured


def offer_gunzip(program: str) -> None:
    if packages := GUNZIP_PACKAGES[program]:
        root = tools.debian("bookworm", *packages)
        os.environ["PATH"] += f"{os.pathsep}{root}/usr/bin"
        for libraries in root.glob("usr/lib/*-linux-gnu"):
            os.environ["LD_LIBRARY_PATH"] = str(libraries)
    os.environ |= {switch: "true" for switch, other in GUNZIP_SWITCHES.items() if other != program}


def compare_pulls(asked: Namespace) -> None:
    """From `docker pull` to a joined engine, beside Docker's image of the same files and a bare download."""
    offer_gunzip(asked.gunzip)
    with prepared(asked, asked.gb) as bench:
        (registry := bench.folder / "registry").mkdir()
        with plain_registry(registry) as address:
            references = push_images(bench, address, asked.builder)
            bench.engine.unlink()
            images = {name: read_image(Location.parse(reference)) for name, reference in references.items()}
            blobs = {name: stored_files(registry, image) for name, image in images.items()}
            results: dict[str, list[Measurement]] = {name: [] for name in (*images, BARE)}
            for _ in range(asked.repeats):
                for name, reference in references.items():
                    results[name].append(arrive(bench, reference, blobs[name], current=asked.store == "containerd"))
                results[BARE].append(download(bench, references[WHOLE], images[WHOLE], blobs[WHOLE]))
    print(f"The {asked.store} store, with {asked.gunzip} for gzip")
    show(results, SPLIT)
    for name, image in images.items():
        pull = statistics.median(run.pull_seconds for run in results[name])
        start = statistics.median(run.seconds - run.pull_seconds for run in results[name])
        cpu = statistics.median(run.pull_cpu_seconds for run in results[name])
        size = f"{sum(layer.size for layer in image.layers) / GB:.2f} GB in {len(image.layers)} layers"
        print(f"{name:<28}{size}, pull {pull:.2f} s ({cpu:.2f} s of CPU), start and join {start:.2f} s", flush=True)
