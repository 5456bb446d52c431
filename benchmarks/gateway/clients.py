"""Two ways to ask for the same answer. Each gives its words, which count down to 0."""

import re
import struct
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import aiohttp
import grpc
from server import FIRST_WORD, NAME, Server
from tritonclient.grpc import service_pb2, service_pb2_grpc

PROMPT_TOKENS = 128
CONTENT = re.compile(rb'"content": ?"([ \d]*)"')

Ask = Callable[[int], Awaitable[list[int]]]


@asynccontextmanager
async def bare_grpc(server: Server) -> AsyncIterator[Ask]:
    """grpcio in its fastest form: the raw stub, and raw tensors."""

    async def ask(length: int) -> list[int]:
        request = service_pb2.ModelInferRequest(model_name="tensorrt_llm")
        inputs = {"input_ids": [1] * PROMPT_TOKENS, "input_lengths": [PROMPT_TOKENS], "request_output_len": [length]}
        for name, values in inputs.items():
            request.inputs.add(name=name, datatype="INT32", shape=[1, len(values)])
            request.raw_input_contents.append(struct.pack(f"<{len(values)}i", *values))
        request.outputs.add(name="output_ids")
        request.inputs.add(name="streaming", datatype="BOOL", shape=[1, 1])
        request.raw_input_contents.append(b"\1")
        replies = stub.ModelStreamInfer([request])
        content = b"".join([reply.infer_response.raw_output_contents[0] async for reply in replies])
        return [token - FIRST_WORD for (token,) in struct.iter_unpack("<i", content)]

    async with grpc.aio.insecure_channel(f"127.0.0.1:{server.ports['grpc']}") as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        yield ask


def session_with(server: Server) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(f"http://127.0.0.1:{server.ports['openai']}", connector=aiohttp.TCPConnector(limit=0))


def chat(text: str, **options: object) -> dict[str, object]:
    return {"model": NAME, "messages": [{"role": "user", "content": text}], **options}


@asynccontextmanager
async def gateway(server: Server) -> AsyncIterator[Ask]:
    """Streamed chat, on connections that are kept alive."""

    async def ask(length: int) -> list[int]:
        body = chat("word " * (PROMPT_TOKENS // 5), max_tokens=length, stream=True)
        async with session.post("/v1/chat/completions", json=body, raise_for_status=True) as reply:
            return [int(word) for text in CONTENT.findall(await reply.read()) for word in text.split()]

    async with session_with(server) as session:
        yield ask
