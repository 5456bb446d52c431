"""SLSA provenance, version 1: what went into an image."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtbake import __version__
from trtbake.bake.build import Build
from trtbake.bake.names import NamedImage
from trtbake.image.attachments import now
from trtbake.image.record import ImageRecord
from trtbake.model.snapshot import Snapshot
from trtbake.plan.parts import COMPILED
from trtbake.recipe.inputs import SOURCE

BUILD_TYPE = "urn:trtbake:build:v1"
# in-toto's names for the lock's kinds of hash.
ALGORITHMS = {"sha256": "sha256", "git-sha1": "gitBlob"}
ENGINE_SOURCE = "engine source"
GITHUB_RUN = ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID")


def definition(image: NamedImage) -> dict[str, Any]:
    """All that is known before the build."""
    plan = image.plan
    recipe = plan.target.recipe
    settings = recipe.settings.model_dump(mode="json", exclude_defaults=True)
    for named in recipe.inputs.values():
        named.restate(settings, named.public_source)
    # A path is the builder's own business.
    if (asked := recipe.settings.calibration) and recipe.local_path(asked.source):
        settings["calibration"]["source"] = Path(asked.source).name
    return {
        "buildType": BUILD_TYPE,
        "externalParameters": {"name": recipe.name, "gpu": plan.target.gpu.name, "settings": settings},
        "internalParameters": {"commands": [list(step.command) for step in plan.accepted.steps]},
        "resolvedDependencies": list(_dependencies(image)),
    }


def statement(build: Build, bundle: Path, source: ImageRecord | None, digest: str, started: str) -> dict[str, Any]:
    """`source` is the image that the engine came from."""
    recipe, defined = build.plan.target.recipe, definition(build.image)
    defined["internalParameters"]["engine"] = json.loads((bundle / COMPILED / "entry.json").read_text())
    if source and source.stored:
        uri = source.reference if not source.reference.startswith("oci:") else f"oci:{Path(source.reference).name}"
        defined["resolvedDependencies"].append(
            {"name": ENGINE_SOURCE, "uri": uri, "digest": _digest(source.stored.digest)}
        )
    run = {"startedOn": started, "finishedOn": now()}
    if all(name in os.environ for name in GITHUB_RUN):
        run["invocationId"] = "{}/{}/actions/runs/{}".format(*(os.environ[name] for name in GITHUB_RUN))
    builder = {"id": f"urn:trtbake:executor:{build.executor_name}", "version": {"trtbake": __version__}}
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": recipe.repository, "digest": _digest(digest)}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {"buildDefinition": defined, "runDetails": {"builder": builder, "metadata": run}},
    }


def _digest(text: str) -> dict[str, str]:
    algorithm, _, value = text.rpartition(":")
    # Podman's image ids have no prefix.
    return {ALGORITHMS[algorithm or "sha256"]: value}


def _dependencies(image: NamedImage) -> Iterator[dict[str, Any]]:
    plan, target = image.plan, image.plan.target
    # The local executor compiles in no base, unless it has declared one.
    if not plan.base_identity.startswith("local:"):
        yield {"name": "base", "uri": image.bases.compiling.name, "digest": _digest(plan.base_identity)}
    yield {"name": "runtime base", "uri": image.bases.serving.name, "digest": _digest(image.bases.serving.identity)}
    for key, files in (target.compiled_files | target.adapter_files).items():
        yield from _files("model" if key == SOURCE else key, files.snapshot, files.names)
    if plan.calibration_data:
        yield from _files("calibration", plan.calibration_data, list(plan.calibration_data.files))


def _files(kind: str, snapshot: Snapshot, names: list[str]) -> Iterator[dict[str, Any]]:
    if snapshot.commit:
        yield {"name": kind, "uri": f"hf://{snapshot.source}", "digest": {"gitCommit": snapshot.commit}}
    for name in names:
        if digest := snapshot.files[name].digest:
            yield {"name": f"{kind}/{name}", "digest": _digest(digest)}
