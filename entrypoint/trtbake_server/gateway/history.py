"""Put messages into the form that one chat template takes. Templates disagree on how earlier calls look."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product, takewhile
from typing import Any

from pydantic_core import from_json

from trtbake_server.gateway.conversation import Message, ToolCall, function_tool
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.parsing.output import ID_LENGTH
from trtbake_server.gateway.template import ChatTemplate

INSTRUCTING_ROLES = ("system", "developer")


@dataclass(frozen=True)
class HistoryForm:
    knows_developer: bool
    short_ids: bool
    # Whether it fails on a tool that has no description or no parameters.
    needs_whole_tools: bool
    # Whether it fails on an argument that has alternatives and a default that is no string.
    defaults_as_text: bool
    # Whether it shows a system message that comes first, and silently leaves out any other.
    drops_later_instructions: bool
    # Stands for an answer that has no text, which some templates refuse.
    empty_answer: str
    arguments_as_text: bool = False
    # Whether a message with calls may have text too, and what stands for none.
    keeps_text_of_calls: bool = True
    empty_text: str | None = ""
    several_calls: bool = True
    # Whether it takes the text beside a call for reasoning, and refuses to get both.
    text_is_reasoning: bool = False

    def messages(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        if self.drops_later_instructions:
            messages = _instructions_first(messages)
        return [self._message(message) for message in (messages if self.several_calls else _call_by_call(messages))]

    def tools(self, definitions: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
        if self.needs_whole_tools:
            functions = (tool["function"] for tool in definitions)
            definitions = [function_tool(f["name"], f.get("description"), f.get("parameters")) for f in functions]
        return list(map(_with_text_defaults, definitions)) if self.defaults_as_text else definitions

    def _message(self, message: Message) -> dict[str, Any]:
        if self.text_is_reasoning and message.calls and message.content and message.reasoning:
            message = replace(message, content="", reasoning=f"{message.reasoning}\n\n{message.content}")
        role = "system" if message.role == "developer" and not self.knows_developer else message.role
        fields: dict[str, Any] = {"role": role, "content": message.content}
        if message.calls:
            fields["content"] = (message.content if self.keeps_text_of_calls else "") or self.empty_text
            fields["tool_calls"] = [self._call(call) for call in message.calls]
        elif role == "assistant" and not message.content:
            fields["content"] = self.empty_answer
        if message.reasoning:
            fields |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), message.reasoning)
        if message.call_id:
            fields["tool_call_id"] = self._id(message.call_id)
        return {**fields, **message.extras}

    def _call(self, call: ToolCall) -> dict[str, Any]:
        text = call.arguments or "{}"
        function = {"name": call.name, "arguments": text if self.arguments_as_text else _as_object(text)}
        return {"id": self._id(call.id), "type": "function", "function": function}

    def _id(self, given: str) -> str:
        """A conversation that was begun with another server has that one's ids."""
        fits = not self.short_ids or (len(given) == ID_LENGTH and given.isalnum())
        return given if fits else hashlib.sha256(given.encode()).hexdigest()[:ID_LENGTH]


def _as_object(arguments: str) -> dict[str, Any]:
    """Templates loop over the keys. The model itself may have written something else, and should see its mistake."""
    try:
        value = from_json(arguments)
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"malformed_arguments": arguments}


def _with_text_defaults(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    def as_text(schema: Any) -> Any:
        has_alternatives = isinstance(schema, dict) and (schema.get("enum") or schema.get("oneOf"))
        if has_alternatives and not isinstance(default := schema.get("default", ""), str):
            return {**schema, "default": json.dumps(default, ensure_ascii=False)}
        return schema

    parameters = tool["function"].get("parameters") or {}
    if not isinstance(properties := parameters.get("properties"), dict):
        return tool
    parameters = {**parameters, "properties": {name: as_text(schema) for name, schema in properties.items()}}
    return {**tool, "function": {**tool["function"], "parameters": parameters}}


def _instructions_first(messages: Sequence[Message]) -> Sequence[Message]:
    if not (instructions := [message for message in messages if message.role in INSTRUCTING_ROLES]):
        return messages
    joined = replace(instructions[0], content="\n\n".join(message.content for message in instructions))
    return [joined, *(message for message in messages if message.role not in INSTRUCTING_ROLES)]


def _call_by_call(messages: Sequence[Message]) -> Iterator[Message]:
    """Give each call a turn of its own, followed by its result."""
    place = 0
    while place < len(messages):
        message, place = messages[place], place + 1
        if len(message.calls) < 2:
            yield message
            continue
        results = list(takewhile(lambda later: later.role == "tool", messages[place : place + len(message.calls)]))
        place += len(results)
        # A result whose id is missing or repeated goes by its place.
        by_id = {result.call_id: result for result in results}
        are_named = len(by_id) == len(results) and by_id.keys() <= {call.id for call in message.calls}
        for index, call in enumerate(message.calls):
            yield Message("assistant", calls=[call]) if index else replace(message, calls=[call])
            if not are_named:
                yield from results[index : index + 1]
            elif call.id in by_id:
                yield by_id.pop(call.id)


def form_of(template: ChatTemplate) -> HistoryForm:
    """The first form in which the template shows both calls of a sample turn. It is found by trying."""

    def rendered(messages: Sequence[Mapping[str, Any]], tool: Mapping[str, Any]) -> str:
        try:
            return template.render(messages, [tool])
        except ApiError:
            return ""

    question, tool = {"role": "user", "content": "Look."}, function_tool("look", "Looks.", None)
    bare_tool = {"type": "function", "function": {"name": "look"}}
    with_default = function_tool("look", "Looks.", {"properties": {"times": {"enum": [1, 2], "default": 1}}})
    first, later = ({"role": "system", "content": f"sample-rule-{number}"} for number in range(2))
    instructed = rendered([first, question, {"role": "assistant", "content": "Yes."}, later, question], tool)
    usual = HistoryForm(
        knows_developer="developer" in template.tool_source,
        short_ids="[TOOL_CALLS]" in template.tool_source,
        needs_whole_tools=not rendered([question], bare_tool),
        defaults_as_text=not rendered([question], with_default),
        drops_later_instructions=first["content"] in instructed and later["content"] not in instructed,
        empty_answer="" if rendered([question, {"role": "assistant", "content": ""}, question], tool) else " ",
    )
    calls = [ToolCall(f"sample00{number}", "look", f'{{"word": "sample-word-{number}"}}') for number in range(2)]
    results = [Message("tool", "seen", call_id=call.id) for call in calls]
    sample = [Message("user", "Look."), Message("assistant", "I will.", calls=calls), *results]
    texts = ((True, ""), (False, ""), (False, None))
    for several, (keeps, empty), as_text in product((True, False), texts, (False, True)):
        form = replace(
            usual, several_calls=several, keeps_text_of_calls=keeps, empty_text=empty, arguments_as_text=as_text
        )
        prompt = rendered(form.messages(sample), tool)
        # Single quotes are Python's, from a template that prints an object where it expects JSON.
        if "sample-word-0" in prompt and "sample-word-1" in prompt and "{'word'" not in prompt:
            break
    else:
        form = usual
    thoughtful = [sample[0], replace(sample[1], reasoning="Hm."), *results]
    refuses_both = rendered(form.messages(sample), tool) and not rendered(form.messages(thoughtful), tool)
    return replace(form, text_is_reasoning=bool(refuses_both))
