"""Ask Triton's `tensorrt_llm` model for tokens."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Any

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from trtbake_server.gateway.calls import Call
from trtbake_server.gateway.generation import Generation, Step
from trtbake_server.gateway.tensors import MODEL, Tensors

POLL_SECONDS = 0.1
CHANNEL_OPTIONS = {
    # Triton is in this container, whatever `http_proxy` says.
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.max_receive_message_length": -1,
    # Triton opens its port only after loading, and by then gRPC would try just every two minutes.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 100,
    # Or else the window of each call grows to megabytes, which a slow client would fill.
    "grpc.http2.bdp_probe": 0,
}


class TritonModel:
    # Set by `wait_until_loaded`.
    tensors: Tensors

    def __init__(self, host: str, port: int, credentials: Mapping[str, str]) -> None:
        self._channel = grpc.aio.insecure_channel(f"ipv4:{host}:{port}", list(CHANNEL_OPTIONS.items()))
        self._triton = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        self._credentials = tuple(credentials.items())
        self._calls: set[Call] = set()

    async def wait_until_loaded(self, vocabulary_size: int, engine_config: Mapping[str, Any]) -> None:
        while True:
            with suppress(grpc.aio.AioRpcError):
                if (await self._triton.ServerReady(service_pb2.ServerReadyRequest())).ready:
                    metadata = await self._triton.ModelMetadata(service_pb2.ModelMetadataRequest(name=MODEL))
                    self.tensors = Tensors(metadata, vocabulary_size, engine_config)
                    return
            await asyncio.sleep(POLL_SECONDS)

    def accepts(self, tensor: str) -> bool:
        return self.tensors.accepts(tensor)

    async def generate(self, asked: Generation) -> AsyncGenerator[Step, None]:
        """Closing this ends the generation."""
        stream = self._triton.ModelStreamInfer([self.tensors.request(asked)], metadata=self._credentials)
        self._calls.add(call := Call(stream, self.tensors.reader(asked)))
        call.reading.add_done_callback(lambda _: self._calls.remove(call))
        try:
            while step := await call.next_step():
                yield step
        finally:
            if not call.is_complete:
                call.cancel()

    async def close(self) -> None:
        await self._channel.close()
