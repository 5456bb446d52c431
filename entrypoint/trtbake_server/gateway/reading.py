"""Read requests within a limit of time and size, so that a client that stops halfway holds nothing for long."""

import asyncio
import logging
from typing import Any, cast

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler

from trtbake_server.gateway.errors import ApiError
from trtbake_server.settings import Settings

# A body gets the read timeout once more for each of these.
BYTES_PER_TIMEOUT = 1 << 20

log = logging.getLogger(__name__)


class Connection(web.RequestHandler):
    """Closes unless a request's headers are whole in time, counted from the connection's start or their first byte.

    aiohttp has one limit for this and for the idle time between requests, which must outlast any load balancer's.
    """

    def __init__(self, server: web.Server, seconds: float) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), access_log=None)  # type: ignore[arg-type]
        self._seconds = seconds
        self._deadline: asyncio.TimerHandle | None = None
        self.is_answering = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._start_clock()

    def data_received(self, data: bytes) -> None:
        if data and not self.is_answering:
            self._start_clock()
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.stop_clock()
        super().connection_lost(exc)

    def _start_clock(self) -> None:
        self._deadline = self._deadline or asyncio.get_running_loop().call_later(self._seconds, self.force_close)

    def stop_clock(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def log_exception(self, *args: Any, **kw: Any) -> None:
        """aiohttp would log a traceback for bytes that are not HTTP, and quote them."""
        if isinstance(error := kw.get("exc_info"), HttpProcessingError | web.RequestPayloadError):
            log.info("Refused a request that is not valid HTTP: %s.", type(error).__name__)
        else:
            super().log_exception(*args, **kw)


@web.middleware
async def headers_arrived(request: web.Request, handler: Handler) -> web.StreamResponse:
    connection = cast(Connection, request.protocol)
    connection.stop_clock()
    connection.is_answering = True
    try:
        return await handler(request)
    finally:
        connection.is_answering = False


async def read_body(request: web.Request, settings: Settings) -> bytes:
    stated, most = request.content_length or 0, settings.max_body_bytes
    seconds = settings.read_timeout_seconds * (1 + stated / BYTES_PER_TIMEOUT)
    try:
        if stated > most:
            raise web.HTTPRequestEntityTooLarge(most, stated)
        async with asyncio.timeout(seconds):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        message = f"The body is over {most} bytes. Shorten it, or raise TRTBAKE_MAX_BODY_BYTES."
        raise ApiError(message, code="body_too_large", status=413) from None
    except web.RequestPayloadError:
        message = "The body can't be unpacked. Check its Content-Encoding and Transfer-Encoding."
        raise ApiError(message, code="invalid_body") from None
    except TimeoutError:
        message = (
            f"The body was not whole after {seconds:.0f} s. "
            "Check its Content-Length, or raise TRTBAKE_READ_TIMEOUT_SECONDS."
        )
        raise ApiError(message, code="request_timeout", status=408) from None
