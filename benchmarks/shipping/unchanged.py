"""Push an image that the registry has."""

import tempfile
import time
from argparse import Namespace
from pathlib import Path

from measuring import Measurement, show

from lab.project import Project
from lab.registry import plain_registry
from lab.tiny_model import tiny_model
from unit.shipping.samples import sample_base


def time_an_unchanged_push(asked: Namespace) -> None:
    """`build --push` of a tiny model that is pushed already. What it reads and asks does not grow with the engine."""
    with tempfile.TemporaryDirectory() as name, plain_registry(folder := Path(name)) as address:
        base = sample_base(folder / "base")
        variables = {"TRTBAKE_CACHE": f"{folder}/cache", "TRTBAKE_BASE_DIGEST": base.digest}
        entry = {"source": tiny_model(folder / "tiny"), "gpu": "cpu", "base_image": f"{address}/base:1"}
        project = Project(folder, variables).write({"tiny": entry}, registry=address)
        project.run("mirror", f"{base.store}:base", entry["base_image"])
        commands = {"--version": "--version", "unchanged push": "build tiny --push --no-verify --executor local"}
        results: dict[str, list[Measurement]] = {title: [] for title in commands}
        for title, command in [*commands.items()] * (asked.repeats + 1):
            started = time.perf_counter()
            project.run(*command.split())
            results[title].append(Measurement(time.perf_counter() - started))
    show({title: runs[1:] for title, runs in results.items()}, "--version")
