"""Anthropic's /v1/messages: what it takes."""

import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from trtbake_server.gateway.content import NO_MEDIA, JoinedText
from trtbake_server.gateway.conversation import (
    Conversation,
    Guide,
    Message,
    ToolCall,
    Tools,
    as_turns,
    callable_tools,
    function_tool,
)
from trtbake_server.gateway.errors import invalid
from trtbake_server.gateway.schema import Effort, Items, Part, PromptPart, Request, StopStrings


class TextBlock(PromptPart):
    least_tokens = 1

    type: Literal["text"]
    text: str

    def message(self, role: str) -> Message:
        return Message(role, self.text)


class ThinkingBlock(PromptPart):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""

    def message(self, role: str) -> Message:
        return Message(role, reasoning=self.thinking)


class CallBlock(PromptPart):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Any = Field({})

    def message(self, role: str) -> Message:
        return Message(role, calls=[ToolCall(self.id, self.name, json.dumps(self.input, ensure_ascii=False))])


class ResultBlock(PromptPart):
    type: Literal["tool_result"]
    tool_use_id: str
    content: JoinedText = ""

    def message(self, role: str) -> Message:
        return Message("tool", self.content, call_id=self.tool_use_id)


class Turn(PromptPart):
    least_tokens = 1

    role: Literal["system", "user", "assistant"]
    content: Annotated[
        Items[Annotated[TextBlock | ThinkingBlock | CallBlock | ResultBlock, Field(discriminator="type"), NO_MEDIA]],
        BeforeValidator(lambda given: [{"type": "text", "text": given}] if isinstance(given, str) else given),
    ]


class Tool(PromptPart):
    # The other types are tools that Anthropic runs or defines.
    type: Literal["custom"] = "custom"
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    input_schema: dict[str, Any]


class ToolChoice(Part):
    type: Literal["auto", "none", "any", "tool"]
    name: str = ""
    disable_parallel_tool_use: bool = False


class Thinking(Part):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]


class OutputFormat(Part):
    type: Literal["json_schema"]
    definition: dict[str, Any] = Field(alias="schema")


class OutputOptions(Part):
    effort: Effort | None = None
    format: OutputFormat | None = None


class MessageRequest(Request):
    messages: Annotated[Items[Turn], Field(min_length=1)]
    system: JoinedText = ""
    stop: StopStrings = Field([], alias="stop_sequences")
    tools: Items[Tool] = Field([])
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputOptions | None = None
    # The earlier name of `output_config.format`.
    output_format: OutputFormat | None = None
    chat_template_kwargs: dict[str, Any] = Field({})

    def as_conversation(self) -> Conversation:
        pieces = [Message("system", self.system)] if self.system else []
        for turn in self.messages:
            pieces += [block.message(turn.role) for block in turn.content] or [Message(turn.role)]
        messages = as_turns(pieces, joined_roles=("system", "user", "assistant"))
        form = (self.output_config and self.output_config.format) or self.output_format
        return Conversation(
            messages=messages,
            tools=self._tools(),
            guide=Guide("json_schema", form.definition, "output_config.format") if form else None,
            thinks=self.thinking.type != "disabled" if self.thinking else None,
            effort=self.output_config.effort if self.output_config else None,
            continues=messages[-1].role == "assistant" and not messages[-1].calls,
            variables=self.chat_template_kwargs,
        )

    def _tools(self) -> Tools | None:
        tools = [function_tool(tool.name, tool.description, tool.input_schema) for tool in self.tools]
        if not (choice := self.tool_choice):
            return callable_tools(tools, "auto", several=True)
        if choice.type == "tool" and not choice.name:
            raise invalid("tool_choice.name", "name the tool to call.")
        mode = choice.type if choice.type in ("auto", "none") else "required"
        chosen = choice.name if choice.type == "tool" else None
        return callable_tools(tools, mode, chosen=chosen, several=not choice.disable_parallel_tool_use)
