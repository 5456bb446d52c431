"""Gather the events that the readers find."""

import json
import secrets
import string
from collections.abc import Mapping
from typing import Any

from trtbake_server.gateway.events import Arguments, Call, Event, Reasoning, Text

ID_CHARACTERS = string.ascii_letters + string.digits
# Mistral's template refuses any other length.
ID_LENGTH = 9


class Output:
    def __init__(self, tools: Mapping[str, Mapping[str, Any]], *, several_calls: bool, streams_calls: bool) -> None:
        self.tools, self._several_calls, self._streams_calls = tools, several_calls, streams_calls
        self._events: list[Event] = []
        self.has_text = self.is_reasoning = False
        self.stop_string: str | None = None
        self.calls = 0
        # Whether a call was streamed whose arguments then turned out to be no JSON.
        self.has_broken_call = False
        self._name = ""
        self._arguments: list[str] = []
        self._is_streaming = False

    def collect(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _add(self, kind: type[Text | Reasoning | Arguments], text: str) -> None:
        if self._events and isinstance(last := self._events[-1], kind):
            last.text += text
        elif text:
            self._events.append(kind(text))

    def text(self, text: str) -> None:
        self.has_text = self.has_text or bool(text)
        self._add(Text, text)

    def reasoning(self, text: str) -> None:
        self._add(Reasoning, text)

    def name_call(self, name: object) -> None:
        """Say whom the call that is being read is for. Only a tool that was offered counts."""
        if not self._name and isinstance(name, str) and name in self.tools:
            self._name = name
            self._is_streaming = self._streams_calls and self._announce()

    def arguments(self, text: str) -> None:
        self._arguments.append(text)
        if self._is_streaming:
            self._add(Arguments, text)

    def end_call(self) -> bool:
        """False if what was read is no call, and nothing of it was sent, so that it must go out as text."""
        is_valid, was_streamed = bool(self._name) and _is_json("".join(self._arguments)), self._is_streaming
        if is_valid and not was_streamed:
            self._announce()
        self.has_broken_call |= was_streamed and not is_valid
        self._name, self._arguments, self._is_streaming = "", [], False
        return is_valid or was_streamed

    def _announce(self) -> bool:
        if self.calls and not self._several_calls:
            return False
        self.calls += 1
        self._events.append(Call("".join(secrets.choice(ID_CHARACTERS) for _ in range(ID_LENGTH)), self._name))
        self._add(Arguments, "".join(self._arguments))
        return True


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
