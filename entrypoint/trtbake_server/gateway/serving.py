"""Take a request from its body to its last token, whichever protocol it speaks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from time import perf_counter
from typing import TypeVar

from aiohttp import web

from trtbake_server.gateway import metrics
from trtbake_server.gateway.admission import Admission
from trtbake_server.gateway.choice import Choice
from trtbake_server.gateway.engine import TritonModel
from trtbake_server.gateway.errors import invalid
from trtbake_server.gateway.exchange import EXCHANGE
from trtbake_server.gateway.guard import noted_failure
from trtbake_server.gateway.preparing import PreparedRequest, RequestPreparer
from trtbake_server.gateway.protocols.routes import COUNTING, GENERATING
from trtbake_server.gateway.protocols.writer import Writer
from trtbake_server.gateway.reading import read_body
from trtbake_server.gateway.sending import EventStream, send_document
from trtbake_server.gateway.token_metrics import TokenMetrics
from trtbake_server.settings import Settings

# A larger body is read in a thread: tokenizing it would hold up other clients' tokens.
INLINE_BYTES = 4096

Result = TypeVar("Result")


class Serving:
    def __init__(
        self, settings: Settings, preparer: RequestPreparer, admission: Admission, token_metrics: TokenMetrics
    ) -> None:
        self._settings, self._preparer, self._admission = settings, preparer, admission
        self._token_metrics = token_metrics
        self._threads = ThreadPoolExecutor(2)

    async def generate(self, request: web.Request) -> web.StreamResponse:
        # Before a place is taken, so that a body that never ends holds none.
        body, reply = await read_body(request, self._settings), None
        try:
            async with self._admission.request():
                prepared, writer = await self._interpret(GENERATING[request.path], body)
                if (count := len(prepared.generations)) > (capacity := self._admission.capacity):
                    raise invalid("n", f"this asks for {count} choices, and the queue holds {capacity}.")
                with self._admission.places(count - 1):
                    reply = Reply(request, prepared, writer, self._preparer.engine, self._token_metrics)
                    return await reply.send()
        except Exception as error:
            if isinstance(error, ConnectionError) or not (reply and reply.events.has_begun):
                raise
            return await reply.events.end(writer.error_event(noted_failure(request, error)))

    async def count(self, request: web.Request) -> web.StreamResponse:
        body = await read_body(request, self._settings)
        return web.json_response(await self._interpret(COUNTING[request.path], body))

    async def _interpret(self, route: Callable[[RequestPreparer, bytes], Result], body: bytes) -> Result:
        if len(body) <= INLINE_BYTES:
            return route(self._preparer, body)
        return await asyncio.get_running_loop().run_in_executor(self._threads, route, self._preparer, body)


class Reply:
    def __init__(
        self,
        request: web.Request,
        prepared: PreparedRequest,
        writer: Writer,
        engine: TritonModel,
        token_metrics: TokenMetrics,
    ) -> None:
        self._request, self._exchange, self._prepared = request, request[EXCHANGE], prepared
        self._writer = writer
        self._engine, self._token_metrics = engine, token_metrics
        self._choices = [Choice(prepared, index) for index in range(len(prepared.generations))]
        self.events = EventStream(request)

    async def send(self) -> web.StreamResponse:
        self._exchange.model = self._prepared.request.model
        self._exchange.prompt_tokens = self._writer.usage.prompt
        metrics.prompt_tokens.inc(self._exchange.prompt_tokens)
        try:
            if not self._prepared.request.stream:
                await self._run_all()
                return await send_document(self._request, self._writer.end())
            with self.events.kept_alive():
                unsent = await self._run_all()
            return await self.events.end(unsent + self._writer.end())
        finally:
            self._exchange.completion_tokens = self._writer.usage.completion

    async def _run_all(self) -> str:
        """A lone choice's last events are left unsent, so that they leave in one write with the reply's."""
        if len(self._choices) == 1:
            return await self._run(0)

        async def run_and_send(index: int) -> None:
            await self.events.send(await self._run(index))

        tasks = [asyncio.create_task(run_and_send(index)) for index in range(len(self._choices))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
        return ""

    async def _run(self, index: int) -> str:
        """Gives the choice's last events, unsent."""
        choice, unsent, previous = self._choices[index], "", 0.0
        async with aclosing(self._engine.generate(self._prepared.generations[index])) as steps:
            async for step in steps:
                now, counted = perf_counter(), choice.token_count
                events = self._writer.add(choice.add(step))
                self._token_metrics.add(choice.token_count - counted, now - previous if previous else None)
                if not previous:
                    self._note_first_token()
                previous = now
                # An engine that is no longer needed must not wait for a slow client.
                if choice.stopped:
                    unsent = events
                    break
                await self.events.send(events)
        return unsent + self._writer.add(choice.finish())

    def _note_first_token(self) -> None:
        metrics.time_to_first_token.observe(seconds := self._exchange.seconds)
        self._exchange.first_token_seconds = self._exchange.first_token_seconds or seconds
