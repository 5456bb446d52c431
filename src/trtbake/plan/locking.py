"""Bring models.lock up to date."""

from collections.abc import Callable, Collection
from pathlib import Path

from trtbake.errors import TrtbakeError
from trtbake.model.snapshot import BadModel
from trtbake.plan.opening import model_of
from trtbake.plan.resolve import base_images, presumed_recipe
from trtbake.recipe import lock
from trtbake.recipe.gpus import GPUS
from trtbake.recipe.lock import Pins
from trtbake.recipe.pinning import PinResolver, blame
from trtbake.toolchains.choice import toolchain_for, with_backend
from trtbake.toolchains.design import Target


def lock_entry(resolver: PinResolver, *, update: bool) -> list[TrtbakeError]:
    """Pin all that can be resolved, and return what can't. A part that fails keeps its old pin."""
    failures: list[TrtbakeError] = []
    recipe, old = resolver.recipe, resolver.pins
    resolver.update = update

    def attempt(key: str, resolve: Callable[[], object]) -> None:
        try:
            resolve()
        except BadModel as error:
            failures.append(blame(recipe, key, error))
        except TrtbakeError as error:
            failures.append(error)

    def model_and_calibration() -> None:
        # Whether a recipe calibrates depends on a GPU's overrides, and not on the GPU. The data is the same for all.
        settled = with_backend(recipe, model := model_of(resolver))
        toolchain, any_gpu = toolchain_for(settled), next(iter(GPUS.values()))
        targets = (Target(settled.for_gpu(name), any_gpu, model, toolchain) for name in settled.settings.gpu)
        if asked := next(filter(None, map(toolchain.calibration, targets)), None):
            attempt("calibration", lambda: resolver.calibration(asked))
        else:
            resolver.keep(calibration=None)

    def images() -> None:
        names = base_images(presumed_recipe(resolver))
        resolver.keep(images={name: digest for name, digest in old.images.items() if name in names})
        for name in names:
            resolver.image_digest(name)

    attempt("source", model_and_calibration)
    attempt("base_image", images)
    return failures


def drop_others(path: Path, names: Collection[str]) -> None:
    with (writer := lock.Writer(path)).batched():
        for name in lock.read(path).keys() - set(names):
            writer.store(name, **dict(Pins()))
