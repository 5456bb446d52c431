"""What the request bodies of all protocols share. A null counts as an absent field."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import from_json

from trtbake_server.gateway.content import NotText
from trtbake_server.gateway.errors import ApiError, invalid, unsupported
from trtbake_server.gateway.vocabulary import too_long

MOST_CHOICES = 128
MOST_FIELDS = 1000
INT32_MAX = 2**31 - 1
# They describe the caller, its account or a cache, and can't change the answer.
IGNORED = {
    *("user", "user_profile_id", "workspace_id", "safety_identifier", "metadata", "client_metadata", "request_id"),
    *("store", "service_tier", "speed", "priority", "inference_geo", "prediction", "max_tool_calls", "stream_options"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_control"),
    *("billing_policy", "diagnostics", "storage_routing"),
}
# A parameter that isn't implemented may have a value that asks for nothing. That is an empty one, except for these.
NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("best_of", "num_beams", "length_penalty", "typical_p", "tfs_z", "repeat_penalty"), (1,)),
    **dict.fromkeys(("do_sample", "include_reasoning", "spaces_between_special_tokens"), (True,)),
    **dict.fromkeys(("enable_thinking", "think", "thinking", "prompt_logprobs"), ()),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "verbosity": ("medium",),
    "function_call": ("none", "auto"),
    "context_management": ([], {}, {"edits": []}, {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}),
}
# How the fields start in which other servers take an adapter's path, id or weights.
ADAPTER_FIELDS = ("lora", "adapter")
CHOOSE_BY_NAME = "Leave it out, and give an adapter's name as `model`. GET /v1/models lists them."


def _biases(given: Any) -> dict[int, float]:
    def pairs() -> Iterator[tuple[int, float]]:
        for token, bias in given.items():
            if not (token.isdecimal() and len(token) < 10 and type(bias) in (int, float) and -100 <= bias <= 100):
                raise ValueError(f"`{token[:40]}` must be a token id, with a number from -100 to 100")
            yield int(token), bias

    if not isinstance(given, dict):
        raise ValueError('give numbers by token id, such as {"504": -100}')
    return dict(pairs())


Item = TypeVar("Item")
# pydantic would otherwise go on to describe each of a million wrong items.
Items = Annotated[list[Item], Field(fail_fast=True)]
Count = Annotated[int, Field(ge=1, le=INT32_MAX)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Alternatives = Annotated[int, Field(ge=0, le=20)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
StopStrings = Annotated[
    Items[Annotated[str, Field(max_length=1000)]],
    Field(max_length=32),
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]


class Part(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if len(data) > MOST_FIELDS:
            raise ApiError(f"An object of the body has {len(data)} fields; at most {MOST_FIELDS}.", code="invalid_body")
        return {key: value for key, value in data.items() if value is not None}


class PromptPart(Part):
    """Takes up some of the prompt, so a request with too many is refused before all are read."""

    # Its text, and what sets it apart from the next.
    least_tokens: ClassVar[int] = 2

    @model_validator(mode="before")
    @classmethod
    def _counted(cls, data: Any, info: ValidationInfo) -> Any:
        count: Any = info.context
        count["tokens"] += cls.least_tokens
        if count["tokens"] > count["limit"]:
            raise too_long(f"at least {count['tokens']}", count["limit"], count["param"])
        return data


class Body(Part):
    # The field that holds the prompt.
    prompt_field: ClassVar[str] = "messages"

    # Where it is absent, the gateway puts in the base's name.
    model: str = ""


class Request(Body):
    """Asks for a generation. A protocol gives these fields its own names."""

    max_tokens: Count | None = None
    min_tokens: Annotated[int, Field(ge=0, le=INT32_MAX)] = 0
    n: Annotated[int, Field(ge=1, le=1)] = 1
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, le=INT32_MAX)] | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = None
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    logit_bias: Annotated[dict[int, float], PlainValidator(_biases)] = {}
    bad_words: Annotated[Items[Annotated[str, Field(max_length=100)]], Field(max_length=512)] = []
    stop: StopStrings = []
    stop_token_ids: Annotated[Items[int], Field(max_length=32)] = []
    include_stop_str_in_output: bool = False
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    # -1 keeps as many as fit.
    truncate_prompt_tokens: Annotated[int, Field(ge=-1, le=INT32_MAX)] = 0
    stream: bool = False

    @property
    def answer_limit(self) -> int | None:
        return self.max_tokens

    @property
    def alternatives(self) -> int | None:
        """How many of the likeliest tokens to give beside each one. None asks for no log probabilities at all."""
        return None

    @property
    def scores_field(self) -> str:
        """The one that asks for log probabilities."""
        return "logprobs"

    @property
    def scores_prompt(self) -> bool:
        return False


Kind = TypeVar("Kind", bound=Body)


def parse(kind: type[Kind], body: bytes, prompt_limit: int, *, multimodal: bool = False) -> Kind:
    try:
        data = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(f"The body is not valid JSON: {error}.", code="invalid_json") from None
    if not isinstance(data, dict):
        raise ApiError('The body must be a JSON object, such as {"model": ...}.', code="invalid_json")
    try:
        request = kind.model_validate(data, context={"tokens": 0, "limit": prompt_limit, "param": kind.prompt_field})
    except ValidationError as error:
        raise _first_fault(error, multimodal=multimodal) from None
    for name, value in (request.model_extra or {}).items():
        if name not in IGNORED and not (value in NEUTRAL[name] if name in NEUTRAL else not value):
            fix = CHOOSE_BY_NAME if name.startswith(ADAPTER_FIELDS) else "Leave it out."
            raise unsupported(name[:200], f"this server has no such parameter or doesn't implement it. {fix}")
    return request


def _first_fault(error: ValidationError, *, multimodal: bool) -> ApiError:
    first = error.errors(include_input=False, include_url=False)[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), NotText):
        return invalid(".".join(map(str, (*first["loc"], *cause.place))), cause.reason(multimodal=multimodal))
    reason = "Input should be an object" if first["type"] in ("model_type", "model_attributes_type") else first["msg"]
    return invalid(".".join(map(str, first["loc"])), f"{reason.removeprefix('Value error, ')[:400]}.")
