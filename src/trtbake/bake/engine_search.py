"""Find an image that holds a plan's engine: among those that the user names, or among the entry's pushed ones."""

from collections.abc import Sequence

from trtbake.errors import Refused, TrtbakeError
from trtbake.image.history import listed_tags, read_history
from trtbake.image.record import ImageRecord, stored_record
from trtbake.oci.location import Location
from trtbake.oci.repository import Repository
from trtbake.plan.plan import Plan
from trtbake.progress import say
from trtbake_server.manifest import Manifest

# The manual's and the bundled catalogue's example. It is somebody else's, and an engine's entry holds code.
EXAMPLE_REGISTRY = "ghcr.io/org"


def image_with_engine(images: Sequence[str], plan: Plan) -> ImageRecord:
    records = [stored_record(Location.parse(image)) for image in images]
    if found := next((record for record in records if record.manifest.engine_key == plan.engine_key), None):
        return found
    theirs = "; ".join(f"{record.reference} has {_summary(record.manifest)}" for record in records)
    raise Refused(
        f"{plan.target.recipe.name} needs the engine {plan.engine_key[:12]} for {plan.target.gpu.name}, but {theirs}",
        "The base, the model's files, the GPU and the settings that reach the compiler must all be the same. "
        "Use the models.lock of that image, or leave out --engine-from to compile.",
    )


def _summary(made: Manifest) -> str:
    gpu, precision = made.gpu.name if made.gpu else "cpu", made.quantization or made.dtype
    limits = f"max_batch_size {made.max_batch_size}, max_seq_len {made.max_seq_len}"
    return f"{made.engine_key[:12]} ({made.model.source}, {made.release}, {gpu}, {precision}, {limits})"


def pushed_with_engine(plan: Plan) -> ImageRecord | None:
    """The newest such image, and rather one that neither failed its verification nor was rolled back."""
    target = plan.target
    if target.recipe.registry in (None, EXAMPLE_REGISTRY):
        return None
    repository, start = Repository(target.recipe.repository), f"{target.release}-{target.gpu.name}-"
    try:
        tags = listed_tags(repository)
    except TrtbakeError as error:
        say(f"No pushed engine is looked for, as {error.reason}")
        return None
    history = read_history(repository, [tag for tag in tags if tag.startswith(start)])
    images = [image for image in history.images if image.record.manifest.engine_key == plan.engine_key]
    return min(images, key=lambda image: not image.is_sound).record if images else None
