"""The routes of the OpenAI port."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from trtbake_server.gateway import metrics
from trtbake_server.gateway.activity import Activity
from trtbake_server.gateway.admission import Admission
from trtbake_server.gateway.cors import add_cors_headers
from trtbake_server.gateway.forwarding import Forwarder
from trtbake_server.gateway.guard import guard
from trtbake_server.gateway.observing import add_request_id, observer
from trtbake_server.gateway.preparing import RequestPreparer
from trtbake_server.gateway.probes import READY_PATHS, Probes
from trtbake_server.gateway.protocols.routes import COUNTING, GENERATING
from trtbake_server.gateway.reading import Connection, headers_arrived
from trtbake_server.gateway.sending import close_after_unframed_body
from trtbake_server.gateway.serving import Serving
from trtbake_server.gateway.token_metrics import TokenMetrics
from trtbake_server.settings import Settings, wants_spans
from trtbake_server.shared_state import SharedState
from trtbake_server.workers import BACKLOG

# For interrupted requests to tell their clients.
LAST_WORDS_SECONDS = 0.5


class Gateway:
    """One worker's share of the port."""

    def __init__(
        self, settings: Settings, preparer: RequestPreparer, state: SharedState, worker: int, token: str
    ) -> None:
        self._settings, self._preparer = settings, preparer
        self._admission = Admission(state, worker, preparer.manifest.max_batch_size + settings.max_queue)
        self._activity = Activity(preparer.engine, state, worker, preparer.manifest, settings.stall_seconds)
        self._probes = Probes(preparer.engine, self._admission, self._activity, preparer.vocabulary)
        self._forwarder = Forwarder(settings, token, self._admission)
        self._token_metrics = TokenMetrics(state.path.parent)

    @asynccontextmanager
    async def listening(self, listener: socket.socket) -> AsyncIterator[None]:
        """At the end, the requests that are left are interrupted."""
        runner = web.AppRunner(self._application(), handler_cancellation=True, shutdown_timeout=LAST_WORDS_SECONDS)
        await runner.setup()
        assert runner.server
        connection = partial(Connection, runner.server, self._settings.read_timeout_seconds)
        server = await asyncio.get_running_loop().create_server(connection, sock=listener, backlog=BACKLOG)
        watching = asyncio.create_task(self._activity.watch())
        try:
            yield
        finally:
            watching.cancel()
            self._admission.interrupt_all()
            server.close()
            await runner.cleanup()

    def _application(self) -> web.Application:
        app = web.Application(client_max_size=self._settings.max_body_bytes)
        app.on_cleanup.append(self._hang_up)
        app.on_response_prepare.extend([add_request_id, close_after_unframed_body])
        if origins := self._settings.cors_origins:
            app.on_response_prepare.append(partial(add_cors_headers, origins))
        app.middlewares.extend([headers_arrived, observer({*GENERATING, *COUNTING})])
        if wants_spans(os.environ):
            from trtbake_server.gateway.tracing import trace_requests

            app.middlewares.append(trace_requests(app, self._preparer.manifest.name))
        app.middlewares.append(guard(self._settings))
        app.add_routes(self._routes())
        return app

    def _routes(self) -> list[web.RouteDef]:
        serving = Serving(self._settings, self._preparer, self._admission, self._token_metrics)
        return [
            *(web.post(path, serving.generate) for path in GENERATING),
            *(web.post(path, serving.count) for path in COUNTING),
            *self._preparer.models.routes(),
            *(web.get(path, self._probes.ready) for path in READY_PATHS),
            web.get("/health/live", self._probes.live),
            web.get("/health/generate", self._probes.generates),
            web.get("/metrics", self._scrape),
            web.get("/v2/health/{kind:live|ready}", self._health_of_triton),
            web.route("*", "/v2{rest:(/.*)?}", self._forwarder.forward),
        ]

    async def _health_of_triton(self, request: web.Request) -> web.StreamResponse:
        """Triton's own answer would never come if it is paused, and knows of no stall."""
        await self._probes.live(request)
        return await self._forwarder.forward(request)

    async def _scrape(self, _: web.Request) -> web.Response:
        # The CPU engine's cache has no fixed size.
        usage: float | None = self._activity.share_of_full_batch
        if self._preparer.manifest.gpu:
            usage = await metrics.cache_usage_of_triton(self._settings.own_address, self._settings.metrics_port)
        body = await asyncio.to_thread(metrics.of_all_workers, self._token_metrics, self._activity.waiting, usage)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _hang_up(self, _: web.Application) -> None:
        """Triton doesn't stop while a connection is open."""
        await self._preparer.engine.close()
        await self._forwarder.close()
