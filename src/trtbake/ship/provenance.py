"""SLSA provenance, version 1: what went into an image."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtbake import __version__
from trtbake.bake.build import Build
from trtbake.image.attachments import now
from trtbake.model.snapshot import Snapshot
from trtbake.plan.parts import COMPILED

BUILD_TYPE = "urn:trtbake:build:v1"
# in-toto's names for the lock's kinds of hash.
ALGORITHMS = {"sha256": "sha256", "git-sha1": "gitBlob"}
GITHUB_RUN = ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")


def statement(build: Build, bundle: Path, digest: str, started: str) -> dict[str, Any]:
    plan = build.plan
    recipe = plan.target.recipe
    settings = recipe.settings.model_dump(mode="json", exclude_defaults=True)
    settings["source"] = recipe.public_source
    # A path is the builder's own business.
    if (asked := recipe.settings.calibration) and recipe.local_path(asked.source):
        settings["calibration"]["source"] = Path(asked.source).name
    run = {"startedOn": started, "finishedOn": now()}
    if all(name in os.environ for name in GITHUB_RUN):
        run["invocationId"] = "{}/{}/actions/runs/{}".format(*(os.environ[name] for name in GITHUB_RUN))
    definition = {
        "buildType": BUILD_TYPE,
        "externalParameters": {"name": recipe.name, "gpu": plan.target.gpu.name, "settings": settings},
        "internalParameters": {
            "commands": [list(step.command) for step in plan.accepted.steps],
            "engine": json.loads((bundle / COMPILED / "entry.json").read_text()),
        },
        "resolvedDependencies": list(_dependencies(build)),
    }
    builder = {"id": f"urn:trtbake:executor:{build.executor_name}", "version": {"trtbake": __version__}}
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": recipe.repository, "digest": _digest(digest)}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {"buildDefinition": definition, "runDetails": {"builder": builder, "metadata": run}},
    }


def _digest(text: str) -> dict[str, str]:
    algorithm, _, value = text.rpartition(":")
    # Podman's image ids have no prefix.
    return {ALGORITHMS[algorithm or "sha256"]: value}


def _dependencies(build: Build) -> Iterator[dict[str, Any]]:
    plan, target = build.plan, build.plan.target
    # The local executor compiles in no base, unless it has declared one.
    if not plan.base_identity.startswith("local:"):
        yield {"name": "base", "uri": build.bases.compiling.name, "digest": _digest(plan.base_identity)}
    yield {"name": "runtime base", "uri": build.bases.serving.name, "digest": _digest(build.bases.serving.identity)}
    if (source := build.compilation.source_image) and source.stored:
        uri = source.reference if not source.reference.startswith("oci:") else f"oci:{Path(source.reference).name}"
        yield {"name": "engine source", "uri": uri, "digest": _digest(source.stored.digest)}
    yield from _files("model", target.model.snapshot, target.file_names)
    if plan.calibration_data:
        yield from _files("calibration", plan.calibration_data, list(plan.calibration_data.files))


def _files(kind: str, snapshot: Snapshot, names: list[str]) -> Iterator[dict[str, Any]]:
    if snapshot.commit:
        yield {"name": kind, "uri": f"hf://{snapshot.source}", "digest": {"gitCommit": snapshot.commit}}
    for name in names:
        if digest := snapshot.files[name].digest:
            yield {"name": f"{kind}/{name}", "digest": _digest(digest)}
