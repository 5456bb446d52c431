"""Write a regular expression anew, with nothing but characters, classes, groups, choices and repetitions."""

import json
import re
import string
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from trtbake_server.gateway.guides import characters
from trtbake_server.gateway.guides.budget import MOST_REPEATS, BadGuide, BeyondEngine, Budget, Place
from trtbake_server.gateway.guides.characters import Ranges, complement, ranges_of, without

CATEGORIES = {"DIGIT": string.digits, "SPACE": string.whitespace, "WORD": f"{string.ascii_letters}{string.digits}_"}
ESCAPED_IN_JSON = [(0, 0x1F), *ranges_of('"\\')]
# What JavaScript and Rust spell otherwise than Python. Any other escape is matched only to be passed over.
SPELLINGS = re.compile(r"\\u\{(?P<point>[0-9a-fA-F]{1,6})\}|(?P<named>\(\?<\w+>)|(?P<set>\\[pP]|\[:\w+:\])|\\.|\[\^\]")
RESPELLED = {r"\z": r"\Z", "[^]": r"[\s\S]"}
UNKNOWN_TO_ENGINES = {
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a lookahead or lookbehind",
    "GROUPREF": "a backreference",
    "AT": r"\b, or a ^ or $ in its middle",
}


def rewritten_regex(pattern: str, place: Place, budget: Budget, *, in_schema: bool = False) -> str:
    budget.spend(place, characters=len(pattern))
    writer = _Writer(place, budget, escapes_json=in_schema and budget.for_xgrammar)
    try:
        pieces = _parser.parse(SPELLINGS.sub(writer.respelled, pattern))
        text = writer.sequence(pieces, pieces.state.flags, 0, {"^", "$"})
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise BadGuide(place, f"it is no regular expression ({error}). Correct it.") from None
    if not in_schema:
        return text or "()"
    # The engines match the whole string, and a schema's pattern with one anchor leaves the other end open.
    anything = writer.sequence(_parser.parse(".*"), 0, 0, set())
    return f"^{anything * (writer.anchors == {'$'})}{text}{anything * (writer.anchors == {'^'})}$"


class _Writer:
    def __init__(self, place: Place, budget: Budget, *, escapes_json: bool) -> None:
        self._place, self._budget = place, budget
        # xgrammar matches a pattern against the JSON text of a string, and not against its value.
        self._escapes_json = escapes_json
        self.anchors: set[str] = set()

    def respelled(self, found: re.Match[str]) -> str:
        if found["set"]:
            reason = r"guides have no named sets such as \p{L} or [:alpha:]. List the characters, as in [A-Za-z]."
            raise BeyondEngine(self._place, reason)
        if found["point"]:
            return f"\\U{found['point']:0>8}"
        return "(" if found["named"] else RESPELLED.get(found[0], found[0])

    def sequence(self, pieces: Any, flags: int, depth: int, ends: set[str]) -> str:
        """`ends` tells by their anchors which ends of the whole text these pieces touch."""
        self._budget.spend(self._place, depth=depth)
        solid = [index for index, (kind, _) in enumerate(pieces) if kind.name != "AT"] or [len(pieces), -1]
        text = ""
        for index, (kind, value) in enumerate(pieces):
            touched = ends & {"^" * (index <= solid[0]), "$" * (index >= solid[-1])}
            text += self._piece(kind.name, value, flags, depth + 1, touched)
        return text

    def _piece(self, kind: str, value: Any, flags: int, depth: int, ends: set[str]) -> str:
        match kind:
            case "LITERAL" if chr(value).isalnum() and not flags & re.IGNORECASE:
                return chr(value)
            case "LITERAL" | "NOT_LITERAL" | "IN" | "ANY":
                # A short escape such as \W comes out long.
                self._budget.spend(self._place, pieces=len(text := self._one_of(_ranges(kind, value, flags))) // 20)
                return text
            case "SUBPATTERN":
                _, added, removed, inner = value
                return self.sequence(inner, (flags | added) & ~removed, depth, ends)
            case "BRANCH":
                return _any_of([self.sequence(inner, flags, depth, ends) for inner in value[1]])
            case "MAX_REPEAT" | "MIN_REPEAT":
                return self._repeated(value, flags, depth)
            case "AT" if (anchor := "^" * ("BEGINNING" in value.name) + "$" * ("_END" in value.name)) in ends:
                self.anchors.add(anchor)
                return ""
        what = UNKNOWN_TO_ENGINES.get(kind, "an atomic group, a possessive repetition or a condition")
        raise BeyondEngine(self._place, f"a guide's pattern can't have {what}. Write it without, or leave it out.")

    def _one_of(self, ranges: Ranges) -> str:
        if not (ranges := without(ranges, [(0, 0), characters.SURROGATES])):
            raise BadGuide(self._place, "a part of the pattern matches no character that can be written. Remove it.")
        if not self._escapes_json:
            return characters.written(ranges)
        if plain := without(ranges, ESCAPED_IN_JSON):
            return characters.written(plain)
        escapes = (json.dumps(chr(point))[1:-1] for first, last in ranges for point in range(first, last + 1))
        return _any_of(["".join(characters.written([one]) for one in ranges_of(text)) for text in escapes])

    def _repeated(self, repetition: Any, flags: int, depth: int) -> str:
        least, most, inner = repetition
        if most != _parser.MAXREPEAT and self._budget.can_count_to(most):
            text, counts = self.sequence(inner, flags, depth, set()), f"{{{least},{most}}}"
        elif not inner.getwidth()[0]:
            # xgrammar would go round for ever in a loop that takes nothing.
            text, counts = "|".join(self._never_empty(inner, flags, depth)), "*"
        elif self._budget.can_count_to(least):
            text, counts = self.sequence(inner, flags, depth, set()), f"{{{least},}}"
        else:
            raise BeyondEngine(self._place, f"the pattern has too many repetitions. Keep each below {MOST_REPEATS}.")
        return f"({text}){counts}" if text and most else ""

    def _never_empty(self, pieces: Any, flags: int, depth: int) -> Iterator[str]:
        """Choices that give the same texts as these pieces when repeated, as (a|b)* does for (a?b*)*."""
        self._budget.spend(self._place, depth=depth)
        if pieces.getwidth()[0]:
            yield self.sequence(pieces, flags, depth, set())
            return
        for kind, value in pieces:
            match kind.name:
                case "SUBPATTERN":
                    yield from self._never_empty(value[3], (flags | value[1]) & ~value[2], depth + 1)
                case "BRANCH":
                    for inner in value[1]:
                        yield from self._never_empty(inner, flags, depth + 1)
                case "MAX_REPEAT" | "MIN_REPEAT":
                    yield from self._never_empty(value[2], flags, depth + 1) if value[1] else ()
                case _:
                    yield self._piece(kind.name, value, flags, depth, set())


def _any_of(choices: list[str]) -> str:
    """Without an empty group: two of those in a row can crash xgrammar 0.1.19."""
    text = "|".join(filter(None, choices))
    return text and f"({text}){'' if all(choices) else '?'}"


def _ranges(kind: str, value: Any, flags: int) -> Ranges:
    if kind == "ANY":
        return complement([] if flags & re.DOTALL else ranges_of("\n"))
    ranges, is_negated = [], kind == "NOT_LITERAL"
    for member_kind, member in value if kind == "IN" else [(_parser.LITERAL, value)]:
        match member_kind.name:
            case "NEGATE":
                is_negated = True
            case "CATEGORY":
                named = ranges_of(CATEGORIES[member.name.rpartition("_")[2]])
                ranges += complement(named) if "NOT" in member.name else named
            case name:
                ranges.append(member if name == "RANGE" else (member, member))
    ranges = characters.in_both_cases(ranges) if flags & re.IGNORECASE else ranges
    return complement(ranges) if is_negated else ranges
