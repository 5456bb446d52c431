"""The schemas of strings and numbers, and lists of values."""

import math
import re
from typing import Any

from trtbake_server.gateway.guides.budget import BadGuide, BeyondEngine, Budget
from trtbake_server.gateway.guides.parts import LARGEST_NUMBER, NothingFits, Part, given
from trtbake_server.gateway.guides.regex import rewritten_regex

Schema = dict[str, Any]

# Those that both engines know. To the standard, any other is only a remark.
FORMATS = ("date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid")
# How some versions of pydantic start the pattern of a Decimal, and how they bound its digits.
DECIMAL_START = "^(?!^[-+.]*$)"
DECIMAL_DIGITS = re.compile(r"\\d\{0,(\d+)\}\\\.\\d\{0,(\d+)\}")


def check_value(part: Part, budget: Budget, depth: int) -> None:
    """A value of `enum` or `const`, or a name."""
    value = part.value
    budget.spend(part.place, pieces=1, characters=len(value) if isinstance(value, str) else 0, depth=depth)
    if isinstance(value, dict | list):
        for member in part.members():
            check_value(Part(member.place[-1], part.place), budget, depth)
            check_value(member, budget, depth + 1)
    elif isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        raise BadGuide(part.place, "it has half of a surrogate pair. Write the whole character.")
    elif isinstance(value, int | float) and not abs(value) <= LARGEST_NUMBER:
        raise BadGuide(part.place, f"a number must be between -{LARGEST_NUMBER} and {LARGEST_NUMBER}.")


def counts(parts: list[Part], noun: str) -> tuple[int, float]:
    """The tightest of `minLength` and `maxLength`, or of another such pair."""
    lows, highs = given(parts, f"min{noun}"), given(parts, f"max{noun}")
    for bound in (*lows, *highs):
        if bound.value < 0 or bound.value % 1:
            raise BadGuide(bound.place, "it must be a whole number, 0 or more.")
    least = max((int(bound.value) for bound in lows), default=0)
    most = min((int(bound.value) for bound in highs), default=math.inf)
    if least > most:
        raise BadGuide(lows[0].place, f"it is above max{noun}, so no value fits. Lower it.")
    return least, most


def count_bounds(noun: str, least: int, most: float, budget: Budget) -> Schema:
    if most < math.inf and budget.can_count_to(int(most)):
        return {f"min{noun}": least, f"max{noun}": most}
    return {f"min{noun}": least} if least and budget.can_count_to(least) else {}


def string_schema(parts: list[Part], budget: Budget) -> Schema:
    lengths = counts(parts, "Length")
    formats = [{"format": part.value} for part in given(parts, "format") if part.value in FORMATS]
    form = formats[0] if formats else {}
    if patterns := [part for part in given(parts, "pattern") if part.value]:
        try:
            text = _without_decimal_lookahead(patterns[0].value)
            form = {"pattern": rewritten_regex(text, patterns[0].place, budget, in_schema=True)}
        except BeyondEngine:
            # Zod spells out some formats with lookaheads.
            if not formats:
                raise
    # xgrammar ignores the lengths beside either.
    bounds = {} if form and budget.for_xgrammar else count_bounds("Length", *lengths, budget)
    return {"type": "string", **form, **bounds}


def _without_decimal_lookahead(pattern: str) -> str:
    if not pattern.startswith(DECIMAL_START):
        return pattern
    digits, places = found.groups() if (found := DECIMAL_DIGITS.search(pattern)) else ("", "")
    whole = "0" if digits == "0" else rf"\d{{1,{digits}}}"
    fraction = "" if places == "0" else rf"(\.\d{{1,{places}}})?"
    return f"^-?{whole}{fraction}$"


def number_schema(kind: str, parts: list[Part], budget: Budget) -> Schema:
    schema: Schema = {"type": kind}
    (low, above), (negated_high, below) = _bound(kind, parts, "Minimum", 1), _bound(kind, parts, "Maximum", -1)
    if low > -negated_high or (low == -negated_high and (above or below)):
        raise NothingFits(parts[0].place, f"no {kind} lies between its minimum and its maximum. Widen them.")
    for side, sign, bound, is_open in (("Minimum", 1, low, above), ("Maximum", -1, negated_high, below)):
        if bound > budget.largest_bound:
            schema[side.lower()] = sign * budget.largest_bound
        elif bound >= -budget.largest_bound:
            schema[f"exclusive{side}" if is_open else side.lower()] = sign * bound
    if kind == "integer" and budget.for_xgrammar:
        # xgrammar 0.1.19 gets these ranges wrong when they are open at the other end.
        if schema.get("minimum", 0) < 0 or 1 < schema.get("minimum", 0) < 10:
            schema.setdefault("maximum", budget.largest_bound)
        if schema.get("maximum", 0) < -1:
            schema.setdefault("minimum", -budget.largest_bound)
    for step in given(parts, "multipleOf"):
        if step.value <= 0:
            raise BadGuide(step.place, "it must be above 0.")
        schema["multipleOf"] = step.value
    if kind == "number" and budget.for_xgrammar and 0 <= low < 1 and -negated_high > budget.largest_bound:
        # Without a maximum, xgrammar leaves out the fractions below 1.
        return {"anyOf": [schema | {"maximum": 1}, {"type": kind, "minimum": 1}]}
    return schema


def _bound(kind: str, parts: list[Part], side: str, sign: int) -> tuple[float, bool]:
    """The tightest one times `sign`, so that larger is tighter on both sides, and whether it is exclusive."""
    bounds: list[tuple[float, bool]] = []
    for part in parts:
        exclusive = part.value.get(f"exclusive{side}", False)
        if side.lower() in part.value:
            # In draft 4 and OpenAPI 3.0, the exclusive one is a flag on the other.
            bounds.append((sign * part.value[side.lower()], exclusive is True))
        if not isinstance(exclusive, bool):
            bounds.append((sign * exclusive, True))
    if kind == "integer":
        # xgrammar 0.1.19 takes an exclusive bound for an inclusive one, and throws on a fraction.
        bounds = [(math.floor(bound) + 1 if is_open else math.ceil(bound), False) for bound, is_open in bounds]
    return max(bounds, default=(-math.inf, False))
