"""/v1/completions."""

from collections import Counter
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

from trtbake_server.gateway.choice import Delta
from trtbake_server.gateway.errors import invalid
from trtbake_server.gateway.events import Text
from trtbake_server.gateway.preparing import PreparedRequest, RequestPreparer
from trtbake_server.gateway.protocols.choices import ChoicesRequest, ChoicesWriter
from trtbake_server.gateway.protocols.writer import Writer
from trtbake_server.gateway.schema import INT32_MAX, MOST_CHOICES, Alternatives
from trtbake_server.gateway.scores import ScoredToken, token_name


def _as_several(prompt: Any) -> Any:
    def is_one(value: Any) -> bool:
        return isinstance(value, str) or (isinstance(value, list) and {int}.issuperset(map(type, value)))

    if is_one(prompt):
        return [prompt]
    # More are refused for their number.
    if isinstance(prompt, list) and all(map(is_one, prompt[:MOST_CHOICES])):
        return prompt
    raise ValueError("give a string, a list of token ids, or a list of either")


class CompletionRequest(ChoicesRequest):
    prompt_field = "prompt"

    prompt: Annotated[list[str | list[int]], PlainValidator(_as_several)]
    max_tokens: Annotated[int, Field(ge=0, le=INT32_MAX)] | None = None
    echo: bool = False
    logprobs: Annotated[Alternatives | None, BeforeValidator(lambda count: None if count is False else count)] = None
    add_special_tokens: bool = True

    @property
    def alternatives(self) -> int | None:
        return self.logprobs

    @property
    def scores_prompt(self) -> bool:
        return self.echo and self.logprobs is not None


def prepare(preparer: RequestPreparer, body: bytes) -> tuple[PreparedRequest, Writer]:
    request = preparer.parse(CompletionRequest, body)
    if (count := len(request.prompt) * request.n) > MOST_CHOICES:
        raise invalid("prompt", f"this asks for {count} choices; split it into at most {MOST_CHOICES} each.")
    if request.answer_limit == 0 and not request.echo:
        raise invalid("max_tokens", "without `echo` it must be greater than or equal to 1.")
    prepared = preparer.continuation(
        request, request.prompt, request.guide(), adds_bos=request.add_special_tokens, echoes=request.echo
    )
    return prepared, CompletionWriter(prepared, request)


class CompletionWriter(ChoicesWriter):
    def __init__(self, prepared: PreparedRequest, request: CompletionRequest) -> None:
        super().__init__(prepared, request, prefix="cmpl", kind="text_completion")
        self._offsets: Counter[int] = Counter()

    def _content(self, delta: Delta, *, is_first: bool) -> dict[str, Any]:
        text = "".join([event.text for event in delta.events if isinstance(event, Text)])
        return {"text": text, "logprobs": None if self._request.alternatives is None else self._logprobs(delta)}

    def _logprobs(self, delta: Delta) -> dict[str, Any]:
        offsets = []
        for token in delta.scores:
            offsets.append(self._offsets[delta.index])
            self._offsets[delta.index] += token.length
        return {
            "tokens": [token_name(token.spelling) for token in delta.scores],
            "token_logprobs": [token.logprob for token in delta.scores],
            "top_logprobs": [_likeliest(token) for token in delta.scores],
            "text_offset": offsets,
        }


def _likeliest(token: ScoredToken) -> dict[str, float] | None:
    """The chosen token is always among them. Of two that are spelled alike, the likelier counts."""
    if token.logprob is None:
        return None
    likeliest: dict[str, float] = {}
    for spelling, logprob in [*token.alternatives, (token.spelling, token.logprob)]:
        likeliest.setdefault(token_name(spelling), logprob)
    return likeliest
