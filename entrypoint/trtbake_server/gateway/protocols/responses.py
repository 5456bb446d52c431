"""/v1/responses: what it answers."""

import json
import secrets
import time
from itertools import count
from typing import Any

from trtbake_server.gateway.choice import Delta
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.events import Call, Reasoning, Text
from trtbake_server.gateway.preparing import PreparedRequest, RequestPreparer
from trtbake_server.gateway.protocols.responses_request import ResponseRequest
from trtbake_server.gateway.protocols.writer import Block, BlockWriter, Writer, compact
from trtbake_server.gateway.scores import described

ID_PREFIXES = {Reasoning: "rs", Text: "msg", Call: "fc"}
EVENT_NAMES = {Reasoning: "reasoning_text", Text: "output_text", Call: "function_call_arguments"}
# A response repeats these fields of its request.
REPEATED = {"instructions", "max_output_tokens", "temperature", "top_p", "tools", "text", "reasoning", "metadata"}


def prepare(preparer: RequestPreparer, body: bytes) -> tuple[PreparedRequest, Writer]:
    request = preparer.parse(ResponseRequest, body)
    if request.truncation == "auto":
        request.truncate_prompt_tokens = -1
    prepared = preparer.answer(request, request.as_conversation())
    return prepared, ResponseWriter(prepared, request)


class ResponseWriter(BlockWriter):
    def __init__(self, prepared: PreparedRequest, request: ResponseRequest) -> None:
        super().__init__(prepared)
        self._id, self._numbers = secrets.token_hex(16), count()
        self._envelope = {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model,
            **dict.fromkeys(sorted(REPEATED)),
            "tools": [],
            **request.model_dump(include=REPEATED, exclude_unset=True, by_alias=True),
            **request.model_dump(include={"tool_choice", "parallel_tool_calls", "truncation"}),
            "store": False,
            "error": None,
            "incomplete_details": None,
        }
        self._output: list[dict[str, Any]] = []
        # Of tokens whose text has yet to come.
        self._scores: list[dict[str, Any]] = []

    def _write(self, delta: Delta) -> str:
        self._scores += [described(token) for token in delta.scores if not token.is_reasoning]
        return super()._write(delta)

    def _send(self, name: str, /, **fields: Any) -> None:
        super()._send(name, sequence_number=next(self._numbers), **fields)

    def _begun(self) -> None:
        for name in ("created", "in_progress"):
            self._send(f"response.{name}", response=self._response("in_progress"))

    def _opened(self, block: Block) -> None:
        item: dict[str, Any] = self._item(block, "in_progress") | ({} if block.call else {"content": []})
        self._send("response.output_item.added", output_index=block.index, item=item)
        if not block.call:
            self._send("response.content_part.added", **self._place(block), part=_part(block))

    def _extended(self, block: Block, text: str) -> None:
        more = {"logprobs": self._scores} if block.kind is Text else {}
        if block.kind is not Reasoning:
            block.scores += self._scores
            self._scores = []
        self._send(f"response.{EVENT_NAMES[block.kind]}.delta", **self._place(block), delta=text, **more)

    def _closed(self, block: Block) -> None:
        place, done = self._place(block), f"response.{EVENT_NAMES[block.kind]}.done"
        if block.call:
            self._send(done, **place, name=block.call.name, arguments=block.text)
        else:
            self._send(done, **place, text=block.text, **({"logprobs": block.scores} if block.kind is Text else {}))
            self._send("response.content_part.done", **place, part=_part(block))
        self._output.append(item := self._item(block, self._status))
        self._send("response.output_item.done", output_index=block.index, item=item)

    @property
    def _status(self) -> str:
        return "incomplete" if self._end and self._end.reason == "length" else "completed"

    def end(self) -> str:
        usage = self.usage
        response = self._response(self._status)
        response["usage"] = {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
            "output_tokens": usage.completion,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.prompt + usage.completion,
        }
        if self._status == "incomplete":
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        self._send(f"response.{self._status}", response=response)
        return self._take() if self._prepared.request.stream else compact(response)

    def error_event(self, error: ApiError) -> str:
        self._begin_once()
        # The event's type has the fields flat, but OpenAI's client raises only at an `error`.
        details = json.loads(error.body())["error"]
        self._send("error", code=error.code, message=str(error), param=error.param, error=details)
        failure = {"code": "server_error", "message": str(error)}
        self._send("response.failed", response=self._response("failed") | {"error": failure})
        return self._take()

    def _response(self, status: str) -> dict[str, Any]:
        return {**self._envelope, "status": status, "output": self._output, "usage": None}

    def _item_id(self, block: Block) -> str:
        return f"{ID_PREFIXES[block.kind]}_{self._id}{block.index}"

    def _place(self, block: Block) -> dict[str, Any]:
        place = {"item_id": self._item_id(block), "output_index": block.index}
        return place if block.call else {**place, "content_index": 0}

    def _item(self, block: Block, status: str) -> dict[str, Any]:
        item = {"id": self._item_id(block), "status": status}
        if call := block.call:
            return {**item, "type": "function_call", "call_id": call.id, "name": call.name, "arguments": block.text}
        if block.kind is Reasoning:
            return {**item, "type": "reasoning", "summary": [], "content": [_part(block)]}
        return {**item, "type": "message", "role": "assistant", "content": [_part(block)]}


def _part(block: Block) -> dict[str, Any]:
    if block.kind is Reasoning:
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": block.scores}
