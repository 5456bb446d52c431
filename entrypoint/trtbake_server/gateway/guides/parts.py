"""Read a JSON schema. Through `$ref` and `allOf`, a value must often fit several parts of it at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from trtbake_server.gateway.guides.budget import BadGuide, BeyondEngine, Budget, Place

NUMBER = (int, float)
# Beyond this a number may be infinite to the engines, whose JSON readers then throw.
LARGEST_NUMBER = 1e300
# The keywords that are read, by the type that each is about, with what their values may be.
KEYWORDS: dict[str | None, dict[str, tuple[type, ...]]] = {
    None: {
        "$ref": (str,),
        **dict.fromkeys(("allOf", "anyOf", "oneOf", "enum"), (list,)),
        "const": (dict, list, str, bool, type(None), *NUMBER),
        "type": (str, list),
        "nullable": (bool,),
    },
    "object": {
        **dict.fromkeys(("properties", "patternProperties"), (dict,)),
        **dict.fromkeys(("additionalProperties", "unevaluatedProperties", "propertyNames"), (dict, bool)),
        "required": (list,),
    },
    "array": {
        "items": (dict, bool, list),
        "prefixItems": (list,),
        **dict.fromkeys(("additionalItems", "unevaluatedItems"), (dict, bool)),
        **dict.fromkeys(("minItems", "maxItems"), NUMBER),
    },
    "string": {"pattern": (str,), "format": (str,), "minLength": NUMBER, "maxLength": NUMBER},
    "number": {
        **dict.fromkeys(("minimum", "maximum", "multipleOf"), NUMBER),
        **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (*NUMBER, bool)),
    },
}
VALUE_TYPES = {keyword: kinds for group in KEYWORDS.values() for keyword, kinds in group.items()}
TYPE_NAMES = {dict: "an object", list: "a list", str: "a string", bool: "true or false", int: "a number"}


class NothingFits(BadGuide):
    """Among choices, or in an optional place, this only means that the part is left out."""


@dataclass(frozen=True)
class Part:
    value: Any
    place: Place = ()

    def __getitem__(self, key: str | int) -> "Part":
        return Part(self.value[key], (*self.place, key))

    def members(self) -> Iterator["Part"]:
        return (self[key] for key in (self.value if isinstance(self.value, dict) else range(len(self.value))))

    def without(self, *keywords: str) -> "Part":
        return Part({key: value for key, value in self.value.items() if key not in keywords}, self.place)


def given(parts: list[Part], *keywords: str) -> list[Part]:
    return [part[keyword] for part in parts for keyword in keywords if keyword in part.value]


def flattened(part: Part, root: Part, budget: Budget, depth: int) -> Iterator[Part]:
    """The parts that hold together with this one, each with only its checked keywords, and no `$ref` or `allOf`."""
    budget.spend(part.place, pieces=1, depth=depth)
    if part.value is False or (isinstance(part.value, dict) and part.value.get("not") in ({}, True)):
        raise NothingFits(part.place, "no value fits this schema. Describe one that does, or make it optional.")
    if part.value is True:
        return
    if not isinstance(part.value, dict):
        raise BadGuide(part.place, 'a schema must be an object, such as {"type": "string"}.')
    part = _checked(part)
    for reference in given([part], "$ref"):
        yield from flattened(_target(reference, root, budget), root, budget, depth + 1)
    for listed in given([part], "allOf"):
        for member in listed.members():
            yield from flattened(member, root, budget, depth + 1)
    if (rest := part.without("$ref", "allOf")).value:
        yield rest


def _checked(part: Part) -> Part:
    known = {}
    for keyword, kinds in VALUE_TYPES.items():
        if keyword not in part.value:
            continue
        place, value = (*part.place, keyword), part.value[keyword]
        # Some libraries write null for a keyword that they don't use, and draft 3's `required` is true or false.
        if (value is None and keyword != "const") or (keyword == "required" and isinstance(value, bool)):
            continue
        if type(value) not in kinds:
            raise BadGuide(place, f"it must be {TYPE_NAMES[kinds[0]]}.")
        if type(value) in NUMBER and keyword != "const":
            if value != value:
                raise BadGuide(place, "it must be a number, and not NaN.")
            value = max(-LARGEST_NUMBER, min(value, LARGEST_NUMBER))
        if value == [] and keyword in ("anyOf", "oneOf", "enum", "type"):
            raise BadGuide(place, "the list is empty, so no value fits. Give at least one entry.")
        known[keyword] = value
    return Part(known, part.place)


def _target(reference: Part, root: Part, budget: Budget) -> Part:
    """A pointer starts at the nearest schema with an `$id` around it, or at the one whose `$id` it names."""
    budget.spend(reference.place, pieces=(len(reference.value) + len(reference.place)) // 100)
    name, _, pointer = reference.value.partition("#")
    found, around = None if name else root, root
    for key in reference.place:
        own = around.value.get("$id") if isinstance(around.value, dict) else None
        if isinstance(own, str) and not own.startswith("#") and name in ("", own.rstrip("#")):
            found = around
        around = around[key]
    if found is None or pointer[:1] not in ("", "/"):
        raise BeyondEngine(reference.place, 'it must point into this schema, as "#/$defs/Name" does.')
    for step in pointer.split("/")[1:]:
        step = unquote(step).replace("~1", "/").replace("~0", "~")
        try:
            found = found[int(step) if isinstance(found.value, list) else step]
        except (LookupError, TypeError, ValueError):
            raise BadGuide(reference.place, "it points to nothing. Add the definition, or correct it.") from None
    return found
