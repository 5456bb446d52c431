"""Find the image that a NAME or an IMAGE on the command line means."""

import re
from pathlib import Path

from trtbake.errors import Refused, TrtbakeError
from trtbake.executors.names import ExecutorName
from trtbake.image.docker import Docker, NoEngine
from trtbake.progress import warn
from trtbake.records.record import ImageRecord, local_record, stored_record
from trtbake.registry.folder import Folder
from trtbake.registry.location import Location, NotFound

__all__ = ["ImageRecord", "find_if_built", "find_image", "find_record", "is_name", "optional_docker"]


def is_name(file: Path, text: str) -> bool:
    return not re.search("[:/@]", text) and file.exists()


def optional_docker() -> Docker | None:
    try:
        return Docker.connect(local=False)
    except NoEngine:
        return None


def find_record(file: Path, name_or_image: str, gpu: str | None) -> list[ImageRecord]:
    """One record for an IMAGE, and one for each GPU of a NAME."""
    if not is_name(file, name_or_image):
        return [find_image(name_or_image)]
    from trtbake.cli.project import pinners
    from trtbake.image.build import Build
    from trtbake.plan.resolve import accepted_plans

    (pinner,) = pinners(file, [name_or_image], gpu, write=True)
    docker, records = optional_docker(), []
    for plan in accepted_plans(pinner, gpu):
        reference = Build(plan, pinner, ExecutorName.DOCKER, docker, packed=True, only_naming=True).reference
        try:
            records.append(find_image(reference, only_local=not pinner.recipe.registry))
        except NotFound:
            push = " --push" if pinner.recipe.registry else ""
            raise NotFound(
                f"{name_or_image} has not been built as it now stands: there is no {reference}",
                f"Run `trtbake build {name_or_image}{push}`, or name an image instead.",
            ) from None
    return records


def find_image(image: str, *, only_local: bool = False) -> ImageRecord:
    """The registry comes first, since it knows the digest."""
    location = Location.parse(image)
    if isinstance(location.store, Folder):
        return stored_record(location)
    # A name with no slash would be one of Docker Hub's official images, which are not ours.
    if only_local or "/" not in image:
        if found := _local(image):
            return found
        raise NotFound(f"there is no local image {image}", "Build it, or give its full name, with the registry.")
    try:
        return stored_record(location)
    except TrtbakeError as error:
        if (isinstance(error, Refused) and not isinstance(error, NotFound)) or not (found := _local(image)):
            raise
        if not isinstance(error, NotFound):
            warn(f"{error.reason}, so the local copy of {image} is used")
        return found


def find_if_built(reference: str, docker: Docker, *, has_registry: bool) -> ImageRecord | None:
    """For a command that can build what is missing, and so needs no registry that is out of reach or refuses."""
    try:
        return find_image(reference, only_local=bool(docker.image_id(reference)) or not has_registry)
    except NotFound:
        return None
    except TrtbakeError as error:
        warn(f"{error.reason}, so {reference} is taken not to have been pushed")
        return None


def _local(image: str) -> ImageRecord | None:
    docker = optional_docker()
    return local_record(image, docker) if docker else None
