"""What an image adds to its base, stated once for the Dockerfile and for every assembler."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from trtbake import __version__
from trtbake.image.source import SOURCE_LABEL, source_url
from trtbake.model.snapshot import Snapshot
from trtbake.oci.formats import VERSION_ANNOTATION
from trtbake.plan.plan import Plan
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.inputs import BASE_MODEL, SOURCE
from trtbake.toolchains.design import Target
from trtbake.toolchains.interface import Toolchain
from trtbake_server.manifest import ROOT, Manifest
from trtbake_server.settings import Settings

# Part of every immutable tag. Raise it when trtbake would make another image of the same inputs, as after a change
# to manifest.json, the labels, the filling of templates or the cutting of layers.
IMAGE_FORMAT = 4
USER = "1000:1000"
PORTS = Settings().ports
ENTRYPOINT = ("python3", f"{ROOT}/entrypoint/trtbake_server")
ENVIRONMENT = {"HF_HUB_OFFLINE": "1"}
# Triton's Python backend writes to /tmp whatever TMPDIR says. As a volume it stays writable under --read-only.
VOLUME = "/tmp"
LABEL = "dev.trtbake"
# manifest.json itself, so that it can be read without pulling a layer.
MANIFEST_LABEL = f"{LABEL}.manifest"
JOIN_LABEL = f"{LABEL}.join-bytes"
# The entry's `env` as JSON, which tells it from the base's variables. Every assembler sets what this label says.
ENV_LABEL = f"{LABEL}.env"
VERSION_LABEL = VERSION_ANNOTATION
BASE_DIGEST_LABEL = "org.opencontainers.image.base.digest"
LATEST = "latest"
TAG_HASH_DIGITS = 12


@dataclass(frozen=True)
class Health:
    """Times are in seconds. The first success ends the start period, so a long one delays nothing."""

    command: tuple[str, ...] = ("python3", f"{ROOT}/entrypoint/trtbake_server/health.py")
    interval: int = 10
    timeout: int = 10
    start_period: int = 3600
    retries: int = 3


HEALTH = Health()


def added_labels(recipe: Recipe) -> dict[str, str]:
    """What the entry's `labels` and `env` add."""
    settings = recipe.settings
    variables = json.dumps(settings.env, ensure_ascii=False, separators=(",", ":"))
    return {**settings.labels, **({ENV_LABEL: variables} if settings.env else {})}


def added_variables(labels: Mapping[str, str]) -> dict[str, str]:
    return dict(json.loads(labels.get(ENV_LABEL, "{}")))


def environment(labels: Mapping[str, str]) -> dict[str, str]:
    """All that an image with these labels sets over its base's variables."""
    return ENVIRONMENT | added_variables(labels)


def snapshots_of(target: Target) -> dict[str, Snapshot]:
    return {key: files.snapshot for key, files in target.compiled_files.items()}


def licence_of(recipe: Recipe, snapshots: Mapping[str, Snapshot]) -> str | None:
    """Weights that an adapter was merged into stay under their own licence too."""
    stated = (snapshots[key].license for key in (SOURCE, BASE_MODEL) if key in snapshots)
    return recipe.settings.license or " AND ".join(dict.fromkeys(filter(None, stated))) or None


def recipe_labels(recipe: Recipe, toolchain: Toolchain, snapshots: Mapping[str, Snapshot], base: str) -> dict[str, str]:
    """The labels that the recipe and the lock decide, which is all that a Dockerfile can know."""
    settings, snapshot = recipe.settings, snapshots.get(SOURCE)
    name, _, digest = base.partition("@")
    labels = {
        "org.opencontainers.image.title": recipe.name,
        "org.opencontainers.image.licenses": licence_of(recipe, snapshots),
        "org.opencontainers.image.base.name": name,
        BASE_DIGEST_LABEL: digest,
        f"{LABEL}.toolchain": toolchain.name,
        f"{LABEL}.engine": toolchain.engine,
        f"{LABEL}.release": toolchain.release(settings),
        f"{LABEL}.model": recipe.public_source,
        f"{LABEL}.commit": snapshot and snapshot.commit,
    }
    return {key: value for key, value in labels.items() if value}


def labels(plan: Plan, base: str, tag: str, built: Manifest) -> dict[str, str]:
    target = plan.target
    own = {
        "version": __version__,
        "gpu": target.gpu.name,
        "ranks": built.ranks,
        "engine-key": built.engine_key,
        "max-batch-size": built.max_batch_size,
        "max-seq-len": built.max_seq_len,
        "max-prompt-tokens": built.max_prompt_tokens,
        "memory-bytes": built.memory_needed,
    }
    return {
        **added_labels(target.recipe),
        **recipe_labels(target.recipe, target.toolchain, snapshots_of(target), base),
        "org.opencontainers.image.description": f"{built.model.source} on Triton {built.release} for {target.gpu.name}",
        # In neither the tag nor a Dockerfile, which must be the same in a fork and in a copy without .git.
        **({SOURCE_LABEL: url} if (url := source_url(target.recipe)) else {}),
        VERSION_LABEL: tag,
        **{f"{LABEL}.{name}": str(value) for name, value in own.items()},
        JOIN_LABEL: "0",
        MANIFEST_LABEL: json.dumps(asdict(built), sort_keys=True, separators=(",", ":")),
    }


def immutable_tag(plan: Plan, key: str) -> str:
    target = plan.target
    release = target.release
    return f"{release}-{target.gpu.name}-{key[:TAG_HASH_DIGITS]}"


def moving_tags(plan: Plan) -> list[str]:
    gpu = plan.target.gpu.name
    return [gpu, LATEST] if gpu == plan.target.settings.gpu[0] else [gpu]
