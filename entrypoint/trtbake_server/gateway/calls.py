"""Read one generation's gRPC call in a task of its own, so that its responses gather while its client is served."""

import asyncio
from typing import Any

import grpc

from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.generation import Generation, Step
from trtbake_server.gateway.tensors import ResponseReader

# With as many untaken, reading pauses. This is what slows a stream down to its client's pace.
MOST_GATHERED_RESPONSES = 32
ENDED_EARLY = "Triton ended the stream before the answer's end. See the server's log."


def engine_failure(reason: str) -> ApiError:
    return ApiError(f"The engine failed: {reason}", code="engine_error", status=500)


class Call:
    def __init__(self, asked: Generation, stream: Any, reader: ResponseReader) -> None:
        self.asked, self._stream, self._reader = asked, stream, reader
        self._has_news, self._has_room = asyncio.Event(), asyncio.Event()
        self.responses = self._responses_taken = 0
        self.is_abandoned = False
        self._ending = ""
        self.reading = asyncio.create_task(self._read())

    async def _read(self) -> None:
        ending = ENDED_EARLY
        try:
            async for reply in self._stream:
                self.responses += 1
                if not (self.is_abandoned or self._reader.final):
                    self._reader.add(reply)
                    self._has_news.set()
                if self.is_paused:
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

    @property
    def is_paused(self) -> bool:
        """Whether the engine waits for the client, and not the other way round."""
        is_full = self.responses - self._responses_taken >= MOST_GATHERED_RESPONSES
        return is_full and not (self.is_abandoned or self._reader.final)

    async def next_step(self) -> Step | None:
        """None after the last."""
        while not (step := self._reader.take()):
            if self._reader.failure:
                raise engine_failure(self._reader.failure)
            if self._reader.final:
                return None
            if self._ending:
                raise engine_failure(self._ending)
            self._responses_taken = self.responses
            self._has_room.set()
            self._has_news.clear()
            await self._has_news.wait()
        return step

    def abandon(self) -> None:
        """The rest is read and dropped."""
        self.is_abandoned = True
        self._has_room.set()

    def cancel(self) -> None:
        self._stream.cancel()
        self.reading.cancel()
