"""Sets of characters, written so that xgrammar and llguidance read them alike."""

import string
from collections.abc import Iterable

# Of code points, each with its first and its last.
Ranges = list[tuple[int, int]]

LAST = 0x10FFFF
SURROGATES = (0xD800, 0xDFFF)


def ranges_of(characters: str) -> Ranges:
    return [(ord(character), ord(character)) for character in characters]


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for first, last in [*sorted(ranges), (LAST + 1, LAST + 1)]:
        if first > start:
            gaps.append((start, first - 1))
        start = max(start, last + 1)
    return gaps


def without(ranges: Ranges, others: Ranges) -> Ranges:
    return complement([*complement(ranges), *others])


def in_both_cases(ranges: Ranges) -> Ranges:
    letters = (letter for letter in string.ascii_letters if any(a <= ord(letter) <= b for a, b in ranges))
    return [*ranges, *ranges_of("".join(letters).swapcase())]


def _character(point: int) -> str:
    character = chr(point)
    return character if character.isalnum() or point >= 0x7F else f"\\u{point:04x}"


def _members(ranges: Ranges) -> str:
    # xgrammar turns a control character into \x1f, and would then read a following `a` as one more digit.
    pairs = reversed(ranges)
    return "".join(_character(a) if a == b else f"{_character(a)}-{_character(b)}" for a, b in pairs)


def written(ranges: Ranges) -> str:
    """One character out of these, which are in order and have neither a NUL nor a surrogate."""
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return _character(ranges[0][0])
    if ranges[-1][1] == LAST:
        # xgrammar 0.1.19 finds a character beyond ASCII only in a negated class.
        return f"[^{_members(without(complement(ranges), [SURROGATES]))}]"
    if ranges[-1][0] == ord("^"):
        # xgrammar drops its escape, and it would then negate the class.
        return f"({_character(ord('^'))}|{written(without(ranges, ranges_of('^')))})"
    return f"[{_members(ranges)}]"
