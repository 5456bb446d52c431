"""From the arguments of `diff` to the pairs that it compares."""

from pathlib import Path

from trtbake.bake.engine_search import pushed_with_engine
from trtbake.bake.names import NamedImage, is_name, name_image
from trtbake.bake.options import ExecutorName
from trtbake.errors import Refused, program
from trtbake.image.description import LABEL
from trtbake.image.lookup import find_image, optional_docker
from trtbake.image.record import ImageRecord
from trtbake.oci.location import NotFound
from trtbake.plan.resolve import accepted_plans
from trtbake.recipe.project import resolvers
from trtbake.ship.diff import Comparison, Side, side_of_entry, side_of_image

Found = NamedImage | ImageRecord


def comparisons(file: Path, first: str, second: str | None, gpu: str | None) -> list[Comparison]:
    """With one NAME, each of its GPUs is compared with the image that has the GPU's tag. Nothing is written."""
    if second is None:
        if not is_name(file, first):
            raise Refused(
                f"there is nothing to compare {first} with", "Give a second image, or an entry of models.yaml."
            )
        return [_compare(_current(image), image) for image in _entry(file, first, gpu)]
    olds, news = ([*_entry(file, one, gpu)] if is_name(file, one) else [find_image(one)] for one in (first, second))
    pairs = [(old, new) for old in olds for new in news]
    if not (pairs := pairs if len(pairs) == 1 else [pair for pair in pairs if len(set(map(_gpu_of, pair))) == 1]):
        raise Refused(f"{first} and {second} have no GPU in common", "Choose the entry's with --gpu.")
    return [_compare(old, new) for old, new in pairs]


def _entry(file: Path, name: str, gpu: str | None) -> list[NamedImage]:
    (resolver,) = resolvers(file, [name], gpu, thorough=True)
    docker = optional_docker()
    return [name_image(plan, resolver, ExecutorName.DOCKER, docker) for plan in accepted_plans(resolver, gpu)]


def _current(image: NamedImage) -> ImageRecord:
    recipe, gpu = image.plan.target.recipe, image.plan.target.gpu.name
    try:
        return find_image(f"{recipe.repository}:{gpu}", only_local=not recipe.registry)
    except NotFound as error:
        fix = f"Name the image to start from, as in `{program()} diff IMAGE {recipe.name}`."
        raise NotFound(error.reason, fix) from None


def _gpu_of(found: Found) -> str | None:
    return found.plan.target.gpu.name if isinstance(found, NamedImage) else found.labels.get(f"{LABEL}.gpu")


def _side(found: Found) -> Side:
    return side_of_entry(found) if isinstance(found, NamedImage) else side_of_image(found)


def _compare(old: Found, new: Found) -> Comparison:
    before, after = _side(old), _side(new)
    is_new_engine = before.engine_key != after.engine_key
    holder = pushed_with_engine(new.plan) if is_new_engine and isinstance(new, NamedImage) else None
    return Comparison(before, after, holder.reference if holder else None)
