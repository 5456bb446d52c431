"""What every request passes first: the key is checked, and every failure becomes an error that clients can read."""

import hmac
import logging

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from trtbake_server.gateway.cors import is_preflight
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.exchange import CLIENT_LEFT, EXCHANGE
from trtbake_server.gateway.probes import OPEN_PATHS
from trtbake_server.gateway.protocols.routes import error_body
from trtbake_server.settings import Settings

log = logging.getLogger(__name__)


def _check_key(request: web.Request, key: str) -> None:
    """Anthropic's clients send `x-api-key`, and may send a token of their own beside it."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    given = [token if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", "")]
    if not any(hmac.compare_digest(one.strip().encode(errors="replace"), key.encode()) for one in given):
        message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."
        raise ApiError(message, code="invalid_api_key", status=401)


def _unknown_route(request: web.Request, status: int) -> ApiError:
    routes = [(route.method, route.resource.canonical) for route in request.app.router.routes() if route.resource]
    known = ", ".join(["GET /v1/models", *(f"POST {path}" for method, path in routes if method == "POST")])
    message = f"There is no {request.method} {request.path[:200]}. This server has {known}."
    return ApiError(message, code="unknown_route", status=status)


def noted_failure(request: web.Request, error: Exception) -> ApiError:
    """The error for the client. The request's log line gets its status and code."""
    exchange = request[EXCHANGE]
    if isinstance(error, web.HTTPException):
        error = _unknown_route(request, error.status)
    elif not isinstance(error, ApiError):
        log.error("Request %s failed.", exchange.id, exc_info=error)
        message = f"The gateway failed. The server's log has the details, under request {exchange.id}."
        error = ApiError(message, code="internal_error", status=500)
    elif error.status == 500:
        log.error("Request %s: %s", exchange.id, error)
    exchange.status, exchange.error = error.status, error.code
    return error


def guard(settings: Settings) -> Middleware:
    async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A browser sends no key with this question.
        if settings.cors_origins and is_preflight(request):
            return web.Response(status=204)
        if settings.api_key and request.path not in OPEN_PATHS:
            _check_key(request, settings.api_key)
        return await handler(request)

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await answer(request, handler)
        except ConnectionError:
            return web.Response(status=CLIENT_LEFT)
        except Exception as error:
            failure = noted_failure(request, error)
            return failure.response(error_body(request.path, failure))
        if not (exchange := request[EXCHANGE]).error:
            exchange.status = response.status
        return response

    return guarded
