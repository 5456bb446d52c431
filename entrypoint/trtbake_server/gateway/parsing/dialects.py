"""How each family of models marks its reasoning and its calls. The chat template tells which applies."""

from collections.abc import Mapping
from dataclasses import dataclass

from trtbake_server.gateway.parsing import harmony, json_calls, keyword_calls, reasoning
from trtbake_server.gateway.parsing.calls import CallSyntax

THINK_TAGS, MISTRAL_THINK_TAGS = ("<think>", "</think>"), ("[THINK]", "[/THINK]")
FAMILIES = "Hermes, Qwen, Qwen3-Coder, Llama 3 and 4, Mistral, DeepSeek, GLM, Nemotron 3 and gpt-oss"
# The first whose texts are all in the template. Several other families write `<function=` in ways of their own.
SIGNS: tuple[tuple[tuple[str, ...], CallSyntax | None], ...] = (
    (("<function=", "<tool_call>"), keyword_calls.QWEN_CODER),
    (("<function=",), None),
    (("<arg_key>", "<tool_call>"), keyword_calls.GLM),
    (("<tool_call>",), json_calls.HERMES),
    (("[TOOL_CALLS]",), json_calls.MISTRAL),
    ((json_calls.SEPARATOR,), json_calls.DEEPSEEK),
    (("<|header_start|>",), keyword_calls.LLAMA_4),
    (("<|python_start|>",), keyword_calls.LLAMA_4),
    (("ipython",), json_calls.LLAMA_3),
)


@dataclass(frozen=True)
class Dialect:
    calls: CallSyntax | None = None
    reasoning_tags: tuple[str, str] | None = None
    # Whether the template knows of reasoning. Some models think although it does not.
    thinks: bool = False
    # gpt-oss writes reasoning, calls and text as messages in channels, and has no inline form.
    always_separate: bool = False

    @property
    def reads_calls(self) -> bool:
        return self.always_separate or bool(self.calls)

    @property
    def end_marks(self) -> tuple[str, ...]:
        """Tokens that end an answer, though not every copy of the model lists them."""
        return harmony.ANSWER_ENDS if self.always_separate else ()

    @property
    def inner_marks(self) -> tuple[str, ...]:
        """Tokens that an answer goes on after, though some copies of the model close a turn with them."""
        return (harmony.END,) if self.always_separate else ()

    @property
    def efforts(self) -> Mapping[str, str]:
        """What the template gets for the efforts that the model doesn't know."""
        return harmony.EFFORTS if self.always_separate else {}

    def with_thinking_off(self, prompt: str) -> str:
        """Only for a family whose template has no switch for that."""
        return prompt + harmony.NO_THOUGHT if self.always_separate and prompt.endswith(harmony.TURN) else prompt

    def without_reasoning(self, prompt: str, tool: str | None = None) -> str:
        """A guide holds from the first token on, so the prompt must lead to the answer or to `tool`'s arguments."""
        if self.always_separate and prompt.endswith(harmony.TURN):
            return prompt + harmony.header_for(tool)
        if self.reasoning_tags and reasoning.opening_in(prompt, self.reasoning_tags[0]):
            return f"{prompt}\n{self.reasoning_tags[1]}\n\n"
        return prompt


# For text that is no chat.
PLAIN = Dialect()


def dialect_of(template: str) -> Dialect:
    if harmony.CHANNEL in template:
        return Dialect(thinks=True, always_separate=True)
    calls = next((syntax for signs, syntax in SIGNS if all(sign in template for sign in signs)), None)
    tags = MISTRAL_THINK_TAGS if MISTRAL_THINK_TAGS[0] in template else THINK_TAGS
    return Dialect(calls, tags, thinks=any(tag in template for tag in tags))
