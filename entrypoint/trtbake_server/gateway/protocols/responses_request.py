"""/v1/responses, without stored state: what it takes."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from trtbake_server.gateway.content import NO_MEDIA, JoinedText
from trtbake_server.gateway.conversation import (
    ANY_OBJECT,
    Conversation,
    Guide,
    Message,
    ToolCall,
    Tools,
    as_turns,
    callable_tools,
    function_tool,
)
from trtbake_server.gateway.errors import invalid, unsupported
from trtbake_server.gateway.schema import Alternatives, Count, Effort, Items, Part, PromptPart, Request

NO_STATE = "this server stores nothing. Send the whole conversation as `input`."


class MessageItem(PromptPart):
    role: Literal["system", "developer", "user", "assistant"]
    content: JoinedText = ""

    def message(self) -> Message:
        return Message(self.role, self.content)


class ReasoningItem(PromptPart):
    content: JoinedText = ""
    summary: JoinedText = ""

    def message(self) -> Message:
        return Message("assistant", reasoning=self.content or self.summary)


class CallItem(PromptPart):
    call_id: str
    name: str
    arguments: str = ""

    def message(self) -> Message:
        return Message("assistant", calls=[ToolCall(self.call_id, self.name, self.arguments)])


class OutputItem(PromptPart):
    call_id: str
    output: JoinedText = ""

    def message(self) -> Message:
        return Message("tool", self.output, call_id=self.call_id)


InputItem = Annotated[
    Annotated[MessageItem, Tag("message")]
    | Annotated[ReasoningItem, Tag("reasoning")]
    | Annotated[CallItem, Tag("function_call")]
    | Annotated[OutputItem, Tag("function_call_output")],
    Discriminator(
        lambda item: str(item.get("type") or "message") if isinstance(item, dict) else None,
        custom_error_type="unknown_item",
        custom_error_message="give a message, reasoning, function_call or function_call_output in full",
    ),
    NO_MEDIA,
]


class FunctionTool(PromptPart):
    type: Literal["function"]
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class TextFormat(Part):
    type: Literal["text", "json_object", "json_schema"] = "text"
    definition: dict[str, Any] | None = Field(None, alias="schema")


class TextOptions(Part):
    format: TextFormat | None = None
    verbosity: str = "medium"


class ReasoningOptions(Part):
    effort: Effort | None = None


class ResponseRequest(Request):
    prompt_field = "input"

    input: Annotated[
        Items[InputItem],
        BeforeValidator(lambda given: [{"role": "user", "content": given}] if isinstance(given, str) else given),
    ] = Field([])
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: Items[FunctionTool] = Field([])
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    include: Items[str] = Field([])
    top_logprobs: Alternatives = 0
    truncation: Literal["auto", "disabled"] = "disabled"
    chat_template_kwargs: dict[str, Any] = Field({})
    previous_response_id: Any = None
    stored_conversation: Any = Field(None, alias="conversation")

    @property
    def answer_limit(self) -> int | None:
        return self.max_output_tokens or self.max_tokens

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.top_logprobs or "message.output_text.logprobs" in self.include else None

    @property
    def scores_field(self) -> str:
        return "top_logprobs" if self.top_logprobs else "include"

    def as_conversation(self) -> Conversation:
        if self.previous_response_id or self.stored_conversation:
            raise unsupported("previous_response_id" if self.previous_response_id else "conversation", NO_STATE)
        pieces = [Message("system", self.instructions)] if self.instructions else []
        if not (pieces := pieces + [item.message() for item in self.input]):
            raise invalid("input", "give a string, or a list with at least one message.")
        for piece in pieces:
            # Many templates take only one such message, and `instructions` is another.
            piece.role = "system" if piece.role == "developer" else piece.role
        return Conversation(
            messages=as_turns(pieces, joined_roles=("system", "assistant")),
            tools=self._tools(),
            guide=self._guide(),
            effort=self.reasoning.effort if self.reasoning else None,
            variables=self.chat_template_kwargs,
        )

    def _tools(self) -> Tools | None:
        tools = [function_tool(tool.name, tool.description, tool.parameters) for tool in self.tools]
        match self.tool_choice:
            case "auto" | "none" | "required" as mode:
                return callable_tools(tools, mode, several=self.parallel_tool_calls)
            case {"type": "function", "name": str(name)} if name:
                return callable_tools(tools, "required", chosen=name, several=self.parallel_tool_calls)
            case {"type": "allowed_tools", "mode": "auto" | "required" as mode, "tools": [*listed]} if all(
                isinstance(tool, dict) and isinstance(tool.get("name"), str) for tool in listed
            ):
                names = {tool["name"] for tool in listed}
                return callable_tools(tools, mode, among=names, several=self.parallel_tool_calls)
        others = '{"type": "allowed_tools", ...} or {"type": "function", "name": ...}'
        raise invalid("tool_choice", f'give "auto", "none", "required", {others}.')

    def _guide(self) -> Guide | None:
        if self.text and self.text.verbosity != "medium":
            raise unsupported("text.verbosity", "this model has no such setting. Leave it out.")
        if not (self.text and (wanted := self.text.format)) or wanted.type == "text":
            return None
        if wanted.type == "json_schema" and wanted.definition is None:
            raise invalid("text.format.schema", "give a JSON Schema object.")
        return Guide("json_schema", ANY_OBJECT if wanted.type == "json_object" else wanted.definition, "text.format")
