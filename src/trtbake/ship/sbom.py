"""A CycloneDX list of what trtbake added to the base."""

import re
from collections.abc import Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any
from urllib.parse import quote

from trtbake import __version__
from trtbake_server import manifest

# Some packages put their whole licence where its name belongs.
LONGEST_LICENCE_NAME = 100


def sbom(bundle: Path, repository: str, digest: str, libraries: Sequence[object] | None = None) -> dict[str, Any]:
    """`libraries` are those of a layer that the bundle lacks."""
    built = manifest.load(bundle)
    model, guessing = built.model, built.speculation
    weights = [_model(model.source, model.commit, model.license)]
    weights += [_model(model.base, model.base_commit)] if model.base else []
    weights += [_model(guessing.source, guessing.commit)] if guessing and guessing.source else []
    weights += [_model(adapter.source, adapter.commit, adapter.license) for adapter in built.adapters]
    # A toolchain may keep a library in a folder of its own.
    folders = {bundle / "lib", *(found.parent for found in bundle.glob("lib/*/*.dist-info"))}
    installed = sorted(map(_library, distributions(path=list(map(str, folders)))), key=lambda item: item["purl"])
    entrypoint = {"type": "application", "name": "trtbake_server", "version": __version__}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "trtbake", "version": __version__}]},
            "component": {"type": "container", "name": repository, "version": digest},
        },
        "components": [*weights, entrypoint, *(libraries or installed)],
    }


def _model(source: str, commit: str | None, licence: str | None = None) -> dict[str, Any]:
    pinned = {"version": commit, "purl": f"pkg:huggingface/{source}@{commit}"} if commit else {}
    return {"type": "machine-learning-model", "name": source, **_licence(licence), **pinned}


def _library(package: Distribution) -> dict[str, Any]:
    name, fields = re.sub(r"[-_.]+", "-", package.name).lower(), package.metadata
    classified = [line.rpartition(" :: ")[2] for line in fields.get_all("Classifier", []) if line.startswith("License")]
    stated = [*fields.get_all("License-Expression", []), *fields.get_all("License", []), *classified]
    licence = next((text for text in stated if 0 < len(text) <= LONGEST_LICENCE_NAME), None)
    purl = f"pkg:pypi/{name}@{quote(package.version)}"
    return {"type": "library", "name": name, "version": package.version, "purl": purl, **_licence(licence)}


def _licence(name: str | None) -> dict[str, Any]:
    return {"licenses": [{"license": {"name": name}}]} if name else {}
