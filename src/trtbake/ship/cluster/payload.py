"""What a Job is given in its ConfigMap: this copy of trtbake, and a catalogue of one entry."""

import base64
import os
from pathlib import Path, PurePosixPath

from trtbake import assets
from trtbake.deploy.documents import YamlObject, yaml_text
from trtbake.errors import Refused, TrtbakeError
from trtbake.image import render
from trtbake.recipe import lock
from trtbake.recipe.pinning import PinResolver
from trtbake.ship.carrying import own_code
from trtbake.ship.cluster.choices import Volume

VOLUME_ROOT = PurePosixPath("/volume")
# The API server's limit for a ConfigMap.
MOST_BYTES = 1 << 20


def mount_path(volume: Volume) -> PurePosixPath:
    """It ends in the folder's own name, which an image records if the folder is the model."""
    return VOLUME_ROOT / Path(os.path.normpath(volume.folder)).name


def _on_volume(name: str, path: Path, volume: Volume | None) -> str:
    # A link under the folder stays a path under it. Failing that, both may be reached through links.
    for settle in (os.path.normpath, os.path.realpath):
        if volume and (inside := Path(settle(path))).is_relative_to(root := settle(volume.folder)):
            return str(mount_path(volume) / inside.relative_to(root))
    raise Refused(
        f"{name} needs {path}, which a Job can't read on this machine",
        f"Copy it to a PersistentVolumeClaim, and add --volume CLAIM:{path.parent}.",
    )


def _catalogue(resolver: PinResolver, volume: Volume | None) -> dict[str, str]:
    """The lock has every file's hash, so a Job whose volume holds other files than this machine stops."""
    recipe, pins = resolver.recipe, resolver.pins
    content = render.recipe_content(resolver)
    entry = content["models"][recipe.name]
    models = pins.models
    for key, named in recipe.inputs.items():
        if named.folder and key in models:
            named.restate(entry, source := _on_volume(recipe.name, named.folder, volume))
            models[key] = models[key].model_copy(update={"source": source})
    pins = pins.model_copy(update=lock.model_parts(models))
    if (asked := recipe.settings.calibration) and (path := recipe.local_path(asked.source)):
        source = _on_volume(recipe.name, path, volume)
        entry["calibration"] |= {"source": source, "subset": asked.subset}
        moved = pins.calibration and pins.calibration.model_copy(update={"source": source})
        pins = pins.model_copy(update={"calibration": moved})
    return {
        "models.yaml": yaml_text([content | {"registry": recipe.registry}]),
        "models.lock": lock.text_of({recipe.name: pins}),
    }


def config_fields(resolver: PinResolver, volume: Volume | None) -> YamlObject:
    texts = {"start.py": Path(__file__).with_name("start.py").read_text(), **_catalogue(resolver, volume)}
    if (size := len(own_code()) + sum(len(text.encode()) for text in texts.values())) > MOST_BYTES:
        raise TrtbakeError(
            f"trtbake and the entry {resolver.recipe.name} take {size} bytes, and a ConfigMap holds {MOST_BYTES}",
            f"Remove what is not trtbake's own from {assets.PACKAGE}.",
        )
    return {"data": texts, "binaryData": {"trtbake.tar.xz": base64.b64encode(own_code()).decode()}}
