"""Lay the sections of models.yaml over each other, and tell again what one of them added."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from trtbake.recipe.document import KeyPath, ParsedYaml
from trtbake.recipe.schema import Settings

MERGED_BY_NAME = ("env", "labels")


@dataclass(frozen=True)
class Layer:
    """`defaults`, an entry, or one GPU's overrides in either."""

    keys: KeyPath
    # As it is in the file. A key that is written but empty cancels what lies below.
    written: dict[str, Any]
    stated: Settings


def merged(layers: Iterable[Layer], document: ParsedYaml) -> tuple[Settings, dict[str, str]]:
    """The settings, where the last layer wins, and the `FILE:LINE` of each."""
    values: dict[str, Any] = {}
    locations = {}
    for layer in layers:
        for key in (layer.stated.model_fields_set | set(layer.written)) - {"overrides"}:
            locations[key] = document.location((*layer.keys, key))
            if key not in layer.stated.model_fields_set:
                values.pop(key, None)
            elif key in MERGED_BY_NAME:
                kept = {name: text for name, text in values.get(key, {}).items() if name not in layer.written[key]}
                values[key] = dict(sorted((kept | getattr(layer.stated, key)).items()))
            else:
                values[key] = getattr(layer.stated, key)
    return Settings().model_copy(update=values), locations


def difference(below: Settings, wanted: Settings) -> dict[str, Any]:
    """What a layer over `below` must say to give `wanted`."""
    old = below.model_dump(mode="json")
    layer = {key: value for key, value in wanted.model_dump(mode="json").items() if value != old[key]}
    for key in layer.keys() & MERGED_BY_NAME:
        both = dict.fromkeys(old[key]) | layer[key]
        layer[key] = {name: text for name, text in both.items() if text != old[key].get(name)}
    return layer
