"""Get a reply's bytes to its client, no faster than the client takes them."""

import asyncio
from typing import NamedTuple

from aiohttp import web

# The second one keeps nginx from collecting the events.
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no", "Content-Type": "text/event-stream"}


async def until_sent(request: web.Request) -> None:
    """Wait until the kernel has all of a reply. Until then, the worker's end would cut it short."""
    if (transport := request.transport) and transport.get_write_buffer_size():
        transport.set_write_buffer_limits(high=0)
        await request.writer.drain()
        if not transport.is_closing():
            transport.set_write_buffer_limits()


class Stencil(NamedTuple):
    """To send an event, write `template % (size + len(middle), middle)` to the transport."""

    transport: asyncio.Transport
    template: bytes
    size: int


class EventStream:
    """Server-sent events that can be sent from a callback, which aiohttp's own `write` can't.

    The headers wait for the first event, so that a request that fails at once gets a real error status.
    """

    def __init__(self, request: web.Request) -> None:
        self.request, self._protocol = request, request.protocol
        self._response = web.StreamResponse(headers=STREAM_HEADERS)
        self._kept: list[str] = []
        # Set once the headers are out.
        self._transport: asyncio.Transport | None = None
        self._is_chunked = False

    @property
    def has_begun(self) -> bool:
        return bool(self._response.prepared or self._kept)

    def send(self, event: str) -> bool:
        """False asks for `catch_up`: the headers are due, or the client lags or has left."""
        if not (transport := self._transport) or transport.is_closing():
            return self.keep(event)
        data = event.encode()
        transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data)
        return not self._protocol.writing_paused

    def stencil(self, before: str, after: str) -> Stencil | None:
        """For events that differ only in their middle. There is none before the headers are out."""
        if not self._transport:
            return None
        # Without chunks, the size is formatted to nothing.
        start, end = (b"%x\r\n", b"\r\n") if self._is_chunked else (b"%.0a", b"")
        parts = [part.encode() for part in (before, after)]
        event = b"%b".join(part.replace(b"%", b"%%") for part in parts)
        return Stencil(self._transport, start + event + end, sum(map(len, parts)))

    def keep(self, event: str) -> bool:
        """For an event that leaves with `catch_up` or `end`, one of which must come next."""
        self._kept.append(event)
        return False

    async def catch_up(self) -> None:
        if self._kept:
            await self._response.prepare(self.request)
            # An HTTP/1.0 client, such as nginx by default, gets no chunks.
            self._is_chunked = self._response.headers.get("Transfer-Encoding") == "chunked"
            self._transport = self.request.transport
            await self._response.write(self._take_kept())
        await self.request.writer.drain()

    async def end(self, last: str) -> web.StreamResponse:
        await self._response.prepare(self.request)
        await self._response.write_eof(self._take_kept() + last.encode())
        return self._response

    def _take_kept(self) -> bytes:
        events, self._kept = self._kept, []
        return "".join(events).encode()
