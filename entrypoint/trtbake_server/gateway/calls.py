"""Read one generation's gRPC call in a task of its own, so that its responses gather while its client is served."""

import asyncio
from time import perf_counter
from typing import Any

import grpc

from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.generation import Generation, Step
from trtbake_server.gateway.tensors import ResponseReader

# With as many untaken, reading pauses. This is what slows a stream down to its client's pace.
MOST_GATHERED_RESPONSES = 32
# A write costs more than reading a response. So a worker that gets to a response late counts as behind for a while,
# and catches up by letting more gather for each write. An answer's first and last tokens never wait.
LATE_SECONDS, BEHIND_SECONDS, GATHERING_SECONDS = 0.005, 1, 0.1
ENDED_EARLY = "Triton ended the stream before the answer's end. See the server's log."


def engine_failure(reason: str) -> ApiError:
    return ApiError(f"The engine failed: {reason}", code="engine_error", status=500)


class Call:
    def __init__(self, asked: Generation, stream: Any, reader: ResponseReader) -> None:
        self.asked, self._stream, self._reader = asked, stream, reader
        # Errors don't count: a Triton whose backend hangs may still refuse each new request.
        self.responses = 0
        self.is_abandoned = False
        # Whether the engine waits for the client, and not the other way round.
        self.is_paused = False
        self._gathered: list[Any] = []
        self._gathering_since = self._behind_until = 0.0
        self._has_news, self._has_room = asyncio.Event(), asyncio.Event()
        # What to say if the call has ended without a last response.
        self._ending = ""
        self.reading = asyncio.create_task(self._read())

    async def _read(self) -> None:
        ending, has_failed = ENDED_EARLY, False
        try:
            async for response in self._stream:
                has_failed = has_failed or bool(response.error_message)
                self.responses += not has_failed
                if self.is_abandoned:
                    continue
                self._gathered.append(response)
                if (count := len(self._gathered)) == 1:
                    self._gathering_since = perf_counter()
                    self._has_news.set()
                elif count == MOST_GATHERED_RESPONSES:
                    await self._pause()
        except grpc.aio.AioRpcError as error:
            ending = f"the call to Triton ended before the answer's end, with {error.code().name}: {error.details()}"
        finally:
            self._ending = ending
            self._has_news.set()

    async def _pause(self) -> None:
        self.is_paused = True
        self._has_room.clear()
        await self._has_room.wait()
        self.is_paused = False

    def _take(self) -> Step | None:
        for response in self._gathered:
            if not self._reader.final:
                self._reader.add(response)
        self._gathered.clear()
        self._has_room.set()
        return self._reader.take()

    @property
    def is_complete(self) -> bool:
        return self._reader.final

    async def next_step(self) -> Step | None:
        """None after the last."""
        while not (step := self._take()):
            if self._reader.failure:
                raise engine_failure(self._reader.failure)
            if self._reader.final:
                return None
            if self._ending:
                raise engine_failure(self._ending)
            has_begun = self.responses > 0
            self._has_news.clear()
            await self._has_news.wait()
            if (now := perf_counter()) - self._gathering_since > LATE_SECONDS:
                self._behind_until = now + BEHIND_SECONDS
            if has_begun and now < self._behind_until:
                await asyncio.wait([self.reading], timeout=GATHERING_SECONDS)
        return step

    def abandon(self) -> None:
        """The rest is read and dropped."""
        self.is_abandoned = True
        self._has_room.set()

    def cancel(self) -> None:
        self._stream.cancel()
        self.reading.cancel()
