"""Get a reply's bytes to its client, no faster than the client takes them."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import HttpVersion11, web

# The second one keeps nginx from collecting the events.
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no", "Content-Type": "text/event-stream"}
# A stream is silent for less than twice this. Proxies drop one that is silent for long: nginx after 60 s.
COMMENT_SECONDS = 5


async def close_after_unframed_body(request: web.Request, response: web.StreamResponse) -> None:
    """HTTP/1.0 has no chunks, so a stream ends with its connection. aiohttp would keep that alive if asked to."""
    if request.version < HttpVersion11 and response.content_length is None:
        response.force_close()


def _has_unsent_bytes(request: web.Request) -> bool:
    return bool(request.transport and request.transport.get_write_buffer_size())


async def until_sent(request: web.Request) -> None:
    """Wait until the kernel has all of a reply. Until then, the worker's end would cut it short."""
    if (transport := request.transport) and _has_unsent_bytes(request):
        transport.set_write_buffer_limits(high=0)
        await request.writer.drain()
        if not transport.is_closing():
            transport.set_write_buffer_limits()


async def send_document(request: web.Request, text: str) -> web.StreamResponse:
    """Written here, so that the request counts as running until a slow client has it all."""
    response = web.json_response(text=text)
    await response.prepare(request)
    await response.write_eof()
    await until_sent(request)
    return response


class EventStream:
    """The headers wait for the first event or comment, so that a request that fails at once gets an error status."""

    def __init__(self, request: web.Request) -> None:
        self._request, self._response = request, web.StreamResponse(headers=STREAM_HEADERS)
        self.has_begun = False
        self._is_silent = True

    async def send(self, events: str) -> None:
        if not events:
            return
        self._is_silent = False
        if not self.has_begun:
            self.has_begun = True
            await self._response.prepare(self._request)
        await self._response.write(events.encode())

    async def end(self, events: str) -> web.StreamResponse:
        self.has_begun = True
        await self._response.prepare(self._request)
        await self._response.write_eof(events.encode())
        await until_sent(self._request)
        return self._response

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        commenting = asyncio.create_task(self._comment())
        try:
            yield
        finally:
            commenting.cancel()

    async def _comment(self) -> None:
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(COMMENT_SECONDS)
                # Never behind unsent bytes: cancelling that wait would cancel the reply's own, which aiohttp shares.
                if self._is_silent and not _has_unsent_bytes(self._request):
                    await self.send(": waiting\n\n")
                self._is_silent = True
