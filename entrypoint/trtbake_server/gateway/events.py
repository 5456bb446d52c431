"""What an answer consists of, whichever model wrote it and whichever protocol carries it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True)
class Reasoning:
    text: str


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Call:
    """The start of a tool call. Its `Arguments` follow, with no other event between them."""

    id: str
    name: str


@dataclass(slots=True)
class Arguments:
    """The next piece of the latest call's JSON."""

    text: str


@dataclass(slots=True)
class End:
    reason: Literal["stop", "length", "tool_calls"]
    stop_string: str | None = None


Event = Reasoning | Text | Call | Arguments | End
