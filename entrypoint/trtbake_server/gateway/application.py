"""The routes of the OpenAI port, and what every request passes first."""

import asyncio
import hmac
import time
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CONTENT_TYPE_LATEST

from trtbake_server.gateway import metrics
from trtbake_server.gateway.admission import Admission
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.forwarding import Forwarder
from trtbake_server.gateway.generation import Generation
from trtbake_server.gateway.jobs import RequestPreparer
from trtbake_server.gateway.serving import CLIENT_LEFT, Completions
from trtbake_server.gateway.token_metrics import TokenMetrics
from trtbake_server.settings import Settings

OPEN_PATHS = {"/health/ready", "/health/live", "/metrics", "/v2/health/ready", "/v2/health/live"}
ROUTES = "GET /v1/models, POST /v1/completions and POST /v1/chat/completions"


def _check_key(request: web.Request, key: str) -> None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(errors="replace"), key.encode()):
        message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
        raise ApiError(message, code="invalid_api_key", status=401)


def _guard(settings: Settings) -> Middleware:
    """Check the key, and give every failure OpenAI's shape."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if settings.api_key and request.path not in OPEN_PATHS:
                _check_key(request, settings.api_key)
            return await handler(request)
        except ApiError as error:
            return error.response()
        except web.HTTPRequestEntityTooLarge:
            message = f"The body is over {settings.max_body_bytes} bytes. Shorten it, or raise TRTBAKE_MAX_BODY_BYTES."
            return ApiError(message, code="body_too_large", status=413).response()
        except web.HTTPException as error:
            message = f"There is no {request.method} {request.path[:200]}. This server has {ROUTES}."
            return ApiError(message, code="unknown_route", status=error.status).response()
        except web.RequestPayloadError:
            message = "The body can't be unpacked. Check its Content-Encoding and Transfer-Encoding."
            return ApiError(message, code="invalid_body").response()
        except ConnectionError:
            return web.Response(status=CLIENT_LEFT)

    return guard


def application(
    settings: Settings,
    jobs: RequestPreparer,
    admission: Admission,
    forwarder: Forwarder,
    tokens: TokenMetrics,
) -> web.Application:
    completions, started = Completions(jobs, admission, tokens), int(time.time())

    def card(name: str) -> dict[str, object]:
        length = jobs.manifest.max_seq_len
        return {"id": name, "object": "model", "created": started, "owned_by": "trtbake", "max_model_len": length}

    async def models(_: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [card(name) for name in jobs.manifest.served_names]})

    async def model(request: web.Request) -> web.Response:
        jobs.check_model(name := request.match_info["name"])
        return web.json_response(card(name))

    async def live(_: web.Request) -> web.Response:
        return web.Response(text="live\n")

    async def ready(_: web.Request) -> web.Response:
        admission.require_serving()
        return web.Response(text="ready\n")

    async def generates(_: web.Request) -> web.Response:
        """Ranks that have fallen out of step are alive and ready, and only a generation shows it."""
        one_token = Generation(jobs.vocabulary.encode_prompt("Hello"), 1, (), {})
        async with admission.request():
            count = sum([len(step.tokens) async for step in jobs.engine.generate(one_token)])
        return web.Response(text=f"generated {count} token\n")

    async def scrape(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(metrics.of_all_workers, tokens)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def upstream_connections(_: web.Application) -> AsyncIterator[None]:
        yield
        # Triton doesn't stop while a connection is open.
        await jobs.engine.close()
        await forwarder.close()

    app = web.Application(middlewares=[_guard(settings)], client_max_size=settings.max_body_bytes)
    app.cleanup_ctx.append(upstream_connections)
    app.add_routes(
        [
            web.post("/v1/chat/completions", completions.chat),
            web.post("/v1/completions", completions.complete),
            web.get("/v1/models", models),
            web.get("/v1/models/{name:.+}", model),
            web.get("/health/live", live),
            web.get("/health/ready", ready),
            web.get("/health/generate", generates),
            web.get("/metrics", scrape),
            web.route("*", "/v2{rest:(/.*)?}", forwarder.forward),
        ]
    )
    return app
