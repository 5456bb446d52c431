"""/v1/chat/completions."""

from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import Field

from trtbake_server.gateway.choice import Delta
from trtbake_server.gateway.content import NO_MEDIA, JoinedText
from trtbake_server.gateway.conversation import Conversation, Guide, Message, ToolCall, Tools, callable_tools
from trtbake_server.gateway.errors import invalid
from trtbake_server.gateway.events import Arguments, Call, Reasoning, Text
from trtbake_server.gateway.preparing import PreparedRequest, RequestPreparer
from trtbake_server.gateway.protocols.choices import ChoicesRequest, ChoicesWriter
from trtbake_server.gateway.protocols.writer import Writer
from trtbake_server.gateway.schema import Alternatives, Body, Effort, Items, Part, PromptPart
from trtbake_server.gateway.scores import described

TOOL_SHAPE = '{"type": "function", "function": {"name": ...}}'


class CalledFunction(Part):
    name: str
    arguments: str = ""


class ChatCall(PromptPart):
    id: str
    function: CalledFunction


class ChatMessage(PromptPart):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: JoinedText = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: Items[ChatCall] = Field(default_factory=list)
    tool_call_id: str | None = None

    def message(self) -> Message:
        calls = [ToolCall(call.id, call.function.name, call.function.arguments) for call in self.tool_calls]
        reasoning = self.reasoning_content or self.reasoning
        return Message(self.role, self.content, reasoning, calls, self.tool_call_id, self.model_extra or {})


ChatMessages = Annotated[Items[Annotated[ChatMessage, NO_MEDIA]], Field(min_length=1)]


class ChatPrompt(Body):
    """The fields that make the prompt. /tokenize takes them too."""

    messages: ChatMessages
    # Left as they were sent, since the order of their keys reaches the prompt.
    tools: Items[Any] = Field([])
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Effort | None = None
    separate_reasoning: bool | None = None
    chat_template_kwargs: dict[str, Any] = Field({})
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    add_special_tokens: bool = False

    def as_conversation(self, guide: Guide | None) -> Conversation:
        if self.continue_final_message and self.add_generation_prompt:
            raise invalid(
                "add_generation_prompt", "it starts a new message, and `continue_final_message` rules that out."
            )
        effort, separate = self.reasoning_effort, self.separate_reasoning
        opening = {} if self.add_generation_prompt is None else {"add_generation_prompt": self.add_generation_prompt}
        return Conversation(
            messages=[message.message() for message in self.messages],
            tools=self._tools(),
            guide=guide,
            effort=effort,
            separate_reasoning=True if separate is None and effort not in (None, "none") else separate,
            continues=self.continue_final_message,
            variables=opening | self.chat_template_kwargs,
            adds_bos=self.add_special_tokens,
        )

    def _tools(self) -> Tools | None:
        for place, tool in enumerate(self.tools):
            _name(tool, f"tools.{place}")
        choice, several = self.tool_choice, self.parallel_tool_calls
        if choice in ("auto", "none", "required"):
            return callable_tools(self.tools, choice, several=several)
        match choice:
            case {"type": "allowed_tools", "allowed_tools": {"mode": "auto" | "required" as mode, "tools": [*listed]}}:
                names = {_name(tool, "tool_choice.allowed_tools.tools") for tool in listed}
                return callable_tools(self.tools, mode, among=names, several=several)
        return callable_tools(self.tools, "required", chosen=_name(choice, "tool_choice"), several=several)


def _name(tool: Any, param: str) -> str:
    function = tool.get("function") if isinstance(tool, dict) and tool.get("type") == "function" else None
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str) or not name:
        others = '"auto", "none", "required", {"type": "allowed_tools", ...} or ' if param == "tool_choice" else ""
        raise invalid(param, f"give {others}{TOOL_SHAPE}.")
    if not isinstance(function.get("parameters") or {}, dict):
        raise invalid(param, "`parameters` must be a JSON Schema object.")
    return name


class ChatRequest(ChatPrompt, ChoicesRequest):
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None


def prepare(preparer: RequestPreparer, body: bytes) -> tuple[PreparedRequest, Writer]:
    request = preparer.parse(ChatRequest, body)
    if request.top_logprobs and not request.logprobs:
        raise invalid("top_logprobs", "it needs `logprobs: true`.")
    prepared = preparer.answer(request, request.as_conversation(request.guide()))
    return prepared, ChatWriter(prepared, request)


class ChatWriter(ChoicesWriter):
    def __init__(self, prepared: PreparedRequest, request: ChatRequest) -> None:
        kind = "chat.completion.chunk" if request.stream else "chat.completion"
        super().__init__(prepared, request, prefix="chatcmpl", kind=kind)
        self._call_counts: Counter[int] = Counter()

    def _beside_choices(self) -> dict[str, Any]:
        return {"prompt_token_ids": self._prepared.prompts[0]} if self._request.return_token_ids else {}

    def _content(self, delta: Delta, *, is_first: bool) -> dict[str, Any]:
        logprobs = None
        if self._request.alternatives is not None:
            logprobs = {"content": [described(token) for token in delta.scores], "refusal": None}
        return {"delta" if self._request.stream else "message": self._message(delta, is_first), "logprobs": logprobs}

    def _message(self, delta: Delta, is_first: bool) -> dict[str, Any]:
        text, reasoning = "", ""
        calls: dict[int, dict[str, Any]] = {}
        for event in delta.events:
            if isinstance(event, Text):
                text += event.text
            elif isinstance(event, Reasoning):
                reasoning += event.text
            elif isinstance(event, Call):
                function = {"name": event.name, "arguments": ""}
                calls[self._call_counts[delta.index]] = {"id": event.id, "type": "function", "function": function}
                self._call_counts[delta.index] += 1
            elif isinstance(event, Arguments):
                call = calls.setdefault(self._call_counts[delta.index] - 1, {"function": {"arguments": ""}})
                call["function"]["arguments"] += event.text
        message: dict[str, Any] = {"content": text} if text else {}
        if is_first:
            message = {"role": "assistant", "content": text or (None if calls else ""), "refusal": None}
        if reasoning:
            # Clients know it by one name or the other.
            message["reasoning_content"] = message["reasoning"] = reasoning
        if calls:
            numbered = [{"index": index, **call} for index, call in calls.items()]
            message["tool_calls"] = numbered if self._request.stream else list(calls.values())
        return message
