"""Put a build's bundle on its base: as layers that can be sent anywhere, or as an image in Docker's store."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from trtbake.bake.build import Build
from trtbake.bake.names import NamedImage
from trtbake.bake.options import ExecutorName
from trtbake.bake.pushed_layers import PushedLayers
from trtbake.cache import exclusively
from trtbake.errors import ProblemsFound, TrtbakeError
from trtbake.files import size_text
from trtbake.image import description
from trtbake.image.assemble import assemble
from trtbake.image.pack.daemon import exported, load_packed
from trtbake.image.pack.packer import Packer
from trtbake.oci.docker import Docker
from trtbake.oci.options import USUAL_PARALLEL, Assembler, Compression
from trtbake.oci.tags import say_moved
from trtbake.plan.layers import estimate, too_deep
from trtbake.progress import say, warn
from trtbake_server import manifest

NO_LIMIT = sys.maxsize


def _labels(image: NamedImage, bundle: Path) -> Mapping[str, str]:
    return description.labels(image.plan, image.bases.serving.reference, image.tag, manifest.load(bundle))


def require_few_enough_layers(image: NamedImage) -> None:
    if problem := too_deep(image.plan, len(image.bases.serving_image.layers)):
        raise ProblemsFound([image.plan.target.recipe.own(problem)])


def packer_for(
    build: Build,
    compression: Compression = Compression.NONE,
    parallel: int = USUAL_PARALLEL,
    pushed: PushedLayers | None = None,
) -> Packer:
    """The image as a registry gets it, with no layer over the limit."""
    require_few_enough_layers(build.image)
    bundle, kept = (pushed.bundle(), pushed.kept) if pushed else (build.bundle(), None)
    base, labels, limit = build.bases.serving_image, _labels(build.image, bundle), estimate(build.plan).limit.size
    return Packer(bundle, base, labels, limit=limit, compression=compression, parallel=parallel, kept=kept)


def local_image(
    build: Build,
    docker: Docker,
    *,
    tags: Sequence[str] = (),
    moving_tags: bool = True,
    assembler: Assembler | None = None,
) -> str:
    """The immutable reference of the image, which is made unless Docker has it."""
    image = build.image
    # Docker's containerd store fails one of two builds that give out the same name at the same time.
    with exclusively("images", image.tag):
        if docker.image_id(image.reference):
            say(f"{image.reference} is up to date")
        else:
            _make(build, docker, assembler)
        for tag in (*(description.moving_tags(image.plan) if moving_tags else ()), *tags):
            _move_tag(docker, image, f"{image.plan.target.recipe.repository}:{tag}")
    return image.reference


def _move_tag(docker: Docker, image: NamedImage, name: str) -> None:
    if (old := docker.image_id(name)) == docker.image_id(image.reference):
        return
    if old:
        (details,) = json.loads(docker.query("image", "inspect", old))
        old = (details["Config"].get("Labels") or {}).get(description.VERSION_LABEL, old)
    docker.client.image.tag(image.reference, name)
    say_moved(name, old, image.tag)


def _make(build: Build, docker: Docker, asked: Assembler | None) -> None:
    image, recipe, expected = build.image, build.plan.target.recipe, estimate(build.plan)
    by_buildkit = build.executor_name == ExecutorName.BUILDKIT
    has_own_limit = recipe.settings.max_layer_size is not None
    # A builder puts all of a checkpoint's shards into one layer.
    is_over = expected.join_bytes or (build.plan.accepted.shards and sum(expected.engine_layers) > expected.limit.size)
    # A local image is split only where that is asked for, since joining costs room at every start.
    if asked == Assembler.DIRECT or (is_over and has_own_limit and not asked and not by_buildkit):
        load_packed(packer_for(build), image.bases.serving, image.reference, docker)
        return
    if is_over and (has_own_limit or recipe.registry):
        warn(
            f"this image's engine is not split, and is over {size_text(expected.limit.size)} "
            f"({expected.limit.origin}), so `docker push` would fail on it; `build --push` splits it"
        )
    if by_buildkit:
        build.run_buildkit()
    elif asked or docker.has_buildx or docker.podman:
        bundle = build.bundle()
        assemble(bundle, image.bases.serving, _labels(image, bundle), image.reference, docker)
    else:
        # All that is left is Docker's classic builder, which is deprecated and copies the bundle many times over.
        _load_whole(build, docker)


def _load_whole(build: Build, docker: Docker) -> None:
    bundle, base = build.bundle(), build.bases.serving
    try:
        base_image = build.bases.serving_image
    except TrtbakeError as error:
        # A builder needs no registry for a base that was pulled before, so this must not either.
        if not (image_id := docker.image_id(base.reference)):
            raise
        warn(f"{error.reason}, so Docker's copy of {base.name} is used")
        base_image = exported(base.reference, image_id, docker)
    packer = Packer(bundle, base_image, _labels(build.image, bundle), limit=NO_LIMIT)
    load_packed(packer, base, build.image.reference, docker)
