"""Choose and pin the images that a build compiles in and serves on."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property

from trtbake import progress
from trtbake.compiler.platform import Platform
from trtbake.errors import Refused, TrtbakeError, program
from trtbake.image.pack.daemon import exported
from trtbake.oci.base import Base
from trtbake.oci.docker import Docker
from trtbake.oci.image import Image, read_image
from trtbake.oci.location import Location
from trtbake.oci.reference import pinned
from trtbake.plan.resolve import base_images
from trtbake.recipe.pinning import PinResolver
from trtbake.toolchains.design import Target

DECLARED_VARIABLE = "TRTBAKE_BASE_DIGEST"
# Where NVIDIA's images state the versions that a platform lists.
VERSION_VARIABLES = {"triton": "TRITON_SERVER_VERSION", "triton_release": "NVIDIA_TRITON_SERVER_VERSION"}


@dataclass
class Bases:
    """Each is resolved when it is first needed."""

    target: Target
    resolver: PinResolver
    docker: Docker | None
    # Whether a default base may be pulled, to learn whether its substitute must be made.
    fetch: bool

    @cached_property
    def compiling(self) -> Base:
        return _compiling_base(self.target, self.resolver, self.docker, fetch=self.fetch)

    @cached_property
    def serving(self) -> Base:
        patched = self.target.settings.runtime_base_image
        return _resolve(patched, self.resolver, self.docker) if patched else self.compiling

    @cached_property
    def serving_image(self) -> Image:
        """Its manifest and configuration, and where its layers can be read."""
        base = self.serving
        if self.docker and "@" not in base.reference:
            return exported(base.reference, base.identity, self.docker)
        return read_image(Location.parse(base.reference))


def declared_digest(bases: Bases | None) -> str | None:
    """The base that this process says it runs in, which gives it the engine keys of the docker executor."""
    if not (declared := os.environ.get(DECLARED_VARIABLE, "").rpartition("@")[2]):
        return None
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", declared):
        raise Refused(f"{DECLARED_VARIABLE} is not a digest", "Set it to the base image's sha256:..., or unset it.")
    if bases and (base := bases.compiling).identity != declared:
        raise Refused(
            f"{DECLARED_VARIABLE} says that this is {declared}, but {base.name} is pinned to {base.identity}",
            f"Run in {base.reference}, or pin the newer base with `{program()} lock --update`.",
        )
    return declared


def presumed_platform(name: str, image: Image, here: Platform) -> Platform:
    """Without Docker a base can't be probed. Its variables tell some, and the rest is taken to be as here."""
    variables = image.environment
    python = tuple(int(number) for number in re.findall(r"\d+", variables.get("PYTHON_VERSION", ""))[:2])
    if python and python != here.python:
        raise Refused(
            f"{name} has Python {variables['PYTHON_VERSION']} and this machine {here.python_text}, so what is "
            "verified here is not what would be served",
            f"Run the build in that image, name a base with Python {here.python_text}, or use the docker executor.",
        )
    progress.warn(
        f"without Docker, {name} can't be probed, and is taken to have this machine's Python and TensorRT; "
        f"if this process runs in the base, set {DECLARED_VARIABLE}"
    )
    stated = {key: variables[variable] for key, variable in VERSION_VARIABLES.items() if variable in variables}
    return replace(here, name=name, versions={**here.versions, **stated})


def _resolve(image: str, resolver: PinResolver, docker: Docker | None) -> Base:
    try:
        digest = resolver.image_digest(image)
    except Refused:
        raise
    except TrtbakeError as error:
        if not docker or not (local := docker.image_id(image)):
            raise
        progress.warn(f"{error.reason}, so the local copy of {image} is used, and is not locked")
        return Base(image, image, local)
    return Base(image, pinned(image, digest), digest)


def _compiling_base(target: Target, resolver: PinResolver, docker: Docker | None, *, fetch: bool) -> Base:
    image, substitute = base_images(target.recipe)[0], target.toolchain.substitute_base
    if target.settings.base_image or not substitute or resolver.locked or not docker:
        return _resolve(image, resolver, docker)
    made = docker.image_id(substitute.name)
    if made and not docker.image_id(pinned(image, resolver.pins.images.get(image))):
        progress.say(f"Using the base {substitute.name}. Remove that image to try {image} again.")
        return Base(substitute.name, substitute.name, made)
    if not fetch:
        return _resolve(image, resolver, docker)
    try:
        base = _resolve(image, resolver, docker)
        base.pull_if_missing(docker)
    except TrtbakeError as error:
        docker.require_shared_folders()
        progress.say(f"{image} can't be pulled: {error.reason}. A small base is made here instead.")
        return Base(substitute.name, substitute.name, substitute.make(docker))
    return base
