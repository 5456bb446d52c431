"""Name an entry's image without building it, and find the images that a NAME or an IMAGE means."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trtbake import __version__
from trtbake.bake.bases import Bases
from trtbake.bake.bundle import bundle_key
from trtbake.bake.compilation import compiled_by, local_executor
from trtbake.bake.options import ExecutorName
from trtbake.errors import program
from trtbake.files import fingerprint
from trtbake.image import description, dockerfile
from trtbake.image.lookup import find_image, optional_docker
from trtbake.image.moves import rolled_back_to
from trtbake.image.record import ImageRecord
from trtbake.oci.docker import Docker
from trtbake.oci.location import NotFound
from trtbake.plan.layers import limit_of
from trtbake.plan.plan import Plan
from trtbake.plan.resolve import accepted_plans
from trtbake.progress import warn
from trtbake.recipe.pinning import PinResolver
from trtbake.recipe.project import resolvers


@dataclass(frozen=True)
class NamedImage:
    """An image whose inputs are all pinned. It need not exist."""

    plan: Plan
    bases: Bases

    @cached_property
    def bundle_key(self) -> str:
        return bundle_key(self.plan, self.bases.serving.identity)

    @cached_property
    def tag(self) -> str:
        """Around the bundle an image has a configuration, a label with our version, and cuts where layers end."""
        around = [dockerfile.runtime_instructions(), __version__, limit_of(self.plan.target.recipe).size]
        added = filter(None, [description.added_labels(self.plan.target.recipe)])
        return description.immutable_tag(self.plan, fingerprint([self.bundle_key, *around, *added]))

    @property
    def reference(self) -> str:
        return f"{self.plan.target.recipe.repository}:{self.tag}"


def name_image(
    plan: Plan, resolver: PinResolver, executor: ExecutorName, docker: Docker | None, *, fetch_base: bool = False
) -> NamedImage:
    bases = Bases(plan.target, resolver, docker, fetch=fetch_base)
    if executor == ExecutorName.LOCAL:
        return NamedImage(compiled_by(plan, local_executor(plan.target, bases)), bases)
    return NamedImage(replace(plan, base_identity=bases.compiling.identity), bases)


def is_name(file: Path, text: str) -> bool:
    return not re.search("[:/@]", text) and file.exists()


def find_record(file: Path, name_or_image: str, gpu: str | None) -> list[ImageRecord]:
    """One record for an IMAGE, and one for each GPU of a NAME. Nothing is built or written."""
    if not is_name(file, name_or_image):
        return [find_image(name_or_image)]
    (resolver,) = resolvers(file, [name_or_image], gpu, thorough=True)
    docker, records = optional_docker(), []
    for plan in accepted_plans(resolver, gpu):
        reference = name_image(plan, resolver, ExecutorName.DOCKER, docker).reference
        try:
            records.append(find_image(reference, only_local=not resolver.recipe.registry))
        except NotFound:
            push = " --push" if resolver.recipe.registry else ""
            raise NotFound(
                f"{name_or_image} has not been built as it now stands: there is no {reference}",
                f"Run `{program()} build {name_or_image}{push}`, or name an image instead.",
            ) from None
        if (stored := records[-1].stored) and (earlier := rolled_back_to(stored.store, stored.digest)):
            warn(f"{name_or_image} stands for {reference}, which was rolled back to {earlier}")
    return records
