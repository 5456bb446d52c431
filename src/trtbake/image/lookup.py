"""Find an image's record, in a registry, an OCI folder or Docker's store."""

from trtbake.errors import Refused, TrtbakeError
from trtbake.image.record import ImageRecord, local_record, stored_record
from trtbake.oci.docker import Docker, NoDocker
from trtbake.oci.folder import Folder
from trtbake.oci.location import Location, NotFound
from trtbake.progress import warn


def optional_docker() -> Docker | None:
    try:
        return Docker.connect(local=False)
    except NoDocker:
        return None


def find_image(image: str, *, only_local: bool = False) -> ImageRecord:
    """The registry comes first, since it knows the digest."""
    location = Location.parse(image)
    if isinstance(location.store, Folder):
        return stored_record(location)
    # A name with no slash would be one of Docker Hub's official images, which are not ours.
    if only_local or "/" not in image:
        if found := _local(image):
            return found
        fix = "Build it, or give its full name, with the registry. For an entry, name its catalogue with -f."
        raise NotFound(f"there is no local image {image}", fix)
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
