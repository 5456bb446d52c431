"""The request bodies. A null counts as an absent field, and a field that isn't known here is refused."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import from_json

from trtbake_server.gateway.errors import ApiError, invalid, unsupported

MOST_CHOICES = 128
INT32_MAX = 2**31 - 1
# They describe the caller or its account, and don't change the answer.
IGNORED = {"user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "prediction"}
# Parameters that no engine here honours, with the value that asks for nothing. Clients send those unprompted.
NEUTRAL: dict[str, Any] = {
    "logprobs": False,
    "top_logprobs": 0,
    "logit_bias": {},
    "suffix": "",
    "best_of": 1,
    "modalities": ["text"],
    "reasoning_effort": "none",
    "min_p": 0,
    "length_penalty": 1,
    "use_beam_search": False,
    "skip_special_tokens": True,
}

Count = Annotated[int, Field(ge=1, le=INT32_MAX)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
StopString = Annotated[str, Field(max_length=1000)]


class Part(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class StreamOptions(Part):
    # pydantic would otherwise copy the default for each request.
    model_config = ConfigDict(frozen=True)

    include_usage: bool = False


class JsonSchema(Part):
    definition: dict[str, Any] = Field(alias="schema")


class ResponseFormat(Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class Request(Part):
    model: str
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    min_tokens: Annotated[int, Field(ge=0, le=INT32_MAX)] = 0
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, le=INT32_MAX)] | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = None
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Annotated[list[StopString], Field(max_length=32)] = []
    stop_token_ids: Annotated[list[int], Field(max_length=32)] = []
    ignore_eos: bool = False
    response_format: ResponseFormat | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    return_token_ids: bool = False

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_several(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop


class CompletionRequest(Request):
    prompt: list[str | list[int]]
    echo: bool = False

    @field_validator("prompt", mode="plain")
    @classmethod
    def _as_several(cls, prompt: Any) -> Any:
        def is_one(value: Any) -> bool:
            return isinstance(value, str) or (isinstance(value, list) and set(map(type, value)) <= {int})

        if is_one(prompt):
            return [prompt]
        if isinstance(prompt, list) and all(map(is_one, prompt)):
            return prompt
        raise ValueError("give a string, a list of token ids, or a list of either")


class CalledFunction(Part):
    name: str
    arguments: str


class ToolCall(Part):
    id: str
    function: CalledFunction


class Message(Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _as_text(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        texts = [part.get("text") if isinstance(part, dict) else None for part in content]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError('this model takes only text, as a string or as parts like {"type": "text", "text": "..."}')
        return "\n".join(map(str, texts))


class ChatRequest(Request):
    messages: Annotated[list[Message], Field(min_length=1)]
    # Left as they were sent, since the order of their keys reaches the prompt.
    tools: list[dict[str, Any]] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = {}


Body = TypeVar("Body", bound=Request)


def parse(kind: type[Body], body: bytes) -> Body:
    try:
        data = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(f"The body is not valid JSON: {error}.", code="invalid_json") from None
    if not isinstance(data, dict):
        raise ApiError('The body must be a JSON object, such as {"model": ...}.', code="invalid_json")
    try:
        request = kind.model_validate(data)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        reason = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise invalid(".".join(map(str, first["loc"])), f"{reason.removeprefix('Value error, ')}.") from None
    for name, value in (request.model_extra or {}).items():
        # With /v1/completions, `logprobs: 0` asks for the chosen token's.
        is_neutral = name in NEUTRAL and value == NEUTRAL[name] and (name != "logprobs" or value is False)
        if name not in IGNORED and not is_neutral:
            raise unsupported(name, "this server has no such parameter or doesn't implement it. Leave it out.")
    return request
