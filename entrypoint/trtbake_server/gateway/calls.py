"""Read one generation's gRPC call in a task of its own, so that its responses gather while its client is served."""

import asyncio
from typing import Any

import grpc

from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.generation import Step
from trtbake_server.gateway.tensors import ResponseReader

# With as many untaken, reading pauses. This is what slows a stream down to its client's pace.
MOST_GATHERED_RESPONSES = 32
ENDED_EARLY = "Triton ended the stream before the answer's end. See the server's log."


def engine_failure(reason: str) -> ApiError:
    return ApiError(f"The engine failed: {reason}", code="engine_error", status=500)


class Call:
    def __init__(self, stream: Any, reader: ResponseReader) -> None:
        self._stream, self._reader = stream, reader
        self._has_news, self._has_room = asyncio.Event(), asyncio.Event()
        self._gathered = 0
        self._ending = ""
        self.reading = asyncio.create_task(self._read())

    async def _read(self) -> None:
        ending = ENDED_EARLY
        try:
            async for reply in self._stream:
                if self._reader.final:
                    continue
                self._reader.add(reply)
                self._has_news.set()
                self._gathered += 1
                if self._gathered >= MOST_GATHERED_RESPONSES and not self._reader.final:
                    self._has_room.clear()
                    await self._has_room.wait()
        except grpc.aio.AioRpcError as error:
            ending = f"the call to Triton ended with {error.code().name}: {error.details()}"
        finally:
            self._stream.cancel()
            self._ending = ending
            self._has_news.set()

    @property
    def is_complete(self) -> bool:
        return self._reader.final

    async def next_step(self) -> Step | None:
        """None after the last."""
        while not (step := self._reader.take()):
            if self._reader.failure:
                raise engine_failure(self._reader.failure)
            if self._reader.final:
                return None
            if self._ending:
                raise engine_failure(self._ending)
            self._gathered = 0
            self._has_room.set()
            self._has_news.clear()
            await self._has_news.wait()
        return step

    def cancel(self) -> None:
        self._stream.cancel()
        self.reading.cancel()
