"""`--patch FILE`: merge the user's own fields into generated Kubernetes objects."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from trtbake.deploy.documents import YamlObject
from trtbake.errors import Refused, nearest_or_all

# What tells the items of a list apart. One volume can be mounted twice, so the path comes first.
ITEM_KEYS = ("mountPath", "name")
SHAPE = "Each document needs a `kind`, and has the fields to change laid out as in that object."


def patched(objects: Sequence[YamlObject], file: Path) -> list[YamlObject]:
    result = list(objects)
    for patch in _read(file):
        kind, name = patch["kind"], patch.get("metadata", {}).get("name")
        chosen = [i for i, one in enumerate(result) if one["kind"] == kind and name in (None, one["metadata"]["name"])]
        if not chosen:
            present = [f"{one['kind']}/{one['metadata']['name']}" for one in result]
            wanted = f"{kind}/{name}" if name else kind
            raise Refused(f"{file}: there is no {wanted} to patch", nearest_or_all(wanted, present))
        for index in chosen:
            result[index] = merge(result[index], patch)
    return result


def _read(file: Path) -> list[YamlObject]:
    try:
        patches = [one for one in YAML(typ="safe", pure=True).load_all(file.read_text()) if one is not None]
    except OSError as error:
        raise Refused(f"--patch: {file}: {error.strerror}", "Check the path.") from None
    except (YAMLError, ValueError) as error:
        raise Refused(f"{file} is not YAML: {' '.join(str(error).split())}", SHAPE) from None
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
