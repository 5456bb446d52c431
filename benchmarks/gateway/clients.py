"""Three ways to ask for the same tokens.

The clients share the machine with the server. So they only note what arrives and when, and it is read afterwards.
"""

import asyncio
import json
import re
import struct
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import grpc
from server import NAME, Server
from tritonclient.grpc import service_pb2, service_pb2_grpc

TEXT = re.compile(rb'"text":"([ \d]*)"')
LAST_CHUNK = b"\r\n0\r\n\r\n"


@dataclass
class Answer:
    """Times are those of time.monotonic, which is the backend's clock too."""

    asked: float = field(default_factory=time.monotonic)
    arrivals: list[tuple[float, list[int] | bytes]] = field(default_factory=list)

    def take_plain(self, token: int) -> bool:
        return self.take([token])

    def take(self, tokens: list[int]) -> bool:
        self.arrivals.append((time.monotonic(), tokens))
        return True

    async def catch_up(self) -> bool:
        return True

    def tokens(self) -> Iterator[tuple[float, int]]:
        """Each with the time when it had arrived whole."""
        unread = b""
        for arrived, content in self.arrivals:
            tokens = content
            if isinstance(content, bytes):
                events, _, unread = (unread + content).rpartition(b"\n\n")
                tokens = [int(word) for text in TEXT.findall(events) for word in text.split()]
            yield from ((arrived, token) for token in tokens)


Ask = Callable[[list[int], int], Awaitable[Answer]]


@asynccontextmanager
async def grpcio(server: Server, clients: int) -> AsyncIterator[Ask]:
    """Bare gRPC, through the usual library in its fastest form: the raw stub, and raw tensors."""

    async def ask(prompt: list[int], length: int) -> Answer:
        answer, request = Answer(), service_pb2.ModelInferRequest(model_name="tensorrt_llm")
        for name, values in {
            "input_ids": prompt,
            "input_lengths": [len(prompt)],
            "request_output_len": [length],
        }.items():
            request.inputs.add(name=name, datatype="INT32", shape=[1, len(values)])
            request.raw_input_contents.append(struct.pack(f"<{len(values)}i", *values))
        async for reply in stub.ModelStreamInfer(iter([request])):
            answer.take([int.from_bytes(reply.infer_response.raw_output_contents[0], "little")])
        return answer

    async with grpc.aio.insecure_channel(f"127.0.0.1:{server.ports['grpc']}") as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        await channel.channel_ready()
        yield ask


class _KeptConnection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self._done = transport, None

    async def exchange(self, request: bytes, answer: Answer) -> None:
        self._arrivals, self._end, self._done = answer.arrivals, b"", asyncio.get_running_loop().create_future()
        self.transport.write(request)
        await self._done

    def data_received(self, data: bytes) -> None:
        self._arrivals.append((time.monotonic(), data))
        self._end = data if len(data) >= len(LAST_CHUNK) else self._end + data
        if self._end.endswith(LAST_CHUNK):
            self._done.set_result(None)
        elif len(self._arrivals) == 1 and not data.startswith(b"HTTP/1.1 200"):
            self._done.set_exception(RuntimeError(f"the gateway refused: {data!r}"))

    def connection_lost(self, error: Exception | None) -> None:
        if self._done and not self._done.done():
            self._done.set_exception(RuntimeError(f"the gateway hung up: {error}"))


@asynccontextmanager
async def gateway(server: Server, clients: int) -> AsyncIterator[Ask]:
    """Streamed /v1/completions on connections that are open beforehand, as the baselines' is."""
    connect = asyncio.get_running_loop().create_connection
    idle = [(await connect(_KeptConnection, "127.0.0.1", server.ports["openai"]))[1] for _ in range(clients)]

    async def ask(prompt: list[int], length: int) -> Answer:
        answer, connection = Answer(), idle.pop()
        body = json.dumps({"model": NAME, "prompt": prompt, "max_tokens": length, "stream": True}).encode()
        head = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body)
        await connection.exchange(head + body, answer)
        idle.append(connection)
        return answer

    yield ask
    for connection in idle:
        connection.transport.close()
