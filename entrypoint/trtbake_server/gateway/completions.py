"""Serve /v1/completions and /v1/chat/completions."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from trtbake_server.gateway import metrics
from trtbake_server.gateway.admission import Admission
from trtbake_server.gateway.choice import Choice
from trtbake_server.gateway.decoding import Pieces
from trtbake_server.gateway.errors import ApiError, invalid
from trtbake_server.gateway.jobs import PreparedRequest, RequestPreparer
from trtbake_server.gateway.relay import Relay
from trtbake_server.gateway.replies import Reply, reply_to
from trtbake_server.gateway.token_metrics import TokenMetrics
from trtbake_server.gateway.turns import Turns

# A larger body is read in a thread: tokenizing it would hold up other clients' tokens.
INLINE_BYTES = 4096
CLIENT_LEFT = 499

log = logging.getLogger(__name__)


class Completions:
    def __init__(self, jobs: RequestPreparer, admission: Admission, tokens: TokenMetrics, turns: Turns) -> None:
        self._jobs, self._admission, self._token_metrics, self._turns = jobs, admission, tokens, turns
        self._pieces = Pieces(jobs.vocabulary.tokenizer)
        self._threads = ThreadPoolExecutor(2)

    async def complete(self, request: web.Request) -> web.StreamResponse:
        return await self._serve(request, self._jobs.completion)

    async def chat(self, request: web.Request) -> web.StreamResponse:
        return await self._serve(request, self._jobs.chat)

    async def _serve(self, request: web.Request, make_job: Callable[[bytes], PreparedRequest]) -> web.StreamResponse:
        arrived, status, reply = time.perf_counter(), CLIENT_LEFT, None
        try:
            async with self._admission.request():
                if len(body := await request.read()) <= INLINE_BYTES:
                    job = make_job(body)
                else:
                    job = await asyncio.get_running_loop().run_in_executor(self._threads, make_job, body)
                reply = reply_to(job, request)
                response = await reply.finish(await self._run(job, reply, arrived))
            status = response.status
            return response
        except web.HTTPException as error:
            status = error.status
            raise
        except ApiError as error:
            status = error.status
            if status == 500:
                log.error("%s", error)
            return await reply.fail(error) if reply else error.response()
        finally:
            metrics.requests.labels(request.path, status).inc()

    async def _run(self, job: PreparedRequest, reply: Reply, arrived: float) -> dict[str, int]:
        """Generate all choices, and give the usage."""
        if (count := len(job.generations)) > self._admission.capacity:
            raise invalid("n", f"this asks for {count} choices, and the queue holds {self._admission.capacity}.")
        with self._admission.places(count - 1):
            metrics.prompt_tokens.inc(prompt := sum(map(len, job.prompts)))
            if count == 1:
                completion = await self._generate(job, 0, reply, arrived)
            else:
                tasks = [asyncio.create_task(self._generate(job, index, reply, arrived)) for index in range(count)]
                try:
                    completion = sum(await asyncio.gather(*tasks))
                finally:
                    for task in tasks:
                        task.cancel()
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}

    async def _generate(self, job: PreparedRequest, index: int, reply: Reply, arrived: float) -> int:
        choice = Choice(job, index, self._pieces)
        await self._jobs.engine.generate(job.generations[index], Relay(choice, reply, self._token_metrics, arrived))
        await self._turns.wait()
        reply.add(choice.finish())
        # A lone choice's end leaves together with the reply's, in one packet.
        if len(job.generations) > 1:
            await reply.catch_up()
        return choice.token_count
