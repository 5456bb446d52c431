"""Runs in the stand-in's container, and prints what the double of `LLM` answered as a last line of JSON."""

import asyncio
import json
import sys

from tensorrt_llm import LLM, SamplingParams
from tensorrt_llm.executor import RequestError
from tensorrt_llm.llmapi.arguments import FAULT_SEEDS


async def ask(llm, **params):
    result = llm.generate_async([256, 70], SamplingParams(**params), streaming=True)
    try:
        async for step in result:
            assert step is result
    except RequestError as error:
        return str(error)
    return [result.outputs[0].token_ids, result.outputs[0].finish_reason]


async def main(llm):
    [word, *_], _ = plain = await ask(llm)
    return {
        "plain": plain,
        "stopped": await ask(llm, stop_token_ids=[word]),
        "obeys bad words": word not in (await ask(llm, bad_token_ids=[word], max_tokens=1))[0],
        "text with an end_id": await ask(llm, stop="x", end_id=257),
        "fault": await ask(llm, seed=FAULT_SEEDS["forward"], ignore_eos=True),
        "healthy": llm._check_health(),
    }


if __name__ == "__main__":
    with LLM("/model", **json.loads(sys.argv[1])) as llm:
        answers = asyncio.run(main(llm))
    print(json.dumps(answers))
