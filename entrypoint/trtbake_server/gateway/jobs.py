"""Turn a request into what the engine is asked for, or refuse it."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trtbake_server.gateway import conversation, schema, tool_calls
from trtbake_server.gateway.engine import TritonModel
from trtbake_server.gateway.errors import ApiError, invalid, unsupported
from trtbake_server.gateway.generation import Generation, Setting
from trtbake_server.gateway.vocabulary import Vocabulary
from trtbake_server.manifest import Manifest

# Dividing the logits by less than this overflows, and could only pick the likeliest token anyway.
GREEDY_BELOW = 1e-5
NO_GUIDANCE = (
    "this image has no guided decoding. Leave it out, or build the image for a GPU with `triton` 25.08 or later."
)


@dataclass(frozen=True)
class PreparedRequest:
    request: schema.Request
    prompts: Sequence[Sequence[int]]
    # One for each choice: `n` for the first prompt, then `n` for the next.
    generations: Sequence[Generation]
    end_tokens: frozenset[int]
    tools: conversation.Tools | None = None
    tool_format: tool_calls.ToolFormat | None = None
    # Special tokens that the reader of tool calls must see.
    visible_tokens: Mapping[int, str] = field(default_factory=dict)
    # For each prompt, the text to repeat before its answers.
    echoes: Sequence[str] = ()


@dataclass(frozen=True)
class RequestPreparer:
    manifest: Manifest
    vocabulary: Vocabulary
    engine: TritonModel
    default_max_tokens: int

    def check_model(self, name: str) -> None:
        if name not in self.manifest.served_names:
            message = f"The model `{name[:200]}` is not served here. Use: {', '.join(self.manifest.served_names)}."
            raise ApiError(message, code="model_not_found", param="model", status=404)

    def completion(self, body: bytes) -> PreparedRequest:
        request = schema.parse(schema.CompletionRequest, body)
        self.check_model(request.model)
        if (count := len(request.prompt) * request.n) > schema.MOST_CHOICES:
            raise invalid("prompt", f"this asks for {count} choices; split it into at most {schema.MOST_CHOICES} each.")
        prompts = [
            self.vocabulary.encode_prompt(one) if isinstance(one, str) else self._known_tokens(one, "prompt")
            for one in request.prompt
        ]
        decode = self.vocabulary.tokenizer.decode
        echoes = [one if isinstance(one, str) else decode(one) for one in request.prompt if request.echo]
        return self._job(request, prompts, "prompt", self._format_guide(request), echoes=echoes)

    def chat(self, body: bytes) -> PreparedRequest:
        request, template = schema.parse(schema.ChatRequest, body), self.vocabulary.template
        self.check_model(request.model)
        template.require()
        tools, guide = conversation.tools_of(request), self._format_guide(request)
        extras: dict[str, Any] = {}
        if tools:
            if guide:
                raise unsupported("response_format", 'it would rule out tool calls. Set `tool_choice` to "none".')
            guide = self._guide("tool_choice", tools.forcing_schema()) if tools.required else {}
            form = self._tool_format(tools)
            marks = {self.vocabulary.tokenizer.token_to_id(mark): mark for mark in form.marks}
            extras = {"tools": tools, "tool_format": form, "visible_tokens": marks}
        messages = conversation.messages_for(template.tool_source, request)
        text = template.render(messages, request.tools if tools else None, request.chat_template_kwargs)
        return self._job(request, [self.vocabulary.encode(text)], "messages", guide, **extras)

    def _tool_format(self, tools: conversation.Tools) -> tool_calls.ToolFormat:
        template = self.vocabulary.template
        if tools.chosen:
            return tool_calls.forced_format(tools.chosen)
        if not template.takes_tools:
            reason = "this model's chat template ignores them. Leave them out, or set `chat_template` in models.yaml."
            raise unsupported("tools", reason)
        if not (
            form := tool_calls.forced_format(None) if tools.required else tool_calls.format_of(template.tool_source)
        ):
            reason = 'calls are read only as Llama 3, Qwen and Mistral write them. Set `tool_choice` to "required".'
            raise unsupported("tools", reason)
        return form

    def _format_guide(self, request: schema.Request) -> dict[str, Setting]:
        if not (wanted := request.response_format) or wanted.type == "text":
            return {}
        if wanted.type == "json_object":
            # The backend's own `json` guide would also allow an array.
            return self._guide("response_format", {"type": "object", "additionalProperties": True})
        if not wanted.json_schema:
            raise invalid("response_format.json_schema", 'give {"name": ..., "schema": {...}}.')
        return self._guide("response_format", wanted.json_schema.definition)

    def _guide(self, param: str, definition: Mapping[str, Any]) -> dict[str, Setting]:
        if not (self.manifest.guided_decoding and self.engine.accepts("guided_decoding_guide")):
            raise unsupported(param, NO_GUIDANCE)
        return {"guided_decoding_guide_type": "json_schema", "guided_decoding_guide": json.dumps(definition)}

    def _known_tokens(self, tokens: Sequence[int], param: str) -> Sequence[int]:
        if tokens and not 0 <= min(tokens) <= max(tokens) < self.vocabulary.size:
            raise invalid(param, f"token ids must be from 0 to {self.vocabulary.size - 1}.")
        return tokens

    def _job(
        self,
        request: schema.Request,
        prompts: Sequence[Sequence[int]],
        param: str,
        guide: Mapping[str, Setting],
        **extras: Any,
    ) -> PreparedRequest:
        if guide and (request.ignore_eos or request.min_tokens):
            name = "ignore_eos" if request.ignore_eos else "min_tokens"
            raise unsupported(name, "a guided answer must end where its JSON does. Leave it out.")
        own_ends = [] if request.ignore_eos else self.vocabulary.end_tokens
        ends = list(dict.fromkeys([*own_ends, *self._known_tokens(request.stop_token_ids, "stop_token_ids")]))
        settings = {**self._sampling(request), **guide, "streaming": self.manifest.streaming}
        settings["end_id"] = ends[0] if ends else -1
        # The engine would stop at one of these even before `min_tokens`. The gateway watches for them too.
        stop_tokens = () if request.min_tokens else ends[1:]
        generations = [
            Generation(prompt, length, stop_tokens, settings | self._seed(request, settings, choice))
            for prompt in prompts
            for length in [self._answer_length(request, len(prompt), param)]
            for choice in range(request.n)
        ]
        return PreparedRequest(request, prompts, generations, frozenset(ends), **extras)

    def _answer_length(self, request: schema.Request, prompt_length: int, param: str) -> int:
        if not prompt_length:
            raise invalid(param, "the prompt is empty; give at least one token.")
        if prompt_length > (limit := self.manifest.max_prompt_tokens):
            message = f"The prompt has {prompt_length} tokens, and this model takes at most {limit}. Shorten it."
            raise ApiError(message, code="context_length_exceeded", param=param)
        asked = request.max_completion_tokens or request.max_tokens or max(self.default_max_tokens, request.min_tokens)
        length = min(asked, self.manifest.max_seq_len - prompt_length)
        if request.min_tokens > length:
            raise invalid("min_tokens", f"it is {request.min_tokens}, but the answer may have only {length}. Lower it.")
        return length

    def _sampling(self, request: schema.Request) -> dict[str, Setting]:
        def value(name: str, neutral: float) -> Any:
            asked = getattr(request, name)
            return self.vocabulary.sampling.get(name, neutral) if asked is None else asked

        temperature, top_p = value("temperature", 1), value("top_p", 1)
        # The backend is greedy unless it gets a top_k or top_p, whatever the temperature.
        settings: dict[str, Setting] = {"temperature": 1, "runtime_top_k": 1, "runtime_top_p": 1}
        if min(temperature, top_p) >= GREEDY_BELOW:
            top_k = min(max(int(value("top_k", 0)), 0), self.vocabulary.size)
            settings = {"temperature": temperature, "runtime_top_k": top_k, "runtime_top_p": top_p}
        neutral_values = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0, "min_tokens": 0}
        for name, neutral in neutral_values.items():
            if (given := value(name, neutral)) != neutral:
                if not self.engine.accepts(name):
                    raise unsupported(name, f"this image's engine doesn't have it. Leave it out, or send {neutral}.")
                settings[name] = given
        return settings

    def _seed(self, request: schema.Request, settings: Mapping[str, Setting], choice: int) -> dict[str, Setting]:
        if settings["runtime_top_k"] == 1:
            return {}
        if request.seed is not None:
            return {"seed": (request.seed + choice) % 2**64}
        # TensorRT-LLM's default seed is always 0. The CPU engine is random by itself, and slower with a seed.
        return {} if self.manifest.toolchain == "cpu" else {"seed": secrets.randbits(64)}
