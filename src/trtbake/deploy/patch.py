"""`--patch FILE`: merge the user's own fields into generated Kubernetes objects."""

import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from trtbake.deploy.documents import YamlObject
from trtbake.errors import ProblemsFound, Refused, nearest_or_all
from trtbake.recipe import document

# What tells the items of a list apart. One volume can be mounted twice, so the path comes first.
ITEM_KEYS = ("mountPath", "name")
SHAPE = "Each document needs a `kind`, and has the fields to change laid out as in that object."

# kubectl's reader follows neither version of YAML: it has 1.1's words and octal numbers, but no times or dates.
BOOLEANS = {
    spelling: meaning
    for words, meaning in (("y yes true on", True), ("n no false off", False))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
OCTAL = re.compile(r"[-+]?0[0-7]+")
INTEGER = re.compile(r"[-+]?(0x[0-9a-f]+|0o[0-7]+|0b[01]+|[1-9][0-9]{0,18})", re.IGNORECASE)
FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


def patched(
    objects: Sequence[YamlObject], file: Path, restate: Callable[[YamlObject], YamlObject] = dict
) -> list[YamlObject]:
    result = list(objects)
    for patch in map(restate, _read(file)):
        kind, name = patch["kind"], patch.get("metadata", {}).get("name")
        chosen = [i for i, one in enumerate(result) if one["kind"] == kind and name in (None, one["metadata"]["name"])]
        if not chosen:
            present = [f"{one['kind']}/{one['metadata']['name']}" for one in result]
            wanted = f"{kind}/{name}" if name else kind
            raise Refused(f"{file}: there is no {wanted} to patch", nearest_or_all(wanted, present))
        for index in chosen:
            result[index] = merge(result[index], patch)
    return result


def patch_text(file: Path) -> str:
    return document.read_text(file, if_missing="Check the path after --patch.")


def _typed(word: str) -> Any:
    if NOT_FINITE.fullmatch(word):
        raise ValueError(f"`{word}` is a number that Kubernetes can't hold")
    digits = word if word.startswith("_") else word.replace("_", "")
    base = 8 if OCTAL.fullmatch(digits) else 0
    if (base or INTEGER.fullmatch(digits)) and (whole := int(digits, base)).bit_length() <= 64:
        return whole
    if FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return BOOLEANS.get(word, word)


def _key_text(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def _read(file: Path) -> list[YamlObject]:
    parsed = document.parse_all(file, patch_text(file), _typed, _key_text)
    if parsed.problems:
        raise ProblemsFound(parsed.problems)
    patches = [one for one in parsed.data if one is not None]
    for patch in patches or [None]:
        if not (isinstance(patch, dict) and isinstance(patch.get("kind"), str)):
            raise Refused(f"{file} is not a patch", SHAPE)
        if not isinstance(patch.get("metadata", {}), dict):
            raise Refused(f"{file}: `metadata` must be a mapping", SHAPE)
    return patches


def merge(old: Any, new: Any) -> Any:
    """Mappings merge, and null removes a key. Lists of named items merge by name, and other lists are replaced."""
    if isinstance(new, dict):
        old = old if isinstance(old, dict) else {}
        merged = old | {key: merge(old.get(key), value) for key, value in new.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(old, list) and isinstance(new, list) and new:
        for key in ITEM_KEYS:
            if all(isinstance(item, dict) and isinstance(item.get(key), str) for item in (*old, *new)):
                return list(merge({item[key]: item for item in old}, {item[key]: item for item in new}).values())
    return new
