"""Ask Triton's `tensorrt_llm` model for tokens."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Any

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from trtbake_server.gateway.calls import Call
from trtbake_server.gateway.generation import Generation, Step
from trtbake_server.gateway.tensors import MODEL, Tensors
from trtbake_server.triton import TOKEN_HEADER

POLL_SECONDS = 0.1
# Release 25.04. Earlier ones can crash on a call that is cancelled just as it ends, so their backend is asked to stop.
FIRST_SAFE_TO_CANCEL = (2, 57)
# A call that has not ended after this long is cancelled after all.
STOP_SECONDS = 60
REPEAT_STOP_SECONDS = 1
CLOSE_SECONDS = 0.5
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

    def __init__(self, host: str, port: int, token: str) -> None:
        self._channel = grpc.aio.insecure_channel(f"ipv4:{host}:{port}", list(CHANNEL_OPTIONS.items()))
        self._triton = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        self._credentials = ((f"triton-grpc-protocol-{TOKEN_HEADER}", token),)
        self._stops_by_request = False
        self._stopping: set[asyncio.Task[None]] = set()
        self._responses_of_ended_calls = 0
        self.calls: set[Call] = set()

    async def wait_until_loaded(self, vocabulary_size: int, engine_config: Mapping[str, Any]) -> None:
        while True:
            with suppress(grpc.aio.AioRpcError):
                if (await self._triton.ServerReady(service_pb2.ServerReadyRequest())).ready:
                    server = await self._triton.ServerMetadata(service_pb2.ServerMetadataRequest())
                    model = await self._triton.ModelMetadata(service_pb2.ModelMetadataRequest(name=MODEL))
                    break
            await asyncio.sleep(POLL_SECONDS)
        self.tensors = Tensors(model, vocabulary_size, engine_config)
        version = tuple(map(int, re.findall(r"\d+", server.version)))
        self._stops_by_request = version < FIRST_SAFE_TO_CANCEL and self.tensors.accepts("stop")

    async def is_live(self) -> bool:
        return bool((await self._triton.ServerLive(service_pb2.ServerLiveRequest())).live)

    async def is_ready(self) -> bool:
        return bool((await self._triton.ModelReady(service_pb2.ModelReadyRequest(name=MODEL))).ready)

    async def seconds_since_last_request(self) -> float:
        """From any port. TensorRT-LLM's backend reports a request when it has ended."""
        answer = await self._triton.ModelStatistics(service_pb2.ModelStatisticsRequest(name=MODEL))
        return time.time() - float(max(model.last_inference for model in answer.model_stats)) / 1000

    @property
    def responses(self) -> int:
        return self._responses_of_ended_calls + sum(call.responses for call in self.calls)

    async def generate(self, asked: Generation) -> AsyncGenerator[Step, None]:
        """Closing this ends the generation."""
        request = self.tensors.request(asked)
        request_id = request.id = secrets.token_hex(8) if self._stops_by_request else ""
        self.calls.add(call := Call(asked, self._send(request), self.tensors.reader(asked)))
        call.reading.add_done_callback(lambda _: self._forget(call))
        try:
            while step := await call.next_step():
                yield step
        finally:
            if not (call.is_complete or call.reading.done()):
                self._end_early(call, request_id)

    def _send(self, request: Any) -> Any:
        return self._triton.ModelStreamInfer([request], metadata=self._credentials)

    def _forget(self, call: Call) -> None:
        self.calls.remove(call)
        self._responses_of_ended_calls += call.responses

    def _end_early(self, call: Call, request_id: str) -> None:
        call.abandon()
        if self._stops_by_request:
            self._stopping.add(task := asyncio.create_task(self._stop(call, request_id)))
            task.add_done_callback(self._stopping.remove)
        else:
            call.cancel()

    async def _stop(self, call: Call, request_id: str) -> None:
        """The backend ignores an id that it doesn't know yet, so a stop that overtook its request is repeated."""
        stop = self.tensors.request(Generation([0], 0, settings={"stop": True}))
        stop.id = request_id
        with suppress(grpc.aio.AioRpcError, TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                while not call.reading.done():
                    async for _ in self._send(stop):
                        pass
                    await asyncio.wait([call.reading], timeout=REPEAT_STOP_SECONDS)
        call.cancel()

    async def close(self) -> None:
        """Calls that are still open after a moment are cancelled."""
        if self.calls:
            await asyncio.wait([*self._stopping, *(call.reading for call in self.calls)], timeout=CLOSE_SECONDS)
        await self._channel.close()
