"""Give each request an id, and at its end a line in the log and its share of the metrics."""

import logging
import re
import secrets
from collections.abc import Collection

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from trtbake_server.gateway import metrics
from trtbake_server.gateway.exchange import EXCHANGE, Exchange
from trtbake_server.gateway.probes import PROBE_PATHS

ID_HEADER = "X-Request-Id"
USABLE_ID = re.compile(r"[ -~]{1,200}")

log = logging.getLogger("access")


def shown_path(request: web.Request) -> str:
    """As it was sent, so that it can't break a line, and without the query, which may hold a secret."""
    return request.rel_url.raw_path[:200].encode("ascii", "backslashreplace").decode()


def _log(request: web.Request, exchange: Exchange) -> None:
    first_token = exchange.first_token_seconds
    fields = {
        "request_id": exchange.id,
        "client": request.remote,
        "method": request.method,
        "path": shown_path(request),
        "status": exchange.status,
        "error": exchange.error,
        "seconds": round(exchange.seconds, 3),
        "first_token_seconds": first_token and round(first_token, 3),
        "model": exchange.model,
        "prompt_tokens": exchange.prompt_tokens,
        "completion_tokens": exchange.completion_tokens,
        "trace_id": exchange.trace_id,
    }
    known = {name: value for name, value in fields.items() if value is not None}
    log.log(logging.DEBUG if request.path in PROBE_PATHS else logging.INFO, "request", extra={"fields": known})


def observer(counted_paths: Collection[str]) -> Middleware:
    @web.middleware
    async def observe(request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.headers.get(ID_HEADER, "")
        exchange = request[EXCHANGE] = Exchange(given if USABLE_ID.fullmatch(given) else secrets.token_hex(16))
        try:
            return await handler(request)
        finally:
            _log(request, exchange)
            if request.method == "POST" and request.path in counted_paths:
                metrics.requests.labels(request.path, exchange.status).inc()
                metrics.request_duration.labels(request.path).observe(exchange.seconds)

    return observe


async def add_request_id(request: web.Request, response: web.StreamResponse) -> None:
    # aiohttp refuses an unknown `Expect` before any middleware runs.
    if exchange := request.get(EXCHANGE):
        response.headers[ID_HEADER] = exchange.id
