"""What a chat, a response or a message asks for, whichever protocol carried it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from trtbake_server.gateway.errors import invalid

# The backend's own `json` guide would also allow an array.
ANY_OBJECT = {"type": "object", "additionalProperties": True}
NO_ARGUMENTS = {"type": "object", "properties": {}}


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    # As the model wrote them, so not always JSON.
    arguments: str


@dataclass(slots=True)
class Message:
    role: str
    content: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    # Of the call that a tool's message answers.
    call_id: str | None = None
    # Further keys for the template, such as `name`.
    extras: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Guide:
    """A form that the answer must have."""

    kind: Literal["json_schema", "regex", "choice"]
    definition: Any
    # The field that asked for it.
    param: str
    # The request's own schemas that this one is made of.
    parts: Sequence["Guide"] = ()


@dataclass(frozen=True)
class Tools:
    # In the chat protocol's form, which templates take. The order of their keys reaches the prompt.
    definitions: Sequence[Mapping[str, Any]]
    required: bool
    chosen: str | None
    several: bool

    @property
    def parameters(self) -> dict[str, dict[str, Any]]:
        """The schema of each tool's arguments, by its name."""
        functions = (tool["function"] for tool in self.definitions)
        return {function["name"]: function.get("parameters") or NO_ARGUMENTS for function in functions}


@dataclass(frozen=True, kw_only=True)
class Conversation:
    messages: Sequence[Message]
    tools: Tools | None = None
    guide: Guide | None = None
    # None leaves these two to the template.
    thinks: bool | None = None
    effort: str | None = None
    # None leaves it to the image.
    separate_reasoning: bool | None = True
    # The answer goes on from the last message's text.
    continues: bool = False
    variables: Mapping[str, Any] = field(default_factory=dict)
    adds_bos: bool = False


def function_tool(name: str, description: str | None, parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    function = {"name": name, "description": description or "", "parameters": parameters or NO_ARGUMENTS}
    return {"type": "function", "function": function}


def callable_tools(
    definitions: Sequence[Mapping[str, Any]],
    mode: Literal["auto", "none", "required"],
    *,
    among: Collection[str] | None = None,
    chosen: str | None = None,
    several: bool,
) -> Tools | None:
    """The tools that the model may call, if any."""
    names = {tool["function"]["name"] for tool in definitions}
    if unknown := next((name for name in ([chosen] if chosen else among or ()) if name not in names), None):
        raise invalid("tool_choice", f"it calls for `{unknown[:200]}`; list that under `tools`.")
    allowed = [tool for tool in definitions if among is None or tool["function"]["name"] in among]
    if mode == "required" and not allowed:
        raise invalid("tool_choice", "it calls for a tool; list that under `tools`.")
    return Tools(allowed, mode == "required", chosen, several) if allowed and mode != "none" else None


def as_turns(pieces: Sequence[Message], *, joined_roles: Collection[str]) -> list[Message]:
    """Templates take a turn as one message, where the newer protocols have a piece for each part of it."""
    turns: list[Message] = []
    for role, group in groupby(pieces, lambda piece: piece.role):
        run = list(group)
        if role in joined_roles and len(run) > 1:
            content = "\n".join(piece.content for piece in run if piece.content)
            reasoning = "\n".join(piece.reasoning for piece in run if piece.reasoning)
            run = [Message(role, content, reasoning, [call for piece in run for call in piece.calls])]
        turns += run
    return turns
