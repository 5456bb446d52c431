"""Write a conversation as a prompt, and tell what kind of answer that will get."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic_core import to_json

from trtbake_server.gateway import guiding, history
from trtbake_server.gateway.conversation import Conversation, Guide, Message, Tools
from trtbake_server.gateway.errors import invalid, unsupported
from trtbake_server.gateway.vocabulary import Vocabulary, too_long

# Templates write all tools in one go, and slowly. Those that could only fit at this density are refused before.
MOST_TOOL_BYTES_PER_TOKEN = 32
# Put after the last message's text, to find where that ends in the prompt.
GO_ON_HERE = "GO-ON-FROM-HERE-5f0c2e"


@dataclass(frozen=True)
class Prompt:
    text: str
    tools: Tools | None
    guide: Guide | None
    # What the guide makes the model write.
    guided: Literal["text", "arguments", "calls", "calls_or_text"] | None


class Prompter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._template = vocabulary, vocabulary.template
        self._dialect = vocabulary.dialect
        self._history_form = history.form_of(self._template)

    def prompt(self, conversation: Conversation, limit: int, param: str, *, will_be_cut: bool = False) -> Prompt:
        """One that is far over `limit` tokens is refused on the way, unless it will be cut."""
        self._template.require()
        tools = conversation.tools and self._usable(conversation.tools, limit)
        messages, plan = conversation.messages, _plan(tools, conversation.guide)
        if plan.guided == "calls_or_text":
            messages = _with_instruction(messages, guiding.CALLS_OR_ANSWER)
        switches = _thinking_variables(conversation, self._dialect.efforts, is_guided=bool(plan.guide))
        variables = {**switches, **conversation.variables}
        parts = self._rendered(messages, conversation, variables)
        text = "".join(parts) if will_be_cut else self._vocabulary.join_within(parts, limit, param)
        if conversation.continues:
            text, found, _ = text.rpartition(GO_ON_HERE)
            if not found:
                raise invalid(param, "the chat template leaves out the last message, so it can't be continued.")
        if plan.guide:
            text = self._dialect.without_reasoning(text, tools.chosen if tools else None)
        elif variables.get("enable_thinking") is False:
            text = self._dialect.with_thinking_off(text)
        return replace(plan, text=text)

    def _usable(self, tools: Tools, limit: int) -> Tools:
        if (size := len(to_json(tools.definitions))) > limit * MOST_TOOL_BYTES_PER_TOKEN:
            raise too_long(f"at least {size // MOST_TOOL_BYTES_PER_TOKEN}", limit, "tools")
        # gpt-oss makes one call in a turn, and with its name known it can be led into the form that it was trained on.
        prefers_a_name = self._dialect.always_separate or not self._template.takes_tools
        if prefers_a_name and tools.required and len(tools.definitions) == 1:
            return replace(tools, chosen=next(iter(tools.parameters)))
        if not (self._template.takes_tools or tools.chosen):
            reason = "this model's chat template ignores them. Leave them out, or set `chat_template` in models.yaml."
            raise unsupported("tools", reason)
        return tools

    def _rendered(
        self, messages: Sequence[Message], conversation: Conversation, variables: Mapping[str, Any]
    ) -> Iterator[str]:
        if conversation.continues:
            variables = {**variables, "add_generation_prompt": False}
            messages = [*messages[:-1], replace(messages[-1], content=messages[-1].content + GO_ON_HERE)]
        tools = self._history_form.tools(conversation.tools.definitions) if conversation.tools else None
        return self._template.generate(self._history_form.messages(messages), tools, variables)


def _plan(tools: Tools | None, answer: Guide | None) -> Prompt:
    if tools and tools.required:
        return Prompt("", tools, guiding.forced_call(tools), "arguments" if tools.chosen else "calls")
    if tools and answer:
        return Prompt("", tools, guiding.calls_or_answer(tools, answer), "calls_or_text")
    return Prompt("", tools, answer, "text" if answer else None)


def _thinking_variables(conversation: Conversation, efforts: Mapping[str, str], *, is_guided: bool) -> dict[str, Any]:
    effort, thinks = conversation.effort, conversation.thinks
    # A guide applies from the first token, which leaves no room for reasoning.
    if is_guided or effort == "none":
        thinks = False
    elif effort and thinks is None:
        thinks = True
    # Qwen's name for the switch, and DeepSeek's. Several templates refuse an effort of "none".
    switches = {} if thinks is None else {"enable_thinking": thinks, "thinking": thinks}
    level = efforts.get("none") if thinks is False else effort and efforts.get(effort, effort)
    return {**switches, "reasoning_effort": level} if level else switches


def _with_instruction(messages: Sequence[Message], instruction: str) -> list[Message]:
    first, *rest = messages
    if first.role in history.INSTRUCTING_ROLES:
        return [replace(first, content=f"{first.content}\n\n{instruction}"), *rest]
    return [Message("system", instruction), *messages]
