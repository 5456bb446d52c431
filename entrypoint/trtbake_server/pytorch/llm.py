"""The `tensorrt_llm` model of a PyTorch image: TensorRT-LLM's core tensors in front of its `LLM`."""

import asyncio
import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy

from trtbake_server.driver import visible_devices
from trtbake_server.models import tensors
from trtbake_server.models.requests import FINAL, RequestReader, guide_of, is_decoupled, response_with
from trtbake_server.pytorch.arguments import llm_arguments
from trtbake_server.pytorch.runner import Piece, Request, Runner

# Each question is a message to Triton's process.
CANCELLATION_SECONDS = 0.2


def _end_server(reason: str) -> None:
    """Triton would stay ready, and start this model again if only its own process ended."""
    print(f"error: TensorRT-LLM has failed, so the server ends: {reason}", file=sys.stderr, flush=True)
    os.kill(os.getppid(), signal.SIGTERM)
    os._exit(1)


@contextmanager
def _as_if_not_isolated() -> Iterator[None]:
    """Triton starts Python isolated, and mpi4py would start the workers so too. They must follow PYTHONPATH."""
    flags = sys.flags
    values = {name: getattr(flags, name) for name in dir(flags) if not name.startswith("_")}
    sys.flags = SimpleNamespace(**{**values, "isolated": 0, "ignore_environment": 0})  # type: ignore[assignment]
    try:
        yield
    finally:
        sys.flags = flags


class Llm:
    """All but `initialize`, `execute` and `finalize` runs on one event loop. While that sends, tokens gather."""

    def initialize(self, arguments: dict[str, str]) -> None:
        parameters = tensors.parameters(arguments)
        planned = json.loads(parameters["llm_arguments"])
        self.reader = RequestReader(
            decoupled=is_decoupled(arguments),
            max_prompt_tokens=int(parameters["max_prompt_tokens"]),
            max_seq_len=planned["max_seq_len"],
            vocabulary=int(parameters["vocabulary_size"]),
        )
        complete = llm_arguments(
            planned,
            model=parameters["gpt_model_path"],
            tokenizer=parameters["tokenizer_dir"],
            cache_fraction=float(parameters["kv_cache_free_gpu_mem_fraction"]),
            capability=visible_devices()[0].capability,
        )
        with _as_if_not_isolated():
            self.runner = Runner(
                {**complete, "stream_interval": int(parameters["stream_interval"])},
                _end_server,
                adapters=Path(parameters["adapters_dir"]),
                lacks=json.loads(parameters["speculation_lacks"]),
            )
        # For each request that waits or runs: itself, and its sender.
        self.unfinished: dict[asyncio.Task[Any], tuple[Any, Any]] = {}
        self.loop = asyncio.new_event_loop()
        self.is_ending = threading.Event()
        self.thread = threading.Thread(target=self.loop.run_until_complete, args=[self._serve()], daemon=True)
        self.thread.start()

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            self.loop.call_soon_threadsafe(self._accept, request, request.get_response_sender())

    def finalize(self) -> None:
        self.is_ending.set()
        self.thread.join()
        self.loop.close()
        self.runner.close()
        # Triton's objects live in its shared memory. Freeing one after this would crash, and MPI would report that.
        gc.collect()

    async def _serve(self) -> None:
        while not self.is_ending.is_set():
            await asyncio.sleep(CANCELLATION_SECONDS)
            for task, (_, sender) in self.unfinished.items():
                if sender.is_cancelled():
                    task.cancel()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others)

    def _accept(self, request: Any, sender: Any) -> None:
        if tensors.scalar(request, "stop"):
            for task, (other, _) in self.unfinished.items():
                if request.request_id() and other.request_id() == request.request_id():
                    task.cancel()
            sender.send(tensors.response(), FINAL)
        else:
            self.unfinished[task := self.loop.create_task(self._generate(request, sender))] = request, sender
            task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[Any]) -> None:
        """The flag goes with the last response: an unstreamed request must get exactly one."""
        request, sender = self.unfinished.pop(task)
        if task.cancelled():
            last = response_with(request, [])
        else:
            last = tensors.failure(str(error)) if (error := task.exception()) else task.result()
        sender.send(last, FINAL)

    async def _generate(self, request: Any, sender: Any) -> Any:
        """Sends the tokens of a stream, and returns the last response."""
        asked = Request(
            self.reader.generation(request),
            streaming=self.reader.is_streamed(request),
            with_scores=tensors.scalar(request, "return_log_probs", False),
            guide=guide_of(request),
        )
        is_first = True
        async with aclosing(self.runner.generate(asked)) as pieces:
            async for piece in pieces:
                if piece.is_last:
                    return _response(request, piece, is_first=is_first) if piece.tokens or is_first else None
                sender.send(_response(request, piece, is_first=is_first))
                is_first = False
        return None


def _response(request: Any, piece: Piece, *, is_first: bool) -> Any:
    more: dict[str, Any] = {"cached_tokens": [[piece.cached_tokens]]} if is_first else {}
    if piece.logprobs:
        more["output_log_probs"] = numpy.array([[piece.logprobs]], numpy.float32)
    return response_with(request, piece.tokens, **more)
