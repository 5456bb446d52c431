"""A client for the OpenAI API of a server that trtbake has started."""

import json
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

ANSWER_SECONDS = 600
READY_SECONDS = 10


class BadAnswer(Exception):
    """Whatever kept a whole answer from arriving."""


class Rejected(BadAnswer):
    """The server finds fault with the request."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the server answered 400: {reason}")
        self.reason = reason


class NoChatTemplate(Rejected):
    """The model is a base model."""


@dataclass
class Answer:
    text: str = ""
    tokens: list[int] = field(default_factory=list)
    finish_reason: str | None = None
    prompt_tokens: int | None = None

    def add(self, reply: dict[str, Any]) -> None:
        if error := reply.get("error"):
            raise BadAnswer(f"the server sent the error {error}")
        self.prompt_tokens = (reply.get("usage") or {}).get("prompt_tokens", self.prompt_tokens)
        for choice in reply["choices"]:
            self.text += (choice.get("message") or choice.get("delta") or {}).get("content") or choice.get("text") or ""
            self.tokens += choice.get("token_ids") or []
            self.finish_reason = choice.get("finish_reason") or self.finish_reason


@dataclass(frozen=True)
class Client:
    connect: Callable[[], socket.socket]
    model: str
    # How long the server may be silent. None is for a person, who can interrupt.
    patience: float | None = ANSWER_SECONDS

    @contextmanager
    def _request(self, path: str, body: object, seconds: float | None) -> Iterator[HTTPResponse]:
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = self.connect()
            connection.sock.settimeout(seconds)
            content = json.dumps(body) if body else None
            connection.request("POST" if body else "GET", path, content, {"Content-Type": "application/json"})
            yield connection.getresponse()

    def is_ready(self) -> bool:
        try:
            with self._request("/health/ready", None, READY_SECONDS) as reply:
                return reply.status == 200
        except (OSError, HTTPException):
            return False

    def complete(
        self,
        prompt: str | list[int],
        max_tokens: int | None,
        on_chunk: Callable[[], object] | None = None,
        **options: object,
    ) -> Answer:
        """With `on_chunk` the answer is streamed."""
        return self._ask("/v1/completions", {"prompt": prompt, "max_tokens": max_tokens, **options}, on_chunk)

    def chat(self, question: str, max_tokens: int | None) -> Answer:
        messages = [{"role": "user", "content": question}]
        return self._ask("/v1/chat/completions", {"messages": messages, "max_tokens": max_tokens}, None)

    def _ask(self, path: str, fields: dict[str, Any], on_chunk: Callable[[], object] | None) -> Answer:
        body = {"model": self.model, "temperature": 0, "return_token_ids": True, "stream": bool(on_chunk), **fields}
        answer = Answer()
        try:
            with self._request(path, body, self.patience) as reply:
                if reply.status != 200:
                    raise _refusal(reply.status, reply.read().decode(errors="replace"))
                if not on_chunk:
                    answer.add(json.load(reply))
                    return answer
                for event in (line.removeprefix(b"data:").strip() for line in reply if line.startswith(b"data:")):
                    if event == b"[DONE]":
                        return answer
                    answer.add(json.loads(event))
                    on_chunk()
        except (OSError, HTTPException) as error:
            raise BadAnswer(
                f"the answer broke off after {len(answer.tokens)} tokens ({type(error).__name__})"
            ) from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BadAnswer(f"the answer is not in OpenAI's format ({type(error).__name__}: {error})") from error
        raise BadAnswer(f"the stream broke off after {len(answer.tokens)} tokens")


def _refusal(status: int, text: str) -> BadAnswer:
    with suppress(ValueError, KeyError, TypeError):
        error = json.loads(text)["error"]
        if status == 400:
            kind = NoChatTemplate if error["code"] == "no_chat_template" else Rejected
            return kind(error["message"])
    return BadAnswer(f"the server answered {status}: {' '.join(text.split())[:300]}")
