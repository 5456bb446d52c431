"""Push a serving change from a fresh runner, beside the image's first push. Both are the whole command."""

import itertools
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from counting import counted
from measuring import GB, WORKER, Measurement, settle, show
from workbench import push_base

from lab.daemon import Daemon, docker_daemon
from lab.hub import running_hub
from lab.project import Project
from lab.registry import plain_registry, temporary_registry
from lab.tiny_model import tiny_model
from trtbake.files import size_text

FIRST, CHANGE, NAME = "first push", "serving change", "model"
SOURCES = {"hub": "org/model", "folder": "./model"}
SHAPE = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_key_value_heads": 16}
# Four matrices for attention and three after it, in the CPU engine's float32.
ENGINE_BYTES_A_LAYER = 4 * SHAPE["hidden_size"] * (4 * SHAPE["hidden_size"] + 3 * SHAPE["intermediate_size"])
NEW_SETTINGS = ({"default_max_tokens": count} for count in itertools.count(100))


@dataclass(frozen=True)
class Push(Measurement):
    cpu_seconds: float = 0
    moved: str = ""


@dataclass(frozen=True)
class Team:
    folder: Path
    entry: dict[str, object]
    hub: str

    def runner(self, home: Path, daemon: Daemon, registry: str | None, **changes: object) -> Project:
        """It has the catalogue with its lock, and the caches that are in `home`."""
        variables = {"TRTBAKE_CACHE": f"{home}/cache", "HF_ENDPOINT": self.hub, "HF_HOME": f"{home}/hf"}
        variables |= {"HF_HUB_CACHE": f"{home}/hf/hub", "PIP_CACHE_DIR": f"{home}/pip"}
        return Project(self.folder, daemon.environment | variables).write(
            {NAME: self.entry | changes}, registry=registry
        )


def push(project: Project) -> Push:
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    project.build(NAME, "--push", "--no-verify")
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return Push(seconds, cpu_seconds=sum(after[:2]) - sum(before[:2]))


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def compile_into_cache(project: Project, cache: Path) -> Path:
    """The engine. Its bundle is made too, but none of its layers is hashed."""
    variables = os.environ | project.environment
    subprocess.run([*WORKER, "bundle", NAME], cwd=project.folder, env=variables, stdout=subprocess.DEVNULL, check=True)
    return max(cache.glob("engines/*/engine/*"), key=lambda file: file.stat().st_size)


def push_change(team: Team, registry: str) -> Push:
    with (
        tempfile.TemporaryDirectory(dir=team.folder) as home,
        docker_daemon(current=True) as daemon,
        counted(registry) as traffic,
    ):
        measured = push(team.runner(Path(home), daemon, traffic.address, **next(NEW_SETTINGS)))
        if daemon("images", "--all", "--quiet"):
            sys.exit("the fresh runner pulled an image")
    return replace(measured, moved=f"sent {size_text(sum(traffic.sent))}, received {size_text(sum(traffic.received))}")


def compare(team: Team, model: Path, repeats: int) -> None:
    results: dict[str, list[Push]] = {FIRST: [], CHANGE: []}
    with tempfile.TemporaryDirectory(dir=team.folder) as name, docker_daemon(current=True) as daemon:
        home, notes = Path(name), Path(name, "cache/hashes")
        engine = compile_into_cache(team.runner(home, daemon, None), home / "cache")
        # A push notes its layers' digests, which a first push can't know.
        unpushed = shutil.copytree(notes, home / "notes")
        for _ in range(repeats):
            shutil.rmtree(notes)
            shutil.copytree(unpushed, notes)
            with tempfile.TemporaryDirectory(dir=home) as store, plain_registry(Path(store)) as registry:
                settle(engine.stat().st_size, engine)
                first = push(team.runner(home, daemon, registry))
                results[FIRST].append(replace(first, moved=f"stored {size_text(size_of(Path(store, 'docker')))}"))
                settle(0, *model.iterdir())
                results[CHANGE].append(push_change(team, registry))
        engine_size = size_text(engine.stat().st_size)
    print(f"An engine of {engine_size}, from {team.entry['source']} of {size_text(size_of(model))}")
    show(results, FIRST)
    for title, runs in results.items():
        cpu = statistics.median(run.cpu_seconds for run in runs)
        print(f"{title:<28}{cpu:8.2f} s of trtbake's CPU time, {runs[-1].moved}", flush=True)


def compare_with_first_push(asked: Namespace) -> None:
    """`build --push --no-verify` of a serving change with an empty cache, beside the image's first push."""
    with (
        tempfile.TemporaryDirectory(prefix="shipping-", dir=asked.folder) as name,
        temporary_registry() as bases,
        running_hub() as hub,
    ):
        folder, base = Path(name), push_base(bases)
        layers = max(round(asked.gb * GB / ENGINE_BYTES_A_LAYER), 1)
        model = tiny_model(folder / "model", num_hidden_layers=layers, **SHAPE)
        hub.repositories[SOURCES["hub"]] = {"0" * 40: {file.name: file.read_bytes() for file in model.iterdir()}}
        # This Hub would hash all the weights for each request of their header.
        hub.answer = cache(hub.answer)
        for source in asked.source:
            team = Team(folder, {"source": SOURCES[source], "gpu": "cpu", "base_image": base}, hub.url)
            compare(team, model, asked.repeats)
