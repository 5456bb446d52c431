"""Write a job's deltas as OpenAI does: as server-sent events, or as one JSON document."""

import json
import secrets
import time
from collections import defaultdict
from typing import Any

from trtbake_server.gateway.choice import Delta
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.jobs import PreparedRequest
from trtbake_server.gateway.schema import ChatRequest

# ASCII only: some clients split lines at Unicode's line separators too.
compact = json.JSONEncoder(separators=(",", ":")).encode


class _Layout:
    def __init__(self, job: PreparedRequest) -> None:
        self._job, self.is_chat = job, isinstance(job.request, ChatRequest)
        chat_kind = "chat.completion.chunk" if job.request.stream else "chat.completion"
        self.envelope = {
            "id": f"{'chatcmpl' if self.is_chat else 'cmpl'}-{secrets.token_hex(16)}",
            "object": chat_kind if self.is_chat else "text_completion",
            "created": int(time.time()),
            "model": job.request.model,
        }

    def choice(self, delta: Delta, *, is_first: bool) -> dict[str, Any]:
        request = self._job.request
        choice: dict[str, Any] = {"index": delta.index}
        if self.is_chat:
            choice["delta" if request.stream else "message"] = self._message(delta, is_first)
        else:
            choice["text"] = delta.text
        choice |= {"logprobs": None, "finish_reason": delta.finish_reason}
        if request.return_token_ids:
            choice["token_ids"] = delta.tokens
            if is_first:
                choice["prompt_token_ids"] = self._job.generations[delta.index].prompt
        return choice

    def _message(self, delta: Delta, is_first: bool) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant"} if is_first else {}
        if delta.text or is_first:
            message["content"] = delta.text or (None if delta.calls else "")
        if delta.calls:
            numbered = [{"index": index, **call} for index, call in enumerate(delta.calls)]
            message["tool_calls"] = numbered if self._job.request.stream else delta.calls
        return message


class WholeReply:
    def __init__(self, job: PreparedRequest) -> None:
        self._layout = _Layout(job)
        self._texts: dict[int, list[str]] = defaultdict(list)
        self._tokens: dict[int, list[int]] = defaultdict(list)
        self._finished: dict[int, Delta] = {}

    def add(self, delta: Delta) -> str:
        texts, tokens = self._texts[delta.index], self._tokens[delta.index]
        texts.append(delta.text)
        tokens += delta.tokens
        if delta.finish_reason:
            self._finished[delta.index] = Delta(delta.index, "".join(texts), tokens, delta.finish_reason, delta.calls)
        return ""

    def end(self, usage: dict[str, int]) -> str:
        choices = [self._layout.choice(self._finished[index], is_first=True) for index in sorted(self._finished)]
        return compact({**self._layout.envelope, "choices": choices, "usage": usage})


class Stream:
    def __init__(self, job: PreparedRequest) -> None:
        self._layout, self._options = _Layout(job), job.request
        self._begun: set[int] = set()

    def _event(self, **fields: Any) -> str:
        return f"data: {compact({**self._layout.envelope, **fields})}\n\n"

    def add(self, delta: Delta) -> str:
        if not (delta.text or delta.finish_reason or (self._options.return_token_ids and delta.tokens)):
            return ""
        is_first = delta.index not in self._begun
        self._begun.add(delta.index)
        usage = {"usage": None} if self._options.stream_options.include_usage else {}
        return self._event(choices=[self._layout.choice(delta, is_first=is_first)], **usage)

    def end(self, usage: dict[str, int]) -> str:
        last = self._event(choices=[], usage=usage) if self._options.stream_options.include_usage else ""
        return f"{last}data: [DONE]\n\n"


def error_event(error: ApiError) -> str:
    return f"data: {error.body()}\n\n"
