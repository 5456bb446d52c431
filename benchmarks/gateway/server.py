"""The image's real entrypoint and Triton, as local processes, with the benchmark's backend for an engine."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import clock
import psutil

from lab.manifests import MANIFEST
from trtbake import assets
from trtbake.bake.libraries import libraries_for
from trtbake.compiler.platform import Platform
from trtbake.compiler.program.tasks import describe
from trtbake.serve.endpoint import free_ports
from trtbake.toolchains.cpu.toolchain import CpuToolchain
from trtbake_server import manifest

NAME = "clock"
TRITON = "lib/pytriton/tritonserver"


@dataclass(frozen=True)
class Server:
    ports: dict[str, int]
    workers: list[psutil.Process]
    triton: psutil.Process
    seconds_to_launch: float
    other_cores: set[int]

    def keep_off_the_gateways_cores(self, pid: int) -> None:
        _pin(psutil.Process(pid), self.other_cores)


def _pin(process: psutil.Process, cores: set[int]) -> None:
    for thread in process.threads():
        os.sched_setaffinity(thread.id, cores)


def _manifest() -> manifest.Manifest:
    command = [f"{{root}}/{TRITON}/bin/tritonserver", "--backend-directory={root}/backends"]
    server = manifest.ServerRecord(command, {}, None)
    return replace(MANIFEST, name=NAME, served_names=[NAME], gpu=None, max_batch_size=256, server=server)


def _write_bundle(root: Path) -> None:
    (root / "lib").symlink_to(libraries_for(CpuToolchain(), Platform.from_answer("this machine", describe(None))))
    for folder in ("entrypoint", "tokenizer", "repository/tensorrt_llm/1", "backends/clock"):
        (root / folder).mkdir(parents=True)
    (root / "entrypoint/trtbake_server").symlink_to(assets.SERVER_PACKAGE)
    (root / "manifest.json").write_text(json.dumps(asdict(_manifest())))
    clock.tokenizer().save(str(root / "tokenizer/tokenizer.json"))
    config = (assets.SERVER_PACKAGE / "cpu/templates/tensorrt_llm/config.pbtxt").read_text()
    for old, new in {'"python"': '"clock"', "${triton_max_batch_size}": "256", "${decoupled_mode}": "true"}.items():
        config = config.replace(old, new)
    (root / "repository/tensorrt_llm/config.pbtxt").write_text(config)
    library, source = root / "backends/clock/libtriton_clock.so", Path(__file__).with_name("backend.cc")
    options = ["-O2", "-shared", "-fPIC", "-Wl,-z,nodelete"]
    subprocess.run(["c++", *options, "-o", library, source], check=True)


@contextmanager
def running(workers: int, *, share_cores: bool) -> Iterator[Server]:
    """Unless they are shared, the workers get cores of their own, at most half. Triton and the clients get the rest."""
    cores = sorted(os.sched_getaffinity(0))
    count = 0 if share_cores else min(workers, len(cores) // 2)
    gateway_cores, other_cores = {*(cores[:count] or cores)}, {*cores[count:]}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        _write_bundle(root := Path(folder))
        ports = free_ports()
        variables = {f"TRTBAKE_{name.upper()}_PORT": str(port) for name, port in ports.items()}
        variables |= {"TRTBAKE_HOST": "127.0.0.1", "TRTBAKE_WORKERS": str(workers)}
        started, launch = time.monotonic(), 0.0
        command = [sys.executable, "-B", root / "entrypoint/trtbake_server"]
        with subprocess.Popen(command, env=os.environ | variables, stderr=log) as process:
            try:
                while "is ready" not in (text := Path(log.name).read_text()):
                    if process.poll() is not None:
                        raise SystemExit(text)
                    if not launch and "Starting Triton" in text:
                        launch = time.monotonic() - started
                    time.sleep(0.005)
                children = psutil.Process(process.pid).children()
                (triton,) = [child for child in children if child.name() == "tritonserver"]
                server = Server(ports, [child for child in children if child != triton], triton, launch, other_cores)
                for worker in server.workers:
                    _pin(worker, gateway_cores)
                for pid in (triton.pid, os.getpid()):
                    server.keep_off_the_gateways_cores(pid)
                yield server
            finally:
                process.terminate()
