"""The model's chat template, rendered in a sandbox with the helpers that transformers gives it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from jinja2 import Template, TemplateSyntaxError, meta

from trtbake_server.chat_templates import sandbox, template_sources
from trtbake_server.gateway.errors import ApiError

SET_ONE = "Use /v1/completions, or set `chat_template` in models.yaml and rebuild."
SAMPLE = {"role": "user", "content": "sample-question"}


def _as_parts(message: Mapping[str, Any]) -> Mapping[str, Any]:
    content = message.get("content")
    return {**message, "content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


class ChatTemplate:
    def __init__(self, folder: Path, special_tokens: Mapping[str, str]) -> None:
        environment, sources, self._special_tokens = sandbox(), template_sources(folder), special_tokens
        self.tool_source = sources.get("tool_use") or sources.get("default", "")
        self.takes_tools = self._wants_parts = False
        self._templates: dict[str, Template] = {}
        # Why there is no chat, if there is none. Plain completions work either way.
        self.defect = "" if "default" in sources else "This model has no chat template."
        try:
            self._templates = {
                name: environment.from_string(sources[name]) for name in {"default", "tool_use"} & {*sources}
            }
            parsed = environment.parse(self.tool_source)
            self.takes_tools = "tools" in meta.find_undeclared_variables(parsed)
        except TemplateSyntaxError as error:
            self.defect = f"This model's chat template is not valid Jinja (line {error.lineno}: {error.message})."
        # A processor's template may loop over the content, and would then silently leave out a string.
        self._wants_parts = not self._shows(SAMPLE) and self._shows(_as_parts(SAMPLE))

    def _shows(self, message: Mapping[str, Any]) -> bool:
        with suppress(ApiError):
            return SAMPLE["content"] in self.render([message])
        return False

    def require(self) -> None:
        if self.defect:
            raise ApiError(f"{self.defect} {SET_ONE}", code="no_chat_template", param="messages")

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        return "".join(self.generate(messages, tools, variables))

    def generate(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None,
        variables: Mapping[str, Any] | None,
    ) -> Iterator[str]:
        """The prompt bit by bit, so that one that is too long needn't be written to its end."""
        self.require()
        template = (self._templates.get("tool_use") if tools else None) or self._templates["default"]
        context = {**self._special_tokens, "add_generation_prompt": True, "documents": None, **(variables or {})}
        if self._wants_parts:
            messages = list(map(_as_parts, messages))
        try:
            yield from template.generate({**context, "messages": messages, "tools": tools or None})
        except Exception as error:  # The template is the model's code, and may fail in any way on odd messages.
            message = f"The model's chat template refuses these messages: {str(error)[:1000]}"
            raise ApiError(message, code="invalid_messages", param="messages") from error
