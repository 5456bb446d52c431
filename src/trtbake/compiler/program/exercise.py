"""Send a checkpoint each kind of request that may compile a kernel. It runs under `mpirun`, for the warm-up."""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtbake.compiler.program import trial_adapters
from trtbake_server.driver import visible_devices
from trtbake_server.models.generation import Generation
from trtbake_server.pytorch.arguments import llm_arguments
from trtbake_server.pytorch.runner import Request, Runner
from trtbake_server.pytorch.sampling import lacked_features

ANSWER_TOKENS = 8
SHORT_PROMPT_TOKENS = 16
# At this temperature no probability rounds to 1, so each shows a change of the logits.
FLAT_TEMPERATURE = 100
SCHEMA = json.dumps({"type": "object", "properties": {"answer": {"type": "boolean"}}, "required": ["answer"]})


def _requests(job: dict[str, Any], end_id: int) -> Iterator[Request]:
    import numpy

    planned, vocabulary = job["arguments"], job["vocab_size"]

    def generation(prompt_tokens: int = SHORT_PROMPT_TOKENS, **settings: Any) -> Generation:
        length = min(prompt_tokens, job["max_prompt_tokens"])
        prompt = [(100 + place) % vocabulary for place in range(length)]
        return Generation(prompt, min(ANSWER_TOKENS, planned["max_seq_len"] - length), **settings)

    yield Request(generation())
    yield Request(generation(temperature=0.8, top_k=40, top_p=0.9, seed=1), streaming=False)
    penalties: dict[str, Any] = {"repetition_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1}
    steered = generation(top_p=1.0, seed=1, bias=numpy.zeros(vocabulary), bad_words=[[100], [101, 102]], **penalties)
    yield Request(steered, with_scores=True)
    # Longer than a step, so that it is read in chunks.
    yield Request(generation(planned["max_num_tokens"] + SHORT_PROMPT_TOKENS))
    yield Request(generation(end_id=end_id), guide=("json_schema", SCHEMA))
    if "speculative_config" in planned:
        yield Request(generation(temperature=0.8, top_k=40, top_p=0.9))
        # Its end has been seen before, so that there is something to guess.
        yield Request(replace(short := generation(), prompt=[100 + place % 2 for place in range(len(short.prompt))]))


async def _answer(runner: Runner, request: Request) -> None:
    if not [token async for piece in runner.generate(request) for token in piece.tokens]:
        raise RuntimeError("the model gave no token")


async def _require_effect(runner: Runner, prompt: Generation, trials: Mapping[int, str]) -> None:
    """Some models' code drops an adapter without a word, in all of a layer or in a part."""

    async def answer(adapter: int) -> list[tuple[list[int], list[float]]]:
        asked = replace(prompt, max_tokens=1, temperature=FLAT_TEMPERATURE, top_p=1.0, seed=1, adapter=adapter)
        request = Request(asked, streaming=False, with_scores=True)
        return [(piece.tokens, piece.logprobs) async for piece in runner.generate(request)]

    unchanged = await answer(trial_adapters.EMPTY)
    for number, part in trials.items():
        if await answer(number) == unchanged:
            raise RuntimeError(f"this backend ignores an adapter's {part}; leave those out of `adapter_modules`")


async def _answer_all(runner: Runner, job: dict[str, Any], trials: Mapping[int, str]) -> None:
    requests = [
        request
        for request in _requests(job, runner.end_token)
        if not lacked_features(request.generation, job["lacks"], with_scores=request.with_scores)
    ]
    if trials:
        await _require_effect(runner, requests[0].generation, trials)
        requests += [replace(one, generation=replace(one.generation, adapter=max(trials))) for one in requests]
    for request in requests:
        await _answer(runner, request)
    # A step that mixes prompts and answers takes other kernels.
    await asyncio.gather(*(_answer(runner, request) for request in requests))


def _give_up(reason: str) -> None:
    print(f"TensorRT-LLM has failed: {reason}", flush=True)
    os._exit(1)


def main() -> None:
    job = json.loads(sys.argv[1])
    arguments = llm_arguments(
        job["arguments"],
        model=job["model_dir"],
        tokenizer=job["tokenizer_dir"],
        cache_fraction=job["cache_fraction"],
        capability=visible_devices()[0].capability,
    )
    with tempfile.TemporaryDirectory() as folder:
        trials = trial_adapters.write(Path(folder), job["adapted_layers"], job["adapted_matrices"])
        runner = Runner(arguments, _give_up, adapters=Path(folder), lacks=job["lacks"])
        try:
            asyncio.run(_answer_all(runner, job, trials))
        finally:
            runner.close()
