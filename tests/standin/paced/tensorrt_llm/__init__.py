"""A double of `LLM` with no model, for the benchmark. A request's first token comes at once, and one in each step.

As in the real one, a thread hands each response to its request's queue, and wakes the event loop once for all. The
tokens count down to PACED_FIRST_WORD.
"""

import asyncio
import os
import threading
import time
from collections import deque
from queue import Queue
from types import SimpleNamespace

FIRST_WORD, STEP_SECONDS = int(os.environ["PACED_FIRST_WORD"]), int(os.environ["PACED_STEP_MICROSECONDS"]) / 1e6
SamplingParams = SimpleNamespace


class RequestOutput:
    def __init__(self, count):
        self.left, self.finished, self.outputs = count, False, [SimpleNamespace(token_ids=[])]
        self.responses, self.arrived = deque(), asyncio.Event()

    def step(self):
        self.left -= 1
        self.responses.append((FIRST_WORD + self.left, not self.left))

    def abort(self):
        self.left = 0

    def __aiter__(self):
        return self

    async def __anext__(self):
        if self.finished:
            raise StopAsyncIteration
        while not self.responses:
            self.arrived.clear()
            await self.arrived.wait()
        token, self.finished = self.responses.popleft()
        self.outputs[0].token_ids.append(token)
        return self


class LLM:
    def __init__(self, **arguments):
        self._executor = SimpleNamespace(_error_queue=Queue(), is_shutdown=lambda: False)
        self._new, self._loop = deque(), None
        threading.Thread(target=self._step_for_ever, daemon=True).start()

    def generate_async(self, prompt, parameters, lora_request, streaming):
        self._loop = asyncio.get_running_loop()
        (result := RequestOutput(parameters.max_tokens)).step()
        self._new.append(result)
        return result

    def _step_for_ever(self):
        running, due = [], time.monotonic()
        while True:
            # A GPU doesn't wait for this process, so steps that are late are made up for.
            due += STEP_SECONDS
            time.sleep(max(due - time.monotonic(), 0))
            running += [self._new.popleft() for _ in range(len(self._new))]
            if running := [result for result in running if result.left > 0]:
                for result in running:
                    result.step()
                self._loop.call_soon_threadsafe(_wake, [*running])

    def shutdown(self):
        pass


def _wake(results):
    for result in results:
        result.arrived.set()
