"""Failures that are reported as a message instead of a traceback. Standard library only."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal

# Keys of models.yaml and their new values. None removes a key.
Change = Mapping[str, Any]

_program = "trtbake"


def set_program(name: str) -> None:
    global _program
    _program = name


def program() -> str:
    """What the user typed to start trtbake, for messages that suggest a command."""
    return _program


@dataclass(frozen=True)
class Problem:
    """One thing wrong with an entry, and the way out."""

    field: str
    reason: str
    fix: str
    severity: Literal["error", "warning"] = "error"
    model: str = ""
    location: str = ""
    # Changes that may cure it, best first. The planner tries them and keeps one that works in `change`.
    candidates: Sequence[Change] = ()
    change: Change | None = None

    def __str__(self) -> str:
        subject = ".".join(part for part in (self.model, self.field) if part)
        heading = ": ".join(part for part in (self.severity, self.location, subject, self.reason) if part)
        return f"{heading}\n  {self.fix}"


class TrtbakeError(Exception):
    """Something failed; `fix` says what to do about it."""

    exit_code = 1

    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = fix

    def __str__(self) -> str:
        return f"error: {self.reason}\n  {self.fix}"


class Refused(TrtbakeError):
    """The input can't work, so nothing was tried."""

    exit_code = 2


class ProblemsFound(Refused):
    """A refusal with everything that is wrong, so that one run is enough to see it all."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems[0].reason, self.problems[0].fix)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def disk_full(place: object) -> TrtbakeError:
    return TrtbakeError(
        f"the disk is full ({place})",
        f"Free some space (`{program()} cache prune` helps), or move TRTBAKE_CACHE and HF_HOME to a larger "
        "disk. Finished steps are kept.",
    )


def nearest_or_all(word: str, choices: Iterable[str]) -> str:
    """The fix for a word that is not one of `choices`."""
    names = list(choices)
    if close := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Use one of: {', '.join(names)}."
