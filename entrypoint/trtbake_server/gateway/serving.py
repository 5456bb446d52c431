"""Serve /v1/completions and /v1/chat/completions."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

from aiohttp import web

from trtbake_server.gateway import metrics
from trtbake_server.gateway.admission import Admission
from trtbake_server.gateway.choice import Choice
from trtbake_server.gateway.decoding import Pieces
from trtbake_server.gateway.errors import ApiError, invalid
from trtbake_server.gateway.jobs import PreparedRequest, RequestPreparer
from trtbake_server.gateway.replies import Stream, WholeReply, error_event
from trtbake_server.gateway.sending import EventStream, send_document
from trtbake_server.gateway.token_metrics import TokenMetrics

# A larger body is read in a thread: tokenizing it would hold up other clients' tokens.
INLINE_BYTES = 4096
CLIENT_LEFT = 499

log = logging.getLogger(__name__)


class Completions:
    def __init__(self, jobs: RequestPreparer, admission: Admission, tokens: TokenMetrics) -> None:
        self._jobs, self._admission, self._token_metrics = jobs, admission, tokens
        self._pieces = Pieces(jobs.vocabulary.tokenizer)
        self._threads = ThreadPoolExecutor(2)

    async def complete(self, request: web.Request) -> web.StreamResponse:
        return await self._serve(request, self._jobs.completion)

    async def chat(self, request: web.Request) -> web.StreamResponse:
        return await self._serve(request, self._jobs.chat)

    async def _serve(self, request: web.Request, make_job: Callable[[bytes], PreparedRequest]) -> web.StreamResponse:
        arrived, status, events = time.perf_counter(), CLIENT_LEFT, EventStream(request)
        try:
            async with self._admission.request():
                if len(body := await request.read()) <= INLINE_BYTES:
                    job = make_job(body)
                else:
                    job = await asyncio.get_running_loop().run_in_executor(self._threads, make_job, body)
                writer = Stream(job) if job.request.stream else WholeReply(job)
                if job.request.stream:
                    with events.kept_alive():
                        usage = await self._run(job, writer, events, arrived)
                    response = await events.end(writer.end(usage))
                else:
                    response = await send_document(request, writer.end(await self._run(job, writer, events, arrived)))
            status = response.status
            return response
        except web.HTTPException as error:
            status = error.status
            raise
        except ApiError as error:
            status = error.status
            if status == 500:
                log.error("%s", error)
            return await events.end(error_event(error)) if events.has_begun else error.response()
        finally:
            metrics.requests.labels(request.path, status).inc()

    async def _run(
        self, job: PreparedRequest, writer: Stream | WholeReply, events: EventStream, arrived: float
    ) -> dict[str, int]:
        """Generate all choices, and give the usage."""
        if (count := len(job.generations)) > self._admission.capacity:
            raise invalid("n", f"this asks for {count} choices, and the queue holds {self._admission.capacity}.")
        with self._admission.places(count - 1):
            metrics.prompt_tokens.inc(prompt := sum(map(len, job.prompts)))
            if count == 1:
                completion = await self._generate(job, 0, writer, events, arrived)
            else:
                tasks = [
                    asyncio.create_task(self._generate(job, index, writer, events, arrived)) for index in range(count)
                ]
                try:
                    completion = sum(await asyncio.gather(*tasks))
                finally:
                    for task in tasks:
                        task.cancel()
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}

    async def _generate(
        self, job: PreparedRequest, index: int, writer: Stream | WholeReply, events: EventStream, arrived: float
    ) -> int:
        choice, previous, text = Choice(job, index, self._pieces), None, ""
        async with aclosing(self._jobs.engine.generate(job.generations[index])) as steps:
            async for step in steps:
                now, before = time.perf_counter(), choice.token_count
                text = writer.add(choice.add(step.tokens))
                self._token_metrics.add(choice.token_count - before, previous and now - previous)
                if previous is None:
                    metrics.time_to_first_token.observe(now - arrived)
                previous = now
                # An engine that is no longer needed must not wait for a slow client.
                if choice.stopped:
                    break
                if text:
                    await events.send(text)
                    text = ""
        if text := text + writer.add(choice.finish()):
            await events.send(text)
        return choice.token_count
