"""What a caller gets for a request: one object, which each response changes."""

import asyncio
import queue
from contextlib import suppress
from dataclasses import dataclass, field

FINISH_REASONS = {None: None, "end_id": "stop", "stop_words": "stop", "length": "length", "cancelled": "cancelled"}


class RequestError(RuntimeError):
    pass


@dataclass(slots=True)
class Logprob:
    logprob: float
    rank: int | None = None


@dataclass
class Response:
    client_id: int
    tokens: list = field(default_factory=list)
    logprobs: list | None = None
    reason: str | None = None
    cached_tokens: int = 0
    error: str | None = None


@dataclass(slots=True)
class CompletionOutput:
    index: int
    text: str = ""
    token_ids: list = field(default_factory=list)
    cumulative_logprob: float | None = None
    logprobs: list = field(default_factory=list)
    finish_reason: str | None = None
    stop_reason: int | str | None = None
    request_perf_metrics: None = None
    _before: tuple = field(default=(0, 0), repr=False)

    @property
    def length(self):
        return len(self.token_ids)

    @property
    def token_ids_diff(self):
        return self.token_ids[self._before[0] :]

    @property
    def logprobs_diff(self):
        return self.logprobs[self._before[0] :]

    @property
    def text_diff(self):
        return self.text[self._before[1] :]


class RequestOutput:
    def __init__(self, request, executor, tokenizer):
        self.request_id, self.prompt_token_ids, self.sampling_params = request.id, request.prompt, request.params
        self.outputs, self.cached_tokens, self.tokenizer = [CompletionOutput(0)], 0, tokenizer
        self._executor, self._done, self._aborted = executor, False, False
        self._responses, self._arrived, self._loop = queue.SimpleQueue(), asyncio.Event(), None
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()

    @property
    def finished(self):
        return self._done

    def abort(self):
        self._executor.abort_request(self.request_id)
        self._aborted = True

    def aborted(self):
        return self._aborted

    def _deliver(self, response):
        self._responses.put(response)
        if self._loop:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._arrived.set)

    def _handle(self, response):
        if response.error is not None:
            # This doesn't finish it, so whoever asks again waits for ever.
            self._executor._handle_background_error(response.error)
        output, params = self.outputs[0], self.sampling_params
        output._before = len(output.token_ids), len(output.text)
        output.token_ids.extend(response.tokens)
        if response.logprobs:
            output.logprobs += response.logprobs
            scores = (one[token].logprob for token, one in zip(response.tokens, response.logprobs, strict=True))
            output.cumulative_logprob = sum(scores, output.cumulative_logprob or 0)
        self._done, self.cached_tokens = bool(response.reason), response.cached_tokens
        output.finish_reason = FINISH_REASONS[response.reason]
        for reason, word in params._get_stop_reasons_and_words() if response.reason == "stop_words" else ():
            if output.token_ids[-len(word) :] == word:
                output.stop_reason = reason
                if not params.include_stop_str_in_output:
                    # This one time it is another list. The log probabilities keep their length.
                    output.token_ids = output.token_ids[: -len(word)]
                break
        self._executor._handle_background_error()
        if params.detokenize and self.tokenizer:
            output.text = self.tokenizer.decode(output.token_ids, skip_special_tokens=params.skip_special_tokens)
        return self

    def __iter__(self):
        return self

    def __next__(self):
        if self._done:
            raise StopIteration
        return self._handle(self._responses.get())

    def __aiter__(self):
        return self

    async def __anext__(self):
        """One response a step, however many have gathered. While there are some, it never yields to the loop."""
        if self._done:
            raise StopAsyncIteration
        assert self._loop, "no event loop was running when the request was made"
        while self._responses.empty():
            self._arrived.clear()
            await self._arrived.wait()
        return self._handle(self._responses.get())

    def result(self, timeout=None):
        """The real one ignores the timeout too."""
        for _ in self:
            pass
        return self

    async def aresult(self):
        async for _ in self:
            pass
        return self

    def __await__(self):
        return self.aresult().__await__()
