"""Drive `tensorrt_llm.LLM`: load a checkpoint, and give each request's tokens as they come."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from tensorrt_llm import LLM, SamplingParams
from tensorrt_llm.executor import LoRARequest, RequestError
from tensorrt_llm.sampling_params import GuidedDecodingParams

from trtbake_server.models.adapters import adapter_folders, for_adapter
from trtbake_server.models.generation import Generation
from trtbake_server.pytorch.arguments import CLASS
from trtbake_server.pytorch.sampling import GUIDES, lacked_features, sampling_arguments, unwatched_stop_words

WATCH_SECONDS = 0.25
# For how long a sound engine may give no token, and the prompt tokens that add a second to that.
SILENT_SECONDS, PROMPT_TOKENS_PER_SECOND = 30, 200


@dataclass(frozen=True)
class Request:
    generation: Generation
    streaming: bool = True
    with_scores: bool = False
    # Its kind and its text.
    guide: tuple[str, str] | None = None


@dataclass(slots=True)
class Piece:
    """All that has gathered for a request since its last piece."""

    tokens: list[int]
    logprobs: list[float]
    # Of the prompt.
    cached_tokens: int
    is_last: bool


def _with_configs(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Given a mapping, `LLM` would take it for the first method whose class has those fields."""
    made = dict(arguments)
    if speculation := dict(made.get("speculative_config", {})):
        config_class = getattr(import_module("tensorrt_llm.llmapi"), speculation.pop(CLASS))
        made["speculative_config"] = config_class(**speculation)
    if "lora_config" in made:
        made["lora_config"] = import_module("tensorrt_llm.lora_helper").LoraConfig(**made["lora_config"])
    return made


class Runner:
    def __init__(
        self,
        arguments: Mapping[str, Any],
        on_failure: Callable[[str], None],
        *,
        adapters: Path,
        lacks: Collection[str],
    ) -> None:
        """After a failure `LLM` serves nothing more, so `on_failure` should end the process."""
        self._llm, self._on_failure, self._closing = LLM(**_with_configs(arguments)), on_failure, threading.Event()
        # Without that config `LLM` would answer an adapter's request as the model itself.
        self._adapters, self._lacks = adapter_folders(adapters) if "lora_config" in arguments else {}, lacks
        # The responses so far, and the tokens in the prompts of all unfinished requests.
        self._responses = self._prompt_tokens = 0
        self._trial: asyncio.Task[None] | None = None
        # Asked once here, so that a release which keeps this elsewhere fails to load instead of going unwatched.
        self._failure()
        threading.Thread(target=self._watch, daemon=True).start()

    def _failure(self) -> str | None:
        """`LLM` tells of a worker's error only with the next response, and then may hang while it shuts down."""
        executor = self._llm._executor
        if errors := list(executor._error_queue.queue):
            return repr(errors[0])
        return "it has shut itself down" if executor.is_shutdown() else None

    def _watch(self) -> None:
        while not self._closing.wait(WATCH_SECONDS):
            if (failure := self._failure()) and not self._closing.is_set():
                self._on_failure(failure)

    @property
    def end_token(self) -> int:
        return int(self._llm.tokenizer.eos_token_id)

    def close(self) -> None:
        self._closing.set()
        self._llm.shutdown()

    def _parameters(self, request: Request) -> Any:
        asked = request.generation
        if lacked := lacked_features(asked, self._lacks, with_scores=request.with_scores):
            raise ValueError(f"this image was built with `speculation`, under which it has no {', '.join(lacked)}")
        arguments = sampling_arguments(asked, with_scores=request.with_scores)
        if request.guide:
            kind, text = request.guide
            if kind not in GUIDES or asked.end_id < 0:
                raise ValueError(f"a guided request needs an end_id, and one of the types {', '.join(GUIDES)}")
            arguments["guided_decoding"] = GuidedDecodingParams(**{GUIDES[kind]: text})
        if not (longer := [list(word) for word in asked.bad_words if len(word) > 1]):
            return SamplingParams(**arguments)
        # Longer words are offered only as text, which `LLM` leaves unencoded where the request names its end token.
        parameters = SamplingParams(**arguments, bad=[self._llm.tokenizer.decode(word) for word in longer])
        parameters._bad_word_ids = longer
        return parameters

    def _adapter(self, number: int) -> Any:
        """The id is part of each cached block's key, so no prefix is shared with the model or another adapter."""
        return LoRARequest(str(number), number, str(for_adapter(self._adapters, number))) if number else None

    async def generate(self, request: Request) -> AsyncGenerator[Piece, None]:
        """A request that can't be served raises ValueError. Closing this ends the generation."""
        asked = request.generation
        parameters, stop_words = self._parameters(request), unwatched_stop_words(asked)
        adapter = self._adapter(asked.adapter)
        try:
            # Its result can be awaited only if this is called in the running loop.
            result = self._llm.generate_async(list(asked.prompt), parameters, lora_request=adapter, streaming=True)
        except RequestError as error:
            raise ValueError(str(error)) from None
        self._prompt_tokens += len(asked.prompt)
        has_news, sent = asyncio.Event(), 0
        reading = asyncio.create_task(self._read(result, has_news))
        try:
            while True:
                await has_news.wait()
                has_news.clear()
                if reading.done():
                    reading.result()
                if not (request.streaming or stop_words or result.finished):
                    continue
                piece = _new_piece(result, sent, request, stop_words)
                if piece.is_last or (piece.tokens and request.streaming):
                    sent += len(piece.tokens)
                    yield piece
                if piece.is_last:
                    return
        finally:
            self._prompt_tokens -= len(asked.prompt)
            if reading.cancel() and not result.finished:
                result.abort()

    async def _read(self, result: Any, has_news: asyncio.Event) -> None:
        """Each step changes `result` in place. Those that came while others were served are all taken in one go."""
        try:
            async for _ in result:
                self._responses += 1
                has_news.set()
        except RequestError as error:
            if not self._trial or self._trial.done():
                self._trial = asyncio.create_task(self._try_engine())
            raise ValueError(str(error)) from None
        except Exception as error:
            self._on_failure(repr(error))
            raise
        finally:
            has_news.set()

    async def _try_engine(self) -> None:
        """A failed step comes as an error of its requests. It may have ended the workers' loop, which nothing tells."""
        parameters = SamplingParams(**sampling_arguments(Generation([0], 1), with_scores=False))
        answer, responses = asyncio.ensure_future(self._llm.generate_async([0], parameters)), -1
        while not answer.done() and responses != self._responses:
            responses = self._responses
            await asyncio.wait([answer], timeout=SILENT_SECONDS + self._prompt_tokens / PROMPT_TOKENS_PER_SECOND)
        if failure := answer.exception() if answer.done() else "it has not answered since a request failed":
            self._on_failure(str(failure))


def _new_piece(result: Any, sent: int, request: Request, stop_words: Sequence[list[int]]) -> Piece:
    output, is_last = result.outputs[0], result.finished
    # The list holds the whole answer so far.
    tokens = output.token_ids
    end = len(tokens)
    # A step of several tokens may pass any of these.
    if end > (most := request.generation.max_tokens):
        end, is_last = most, True
    if request.generation.end_id in (new := tokens[sent:end]):
        # NVIDIA's Triton model keeps the end token to itself.
        end, is_last = sent + new.index(request.generation.end_id), True
    if stop_words and (stopped := _end_of_stop_word(tokens, range(sent + 1, end + 1), stop_words)):
        end, is_last = stopped, True
    logprobs = [output.logprobs[at][tokens[at]].logprob for at in range(sent, end)] if request.with_scores else []
    return Piece(tokens[sent:end], logprobs, getattr(result, "cached_tokens", 0), is_last)


def _end_of_stop_word(tokens: list[int], ends: range, words: Sequence[list[int]]) -> int | None:
    return next((end for end in ends for word in words if tokens[max(end - len(word), 0) : end] == word), None)
