"""Anthropic's /v1/messages and its count_tokens: what they answer."""

import secrets
from typing import Any

from pydantic_core import from_json

from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.events import Call, Reasoning, Text
from trtbake_server.gateway.preparing import PreparedRequest, RequestPreparer
from trtbake_server.gateway.protocols.messages_request import MessageRequest
from trtbake_server.gateway.protocols.writer import Block, BlockWriter, Writer, compact

ERROR_KINDS = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
# A delta's type, and the name of its text.
DELTAS = {
    Reasoning: ("thinking_delta", "thinking"),
    Text: ("text_delta", "text"),
    Call: ("input_json_delta", "partial_json"),
}
# Clients send a thinking block back only if it has a signature. Nothing checks this one.
SIGNATURE = "unsigned"


def prepare(preparer: RequestPreparer, body: bytes) -> tuple[PreparedRequest, Writer]:
    request = preparer.parse(MessageRequest, body)
    prepared = preparer.answer(request, request.as_conversation())
    return prepared, MessageWriter(prepared)


def count_tokens(preparer: RequestPreparer, body: bytes) -> dict[str, Any]:
    return {"input_tokens": len(preparer.tokens_of(preparer.parse(MessageRequest, body).as_conversation(), "messages"))}


def error_body(error: ApiError) -> str:
    kind = ERROR_KINDS.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    # At this code, Anthropic's tool runner stops asking the server to keep the conversation, and sends it whole.
    more = {"details": {"error_code": "thread_unsupported_request"}} if error.param == "thread" else {}
    return compact({"type": "error", "error": {"type": kind, "message": str(error), **more}})


class MessageWriter(BlockWriter):
    def __init__(self, prepared: PreparedRequest) -> None:
        super().__init__(prepared)
        identity = f"msg_{secrets.token_hex(16)}"
        self._envelope = {"id": identity, "type": "message", "role": "assistant", "model": prepared.request.model}

    def _begun(self) -> None:
        empty: dict[str, Any] = {"content": [], "stop_reason": None, "stop_sequence": None}
        self._send("message_start", message={**self._envelope, **empty, "usage": self._usage()})

    def _opened(self, block: Block) -> None:
        self._send("content_block_start", index=block.index, content_block=_content(block, signature=""))

    def _extended(self, block: Block, text: str) -> None:
        kind, name = DELTAS[block.kind]
        self._send("content_block_delta", index=block.index, delta={"type": kind, name: text})

    def _closed(self, block: Block) -> None:
        if block.kind is Reasoning:
            signed = {"type": "signature_delta", "signature": SIGNATURE}
            self._send("content_block_delta", index=block.index, delta=signed)
        self._send("content_block_stop", index=block.index)

    def end(self) -> str:
        assert self._end
        reason, stop_string = STOP_REASONS[self._end.reason], self._end.stop_string
        ending = {"stop_reason": reason, "stop_sequence": None}
        if stop_string and reason == "end_turn":
            ending = {"stop_reason": "stop_sequence", "stop_sequence": stop_string}
        if not self._prepared.request.stream:
            content = [_content(block, signature=SIGNATURE) for block in self._blocks]
            return compact({**self._envelope, "content": content, **ending, "usage": self._usage()})
        self._send("message_delta", delta=ending, usage=self._usage())
        self._send("message_stop")
        return self._take()

    def error_event(self, error: ApiError) -> str:
        return f"event: error\ndata: {error_body(error)}\n\n"

    def _usage(self) -> dict[str, int]:
        """Here the input's tokens are those that didn't come from the cache."""
        usage = self.usage
        cache = {"cache_read_input_tokens": usage.cached, "cache_creation_input_tokens": 0}
        return {"input_tokens": usage.prompt - usage.cached, **cache, "output_tokens": usage.completion}


def _content(block: Block, *, signature: str) -> dict[str, Any]:
    if block.call:
        return {"type": "tool_use", "id": block.call.id, "name": block.call.name, "input": _input(block.text)}
    if block.kind is Reasoning:
        return {"type": "thinking", "thinking": block.text, "signature": signature}
    return {"type": "text", "text": block.text}


def _input(arguments: str) -> dict[str, Any]:
    """It must be an object. Of one that is cut short, Anthropic's client keeps what is whole, too."""
    try:
        value = from_json(arguments, allow_partial=True, allow_inf_nan=False)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
