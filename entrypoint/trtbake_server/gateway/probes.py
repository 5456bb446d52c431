"""The health routes. Only /health/generate takes a place in the queue."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

import grpc
from aiohttp import web

from trtbake_server.gateway.activity import Activity
from trtbake_server.gateway.admission import Admission
from trtbake_server.gateway.engine import TritonModel
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.generation import Generation
from trtbake_server.gateway.vocabulary import Vocabulary

READY_PATHS = ("/health/ready", "/health", "/v1/health/ready")
OPEN_PATHS = {*READY_PATHS, "/health/live", "/metrics", "/v2/health/ready", "/v2/health/live"}
# Machines ask these every few seconds, so they get no span, and a log line only at the debug level.
PROBE_PATHS = {*OPEN_PATHS, "/health/generate"}
# Less than the 4 s that the image's HEALTHCHECK waits, and the 5 s of `deploy`'s probes.
ANSWER_SECONDS = 3

log = logging.getLogger(__name__)


class Probes:
    def __init__(self, engine: TritonModel, admission: Admission, activity: Activity, vocabulary: Vocabulary) -> None:
        self._engine, self._admission, self._activity, self._vocabulary = engine, admission, activity, vocabulary

    async def live(self, _: web.Request) -> web.Response:
        """Loading and stopping have deadlines of their own."""
        if self._admission.is_serving:
            await self._require(self._engine.is_live)
        return web.Response(text="live\n")

    async def ready(self, _: web.Request) -> web.Response:
        self._admission.require_serving()
        await self._require(self._engine.is_ready)
        return web.Response(text="ready\n")

    async def generates(self, _: web.Request) -> web.Response:
        """Ranks that have fallen out of step are alive and ready, and only a generation shows it."""
        one_token = Generation(self._vocabulary.encode_prompt("Hello"), 1)
        async with self._admission.request():
            count = sum([len(step.tokens) async for step in self._engine.generate(one_token)])
        return web.Response(text=f"generated {count} token\n")

    async def _require(self, is_well: Callable[[], Awaitable[bool]]) -> None:
        if trouble := await self._trouble(is_well):
            log.warning("A health check failed: %s", trouble)
            raise ApiError(trouble, code="engine_unavailable", status=503)

    async def _trouble(self, is_well: Callable[[], Awaitable[bool]]) -> str | None:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                if not await is_well():
                    return "Triton says that it can't serve the model. See the server's log."
                if seconds := await self._activity.stalled_seconds():
                    return (
                        f"Running requests have had no token for {seconds:.0f} s. "
                        "Restart the server, or raise TRTBAKE_STALL_SECONDS if the engine is only slow."
                    )
        except TimeoutError:
            return f"Triton has not answered in {ANSWER_SECONDS} s. Restart the server if that lasts."
        except grpc.aio.AioRpcError as error:
            return f"Triton answered {error.code().name}: {error.details()}"
        return None
