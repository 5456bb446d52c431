"""The files of images/NAME/, and complete build contexts. The Hub is not asked for any of their text."""

import io
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from trtbake import assets
from trtbake.errors import Refused
from trtbake.files import fresh_folder, link_or_copy, write_atomically
from trtbake.image import description, dockerfile
from trtbake.model.snapshot import Snapshot
from trtbake.oci.reference import pinned
from trtbake.plan.parts import adapter_part
from trtbake.plan.resolve import base_images, presumed_recipe
from trtbake.recipe import calibration, lock
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.inputs import BASE_MODEL, SOURCE, SPECULATION, ModelInput, adapter_key
from trtbake.recipe.lock import Pins
from trtbake.recipe.pinning import PinResolver, still_pins
from trtbake.recipe.schema import FORMAT_VERSION
from trtbake.toolchains.choice import stated_release, toolchain_for
from trtbake_server.manifest import adapter_id

NOTICE = "written by `./build.py render` from models.yaml. Do not edit."
FILE_NAMES = ("Dockerfile", "recipe.yaml", "recipe.lock")
CONTEXT_MARK = ".trtbake-context"


def _local_models(recipe: Recipe) -> dict[str, ModelInput]:
    """The folders of this machine that the recipe names, by their place in a context's images/NAME/.

    Each keeps its own name, which an image records. An adapter's served name may not be fit for a path.
    """
    places = {key: key for key in (BASE_MODEL, SPECULATION)} | {SOURCE: "model"}
    places |= {adapter_key(name): adapter_part(adapter_id(name)) for name in recipe.settings.adapters}
    local = (named for named in recipe.inputs.values() if named.folder)
    return {f"{places[named.key]}/{Path(named.source).name or 'files'}": named for named in local}


def _local_calibration(recipe: Recipe) -> Path | None:
    return recipe.local_path(asked.source) if (asked := recipe.settings.calibration) else None


def recipe_content(resolver: PinResolver) -> dict[str, Any]:
    """A catalogue of this one entry."""
    recipe = presumed_recipe(resolver)
    settings = recipe.settings.model_dump(mode="json", exclude_defaults=True)
    # Stated even at its default, so that the file keeps its meaning if a later trtbake has another.
    settings["triton"] = stated_release(recipe)
    if recipe.overrides:
        settings["overrides"] = recipe.stated_overrides()
    for place, named in _local_models(recipe).items():
        named.restate(settings, f"./{place}")
    if _local_calibration(recipe):
        settings["calibration"] |= {"source": "./calibration", "subset": None}
    content: dict[str, Any] = {"version": FORMAT_VERSION, "models": {recipe.name: settings}}
    if described := [gpu for name, gpu in recipe.described_gpus.items() if name in recipe.settings.gpu]:
        content["gpus"] = {
            gpu.name: {
                "capability": f"{gpu.sm / 10:.1f}",
                "sm_count": gpu.sm_count,
                "memory_mib": gpu.memory_mib,
            }
            for gpu in described
        }
    return content


def _recipe_text(resolver: PinResolver) -> str:
    writer, text = YAML(), io.StringIO()
    writer.indent(sequence=4, offset=2)
    writer.width = 1_000_000
    writer.dump(recipe_content(resolver), text)
    return f"# {resolver.recipe.name}: {NOTICE}\n{text.getvalue()}"


def _pins_of_hub_models(recipe: Recipe, pins: Pins) -> dict[str, Snapshot]:
    """A base that only its adapter names is taken as it was pinned. The build pins anew one that is stale."""
    inputs = recipe.inputs

    def is_current(key: str, pin: Snapshot) -> bool:
        if named := inputs.get(key):
            return still_pins(pin, named.source, named.revision)
        return key == BASE_MODEL and bool(pin.commit and pins.model and pins.model.source == recipe.source)

    return {key: pin for key, pin in pins.models.items() if is_current(key, pin)}


def image_files(resolver: PinResolver, *, bases: list[str] | None = None, with_device: bool = False) -> dict[str, str]:
    recipe, pins = presumed_recipe(resolver), resolver.pins
    bases = bases or [pinned(image, resolver.known_digest(image)) for image in base_images(recipe)]
    models = _pins_of_hub_models(recipe, pins)
    data = pins.calibration if pins.calibration and pins.calibration.commit else None
    toolchain = toolchain_for(recipe)
    labels = description.recipe_labels(recipe, toolchain, models, bases[-1])
    local_files = bool(_local_models(recipe) or _local_calibration(recipe))
    texts = (
        dockerfile.whole(recipe, toolchain, labels, bases, local_files=local_files, with_device=with_device),
        _recipe_text(resolver),
        lock.text_of({recipe.name: Pins(**lock.model_parts(models), calibration=data)}),
    )
    return dict(zip(FILE_NAMES, texts, strict=True))


def outdated(directory: Path, files: dict[str, str]) -> list[Path]:
    paths = {directory / name: text for name, text in files.items()}
    return [path for path, text in paths.items() if not path.is_file() or path.read_text() != text]


def _is_rendered(directory: Path) -> bool:
    file = directory / "Dockerfile"
    return file.is_file() and NOTICE in file.read_text(errors="replace")


def write(directory: Path, files: dict[str, str]) -> None:
    if (directory / "Dockerfile").exists() and not _is_rendered(directory):
        raise Refused(f"{directory}/Dockerfile was not written by trtbake", "Move it away, or rename the entry.")
    for path in outdated(directory, files):
        write_atomically(path, files[path.name])


def orphans(images: Path, names: list[str]) -> Iterator[Path]:
    """Rendered folders whose entry is gone."""
    return (path for path in sorted(images.glob("*/")) if path.name not in names and _is_rendered(path))


def remove(directory: Path) -> None:
    for name in FILE_NAMES:
        (directory / name).unlink(missing_ok=True)
    if not any(directory.iterdir()):
        directory.rmdir()


def start_context(context: Path) -> None:
    """Put trtbake's own code where the Dockerfiles look for it."""
    if context.exists() and not (context / CONTEXT_MARK).exists() and (context.is_file() or any(context.iterdir())):
        raise Refused(f"{context} is not empty", "Name a new folder for the context.")
    write_atomically(context / CONTEXT_MARK, "`trtbake render --context` replaces what is in this folder.\n")
    for place, package in (("src", assets.PACKAGE), ("entrypoint", assets.SERVER_PACKAGE)):
        root = fresh_folder(context / place) / package.name
        # One by one, since copytree would hide a full disk in a list of failures.
        for file in assets.source_files(package):
            (target := root / file.relative_to(package)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, target)
    shutil.copyfile(assets.dockerfile_template(), context / "src/trtbake/image/Dockerfile.j2")


def add_to_context(context: Path, resolver: PinResolver, files: dict[str, str]) -> Path:
    """Write one model's folder, with the local files that it needs. Returns its Dockerfile."""
    recipe = resolver.recipe
    directory = fresh_folder(context / "images" / recipe.name)
    write(directory, files)
    for place, named in _local_models(recipe).items():
        for name, path in named.local_files().items():
            link_or_copy(path, directory / place / name)
    if (asked := recipe.settings.calibration) and (data := _local_calibration(recipe)):
        file = calibration.local_file(data, asked)
        link_or_copy(file, directory / "calibration" / file.name)
    return directory / "Dockerfile"
