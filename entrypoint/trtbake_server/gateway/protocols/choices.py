"""What /v1/chat/completions and /v1/completions share: their parameters, and replies that are a list of choices."""

import secrets
import time
from abc import abstractmethod
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from pydantic_core import from_json

from trtbake_server.gateway.choice import Delta
from trtbake_server.gateway.conversation import ANY_OBJECT, Guide
from trtbake_server.gateway.errors import ApiError, invalid, unsupported
from trtbake_server.gateway.preparing import PreparedRequest
from trtbake_server.gateway.protocols.writer import Writer, compact
from trtbake_server.gateway.schema import MOST_CHOICES, Count, Items, Part, Request


class StreamOptions(Part):
    # pydantic would otherwise copy the default for each request.
    model_config = ConfigDict(frozen=True)

    include_usage: bool = False
    continuous_usage_stats: bool = False


class JsonSchema(Part):
    definition: dict[str, Any] = Field(alias="schema")


class ResponseFormat(Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class StructuredOutputs(Part):
    definition: Any = Field(None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: Items[str] | None = None


class ChoicesRequest(Request):
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    max_completion_tokens: Count | None = None
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    # vLLM's earlier names for the parts of `structured_outputs`.
    guided_json: Any = None
    guided_regex: str | None = None
    guided_choice: Items[str] | None = None
    stream_options: StreamOptions = StreamOptions()
    return_token_ids: bool = False

    @property
    def answer_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def guide(self) -> Guide | None:
        guides = [
            Guide("json_schema", self._format_schema(), "response_format"),
            Guide("json_schema", _schema(self.guided_json, "guided_json"), "guided_json"),
            Guide("regex", self.guided_regex or None, "guided_regex"),
            Guide("choice", self.guided_choice or None, "guided_choice"),
        ]
        if outputs := self.structured_outputs:
            if other := next((name for name, value in (outputs.model_extra or {}).items() if value), None):
                raise unsupported(f"structured_outputs.{other[:200]}", "give `json`, `regex` or `choice`.")
            guides += [
                Guide("json_schema", _schema(outputs.definition, "structured_outputs.json"), "structured_outputs.json"),
                Guide("json_schema", ANY_OBJECT if outputs.json_object else None, "structured_outputs.json_object"),
                Guide("regex", outputs.regex, "structured_outputs.regex"),
                Guide("choice", outputs.choice, "structured_outputs.choice"),
            ]
        given = [guide for guide in guides if guide.definition is not None]
        if len(given) > 1:
            raise invalid(given[1].param, f"an answer has one form, and `{given[0].param}` gives it. Leave one out.")
        return given[0] if given else None

    def _format_schema(self) -> dict[str, Any] | None:
        if not (wanted := self.response_format) or wanted.type == "text":
            return None
        if wanted.type == "json_object":
            return ANY_OBJECT
        if not wanted.json_schema:
            raise invalid("response_format.json_schema", 'give {"name": ..., "schema": {...}}.')
        return wanted.json_schema.definition


def _schema(given: Any, param: str) -> Any:
    try:
        definition = from_json(given) if isinstance(given, str) else given
    except ValueError as error:
        raise invalid(param, f"it is not valid JSON: {error}.") from None
    if given is not None and not isinstance(definition, dict):
        raise invalid(param, "give a JSON Schema object, or its text.")
    return definition


class ChoicesWriter(Writer):
    def __init__(self, prepared: PreparedRequest, request: ChoicesRequest, *, prefix: str, kind: str) -> None:
        super().__init__(prepared)
        self._request = request
        envelope = {"id": f"{prefix}-{secrets.token_hex(16)}", "object": kind, "created": int(time.time())}
        # It starts every chunk, so it is serialized once.
        self._envelope = compact({**envelope, "model": request.model}).removesuffix("}")
        self._begun: set[int] = set()
        self._gathered = [Delta(index) for index in range(len(prepared.generations))]

    @abstractmethod
    def _content(self, delta: Delta, *, is_first: bool) -> dict[str, Any]:
        """A choice's text and log probabilities."""

    def _beside_choices(self) -> dict[str, Any]:
        """What the document has besides, or the first chunk."""
        return {}

    def _write(self, delta: Delta) -> str:
        if not self._request.stream:
            whole = self._gathered[delta.index]
            whole.events += delta.events
            whole.tokens += delta.tokens
            whole.scores += delta.scores
            return ""
        if not (delta.events or delta.scores or (delta.tokens and self._request.return_token_ids)):
            return ""
        fields: dict[str, Any] = {"choices": [self._choice(delta, is_first=delta.index not in self._begun)]}
        if not self._begun:
            fields |= self._beside_choices()
        self._begun.add(delta.index)
        options = self._request.stream_options
        if options.include_usage or options.continuous_usage_stats:
            return self._chunk(**fields, usage=self._usage() if options.continuous_usage_stats else None)
        return self._chunk(**fields)

    def end(self) -> str:
        if not self._request.stream:
            choices = [self._choice(whole, is_first=True) for whole in self._gathered]
            return self._document(choices=choices, usage=self._usage(), **self._beside_choices())
        last = self._chunk(choices=[], usage=self._usage()) if self._request.stream_options.include_usage else ""
        return f"{last}data: [DONE]\n\n"

    def error_event(self, error: ApiError) -> str:
        return f"data: {error.body()}\n\n"

    def _document(self, **fields: Any) -> str:
        return f"{self._envelope},{compact(fields)[1:]}"

    def _chunk(self, **fields: Any) -> str:
        return f"data: {self._document(**fields)}\n\n"

    def _choice(self, delta: Delta, *, is_first: bool) -> dict[str, Any]:
        choice = {"index": delta.index, **self._content(delta, is_first=is_first)}
        choice["finish_reason"] = end.reason if (end := delta.end) else None
        if self._request.return_token_ids:
            choice["token_ids"] = delta.tokens
            if is_first:
                choice["prompt_token_ids"] = self._prepared.generations[delta.index].prompt
        return choice

    def _usage(self) -> dict[str, Any]:
        usage = self.usage
        return {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "total_tokens": usage.prompt + usage.completion,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }
