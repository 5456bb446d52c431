"""Whether the server keeps the limits that its labels promise, and stops well."""

import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

from trtbake.serve.client import BadAnswer
from trtbake.serve.server import STOP_SECONDS
from trtbake.serve.verify.report import Failed
from trtbake.serve.verify.start import Running

SENTENCE = "The tide comes in twice a day."
BATCH_TOKENS = 8
# Long enough for the signal to arrive in mid-answer, and well within the time that a drain allows.
DRAIN_SECONDS = 3


def longest_prompt(running: Running) -> str:
    promised = running.manifest.max_prompt_tokens
    (tokens,) = running.ask_agent("tokenize", encode=[SENTENCE])["tokens"]
    try:
        answer = running.client.complete([tokens[0], *islice(cycle(tokens[1:]), promised - 1)], 1, ignore_eos=True)
    except BadAnswer as error:
        raise Failed(f"a prompt of {promised} tokens is promised, but {error}") from error
    if answer.prompt_tokens != promised or len(answer.tokens) != 1:
        raise Failed(f"of {promised} prompt tokens {answer.prompt_tokens} were read, giving {len(answer.tokens)} new")
    return f"{promised} tokens"


def full_batch(running: Running) -> str:
    size = running.manifest.max_batch_size
    together = threading.Barrier(size)

    def fault(number: int) -> str | None:
        together.wait()
        try:
            count = len(running.client.complete(f"{number}. The", BATCH_TOKENS, ignore_eos=True).tokens)
        except BadAnswer as error:
            return str(error)
        return None if count == BATCH_TOKENS else f"{count} of {BATCH_TOKENS} tokens came"

    with ThreadPoolExecutor(size) as pool:
        faults = list(filter(None, pool.map(fault, range(size))))
    if faults:
        raise Failed(f"{len(faults)} of {size} requests at once failed: {faults[0]}")
    return f"{size} requests at once"


def drain(running: Running) -> str:
    started = time.monotonic()
    probe = running.client.complete(SENTENCE, BATCH_TOKENS, ignore_eos=True)
    per_token = (time.monotonic() - started) / BATCH_TOKENS
    room = running.manifest.max_seq_len - (probe.prompt_tokens or len(SENTENCE))
    count = min(room, max(BATCH_TOKENS, int(DRAIN_SECONDS / per_token)))
    process, once = running.server.process, threading.Lock()

    def stop() -> None:
        if once.acquire(blocking=False):
            process.terminate()

    # Without streaming the only chunk is the last, so the clock must say when the answer is under way.
    timer = threading.Timer(count * per_token / 3, stop)
    if not running.manifest.streaming:
        timer.start()
    try:
        answer = running.client.complete(SENTENCE, count, stop, ignore_eos=True)
        status = process.wait(STOP_SECONDS)
    except BadAnswer as error:
        raise Failed(f"after SIGTERM {error}") from error
    except subprocess.TimeoutExpired:
        raise Failed(f"the server still runs {STOP_SECONDS} s after SIGTERM") from None
    finally:
        timer.cancel()
    if len(answer.tokens) != count or status:
        raise Failed(f"after SIGTERM {len(answer.tokens)} of {count} tokens came, and the exit status was {status}")
    return f"all {count} tokens came after SIGTERM, then exit 0"
