"""Write a JSON schema anew, so that each part is a reference, a choice, a list of values, or of one type."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from trtbake_server.gateway.guides.budget import BadGuide, BeyondEngine, Budget
from trtbake_server.gateway.guides.parts import KEYWORDS, NothingFits, Part, flattened, given
from trtbake_server.gateway.guides.scalars import (
    Schema,
    check_value,
    count_bounds,
    counts,
    number_schema,
    string_schema,
)

TYPES = {
    "object": dict,
    "array": list,
    "string": str,
    "number": float,
    "integer": int,
    "boolean": bool,
    "null": type(None),
}
# xgrammar follows references by recursion.
MOST_DEFINITIONS = 500
DEFINITIONS = "#/$defs/"


def rewritten_schema(schema: Any, budget: Budget) -> Schema:
    return _Writer(Part(schema), budget).document()


class _Writer:
    def __init__(self, root: Part, budget: Budget) -> None:
        self._root, self._budget = root, budget
        # Each set of parts that a reference leads to is written once, under a new name.
        self._names: dict[object, str] = {}
        self._named: list[tuple[str, list[Part]]] = []

    def document(self) -> Schema:
        top = self._write([self._root], 0)
        # The list grows meanwhile.
        definitions = {name: self._write_flat(parts, 0) for name, parts in self._named}
        try:
            TopologicalSorter({name: set(_first_references(one)) for name, one in definitions.items()}).prepare()
        except CycleError as error:
            reason = "it is one of its own choices. Refer to it only inside an object or an array."
            raise BadGuide(dict(self._named)[error.args[1][0]][0].place, reason) from None
        return top | ({"$defs": definitions} if definitions else {})

    def _write(self, schemas: list[Part], depth: int) -> Schema:
        """The schema of the values that fit all of these."""
        found = (part for schema in schemas for part in flattened(schema, self._root, self._budget, depth))
        parts = {(part.place, *part.value): part for part in found}
        if not any(isinstance(schema.value, dict) and schema.value.keys() & {"$ref", "allOf"} for schema in schemas):
            return self._write_flat(list(parts.values()), depth)
        if (key := frozenset(parts)) not in self._names:
            if len(self._names) == MOST_DEFINITIONS:
                raise BeyondEngine((), f"the schema refers to over {MOST_DEFINITIONS} definitions. Use fewer.")
            self._names[key] = f"d{len(self._names)}"
            self._named.append((self._names[key], list(parts.values())))
        return {"$ref": DEFINITIONS + self._names[key]}

    def _write_if_possible(self, schemas: list[Part], depth: int) -> Schema | None:
        with suppress(NothingFits):
            return self._write(schemas, depth)
        return None

    def _write_flat(self, parts: list[Part], depth: int) -> Schema:
        if choices := given(parts, "anyOf", "oneOf"):
            # xgrammar ignores what stands beside a choice, so that goes into each branch.
            place, keyword = choices[0].place[:-1], str(choices[0].place[-1])
            rest = [part.without(keyword) if part.place == place else part for part in parts]
            branches = (self._write_if_possible([*rest, branch], depth + 1) for branch in choices[0].members())
            return _any_of([branch for branch in branches if branch is not None], choices[0])
        types = _types(parts)
        if given(parts, "const", "enum"):
            return self._values(parts, types, depth)
        # Without a stated type, the keywords tell what is meant.
        types = types or [kind for kind, keywords in KEYWORDS.items() if kind and given(parts, *keywords)]
        return _any_of([self._typed(kind, parts, depth + 1) for kind in types], parts[0]) if types else {}

    def _values(self, parts: list[Part], types: list[str], depth: int) -> Schema:
        lists = []
        for keyword in given(parts, "const", "enum"):
            members = []
            for member in [keyword] if keyword.place[-1] == "const" else keyword.members():
                check_value(member, self._budget, depth)
                members.append(member.value)
            lists.append({json.dumps(value): value for value in members})
        values = [value for text, value in lists[0].items() if all(text in other for other in lists)]
        if not (values := [value for value in values if not types or any(_is_of(kind, value) for kind in types)]):
            raise NothingFits(parts[0].place, "none of its values is of its type. Correct `type`, or the values.")
        return {"enum": values}

    def _typed(self, kind: str, parts: list[Part], depth: int) -> Schema:
        match kind:
            case "object":
                return self._object(parts, depth)
            case "array":
                return self._array(parts, depth)
            case "string":
                return string_schema(parts, self._budget)
            case "number" | "integer":
                return number_schema(kind, parts, self._budget)
        return {"type": kind}

    def _object(self, parts: list[Part], depth: int) -> Schema:
        named: dict[str, list[Part]] = {}
        for listed in given(parts, "properties"):
            for member in listed.members():
                named.setdefault(self._name(Part(member.place[-1], member.place)), []).append(member)
        lists = given(parts, "required")
        required = dict.fromkeys(self._name(member) for listed in lists for member in listed.members())
        others = given(parts, "additionalProperties") or given(parts, "unevaluatedProperties")
        # To xgrammar, an object that lists its properties has no others unless it says so. That suits a model too.
        is_open = bool(others) or not given(parts, "properties")
        for patterned in given(parts, "patternProperties"):
            if not given(parts, "properties") and len(patterned.value) == 1:
                others = list(patterned.members())
        for keys in given(parts, "propertyNames"):
            if names := given(list(flattened(keys, self._root, self._budget, depth)), "enum"):
                named = {self._name(member): others for member in names[0].members()} | named
                is_open = False
        properties = {}
        for name, schemas in (named | {name: others for name in required if name not in named}).items():
            write = self._write if name in required else self._write_if_possible
            if (written := write(schemas, depth)) is not None:
                properties[name] = written
        rest = self._write_if_possible(others, depth) if is_open else None
        schema = {"type": "object", "properties": properties, "required": list(required)}
        return {key: value for key, value in schema.items() if value} | {"additionalProperties": _or_false(rest)}

    def _name(self, name: Part) -> str:
        if not isinstance(name.value, str):
            raise BadGuide(name.place, "the name of a property must be a string.")
        check_value(name, self._budget, 0)
        # xgrammar puts a name into its grammar as it is.
        if re.search(r'["\\\x00-\x1f]', name.value):
            raise BeyondEngine(name.place, "a name can't have a quote, a backslash or a control character. Rename it.")
        return name.value

    def _array(self, parts: list[Part], depth: int) -> Schema:
        least, most = counts(parts, "Items")
        # Before 2020, a list of `items` was what `prefixItems` is now.
        tuples = [one for one in given(parts, "prefixItems", "items") if isinstance(one.value, list)]
        others = [one for one in given(parts, "items") if not isinstance(one.value, list)]
        others = others or (tuples and given(parts, "additionalItems")) or given(parts, "unevaluatedItems")
        places = range(int(min(len(tuples[0].value), most)) if tuples else 0)
        first = [self._write([tuples[0][index]], depth) for index in places]
        rest = None
        if least > len(first):
            rest = self._write(others, depth)
        elif most > len(first) and (others or not first):
            rest = self._write_if_possible(others, depth)
        bounds = {"minItems": len(first)} if rest is None else count_bounds("Items", least, most, self._budget)
        return {"type": "array", **({"prefixItems": first} if first else {}), "items": _or_false(rest), **bounds}


def _or_false(schema: Schema | None) -> Schema | bool:
    return schema is not None and (schema or True)


def _any_of(choices: list[Schema], origin: Part) -> Schema:
    if not choices:
        raise NothingFits(origin.place, "no value fits any of these choices. Add one that a value does fit.")
    return choices[0] if len(choices) == 1 else {"anyOf": choices}


def _types(parts: list[Part]) -> list[str]:
    """Those that all parts allow, or none if no part says."""
    # OpenAPI 3.0 has this in place of the type.
    null = ["null"] * any(flag.value for flag in given(parts, "nullable"))
    common = list(TYPES) if given(parts, "type") else []
    for stated in given(parts, "type"):
        names = stated.value if isinstance(stated.value, list) else [stated.value]
        if len(names) > len(TYPES) or not all(isinstance(name, str) and name in TYPES for name in names):
            raise BadGuide(stated.place, f"it must be one of {', '.join(TYPES)}, or a list of those.")
        names = [*names, *null, *["integer"] * ("number" in names)]
        if not (common := [kind for kind in common if kind in names]):
            raise NothingFits(stated.place, "it contradicts another `type` of the same value. Remove one of them.")
    return [kind for kind in common if kind != "integer" or "number" not in common]


def _is_of(kind: str, value: Any) -> bool:
    if kind in ("integer", "number"):
        return type(value) in (int, float) and (kind == "number" or value % 1 == 0)
    return type(value) is TYPES[kind]


def _first_references(schema: Schema) -> Iterator[str]:
    """The definitions that the engine enters before it has taken any character."""
    if "$ref" in schema:
        yield schema["$ref"].removeprefix(DEFINITIONS)
    for choice in schema.get("anyOf", ()):
        yield from _first_references(choice)
