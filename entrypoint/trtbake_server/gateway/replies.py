"""Write a job's deltas as OpenAI does: as server-sent events, or as one JSON document."""

import json
import secrets
import time
from collections import defaultdict
from json.encoder import encode_basestring_ascii
from typing import Any, Protocol

from aiohttp import web

from trtbake_server.gateway.choice import Delta
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.jobs import PreparedRequest
from trtbake_server.gateway.schema import ChatRequest
from trtbake_server.gateway.sending import EventStream, Stencil, until_sent

# ASCII only: some clients split lines at Unicode's line separators too.
compact = json.JSONEncoder(separators=(",", ":")).encode


class Reply(Protocol):
    def add(self, delta: Delta) -> bool:
        """False asks for `catch_up` before more is added."""

    def stencil(self, index: int) -> Stencil | None:
        """For sending a choice's next texts, as JSON strings, without `add`."""

    async def catch_up(self) -> None: ...

    async def finish(self, usage: dict[str, int]) -> web.StreamResponse: ...

    async def fail(self, error: ApiError) -> web.StreamResponse: ...


def reply_to(job: PreparedRequest, request: web.Request) -> Reply:
    return Stream(job, request) if job.request.stream else WholeReply(job, request)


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
    def __init__(self, job: PreparedRequest, request: web.Request) -> None:
        self._layout, self._request = _Layout(job), request
        self._texts: dict[int, list[str]] = defaultdict(list)
        self._tokens: dict[int, list[int]] = defaultdict(list)
        self._finished: dict[int, Delta] = {}

    def add(self, delta: Delta) -> bool:
        texts, tokens = self._texts[delta.index], self._tokens[delta.index]
        texts.append(delta.text)
        tokens += delta.tokens
        if delta.finish_reason:
            self._finished[delta.index] = Delta(delta.index, "".join(texts), tokens, delta.finish_reason, delta.calls)
        return True

    def stencil(self, index: int) -> None:
        return None

    async def catch_up(self) -> None:
        """Nothing is sent before the end."""

    async def finish(self, usage: dict[str, int]) -> web.StreamResponse:
        choices = [self._layout.choice(self._finished[index], is_first=True) for index in sorted(self._finished)]
        response = web.json_response(text=compact({**self._layout.envelope, "choices": choices, "usage": usage}))
        # Written here, so that the request counts as running until a slow client has it all.
        await response.prepare(self._request)
        await response.write_eof()
        await until_sent(self._request)
        return response

    async def fail(self, error: ApiError) -> web.StreamResponse:
        return error.response()


class Stream:
    def __init__(self, job: PreparedRequest, request: web.Request) -> None:
        self._layout, self._options, self._events = _Layout(job), job.request, EventStream(request)
        self._begun: set[int] = set()
        # Nearly every event is text alone, so all that surrounds the text is serialized once.
        self._around_text: dict[int, tuple[str, str]] = {}
        self._stencils: dict[int, Stencil | None] = {}

    def _event(self, **fields: Any) -> str:
        return f"data: {compact({**self._layout.envelope, **fields})}\n\n"

    def _delta_event(self, delta: Delta) -> str:
        is_first = delta.index not in self._begun
        self._begun.add(delta.index)
        usage = {"usage": None} if self._options.stream_options.include_usage else {}
        return self._event(choices=[self._layout.choice(delta, is_first=is_first)], **usage)

    def add(self, delta: Delta) -> bool:
        if delta.finish_reason:
            return self._events.keep(self._delta_event(delta))
        if self._options.return_token_ids and (delta.tokens or delta.text):
            return self._events.send(self._delta_event(delta))
        if not delta.text:
            return True
        if not (around := self._around_text.get(delta.index)):
            if delta.index not in self._begun:
                return self._events.send(self._delta_event(delta))
            before, _, after = self._delta_event(Delta(delta.index, "\0", ())).rpartition(compact("\0"))
            around = self._around_text[delta.index] = before, after
            self._stencils[delta.index] = self._events.stencil(before, after)
        return self._events.send(f"{around[0]}{encode_basestring_ascii(delta.text)}{around[1]}")

    def stencil(self, index: int) -> Stencil | None:
        return self._stencils.get(index)

    async def catch_up(self) -> None:
        await self._events.catch_up()

    async def finish(self, usage: dict[str, int]) -> web.StreamResponse:
        last = self._event(choices=[], usage=usage) if self._options.stream_options.include_usage else ""
        response = await self._events.end(f"{last}data: [DONE]\n\n")
        await until_sent(self._events.request)
        return response

    async def fail(self, error: ApiError) -> web.StreamResponse:
        return await self._events.end(f"data: {error.body()}\n\n") if self._events.has_begun else error.response()
