"""The protocols by their paths. Each function takes a request's body, may run in a thread, and raises ApiError."""

from collections.abc import Callable
from typing import Any

from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.preparing import PreparedRequest, RequestPreparer
from trtbake_server.gateway.protocols import chat, completions, messages, responses, tokens
from trtbake_server.gateway.protocols.writer import Writer

GENERATING: dict[str, Callable[[RequestPreparer, bytes], tuple[PreparedRequest, Writer]]] = {
    "/v1/chat/completions": chat.prepare,
    "/v1/completions": completions.prepare,
    "/v1/responses": responses.prepare,
    "/v1/messages": messages.prepare,
}
COUNTING: dict[str, Callable[[RequestPreparer, bytes], dict[str, Any]]] = {
    "/v1/messages/count_tokens": messages.count_tokens,
    "/tokenize": tokens.tokenize,
    "/detokenize": tokens.detokenize,
}


def error_body(path: str, error: ApiError) -> str:
    return messages.error_body(error) if path.startswith("/v1/messages") else error.body()
