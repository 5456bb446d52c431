"""Generate tokens with CTranslate2."""

import os
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import ctranslate2
import numpy

from trtbake_server.cpu.steering import Steering, Watcher
from trtbake_server.models.generation import Generation

# CTranslate2 takes this seed to mean none.
UNSEEDED = 2**32 - 1


class Turns:
    """Keeps seeded answers repeatable. CTranslate2 has one seed for all threads, and setting it affects them all.

    So a step with a seed runs alone, and steps without one run together. Turns come in the order of asking.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: dict[object, bool] = {}

    def _may_run(self, turn: object) -> bool:
        for place, (other, is_seeded) in enumerate(self._queue.items()):
            if other is turn or is_seeded:
                return other is turn and (place == 0 or not is_seeded)
        return False

    @contextmanager
    def step(self, seed: int | None) -> Iterator[None]:
        with self._changed:
            self._queue[turn := object()] = seed is not None
            self._changed.wait_for(lambda: self._may_run(turn))
        if seed is not None:
            ctranslate2.set_random_seed(seed)
        try:
            yield
        finally:
            if seed is not None:
                ctranslate2.set_random_seed(UNSEEDED)
            with self._changed:
                del self._queue[turn]
                self._changed.notify_all()


_turns = Turns()


class CpuGenerator:
    def __init__(self, folder: str, *, concurrency: int, files: dict[str, Any] | None = None) -> None:
        # Each request has a worker of its own, so only a large machine has cores left to split one over.
        threads = max(len(os.sched_getaffinity(0)) // 4, 1)
        self._generator = ctranslate2.Generator(
            folder, inter_threads=concurrency, intra_threads=threads, max_queued_batches=-1, files=files
        )
        # A request that waited inside CTranslate2 for a worker would hold its turn meanwhile.
        self._workers = threading.Semaphore(concurrency)

    def logits(self, tokens: Sequence[int]) -> Any:
        """A row for what follows each of the tokens."""
        with self._workers:
            return numpy.asarray(self._generator.forward_batch([list(tokens)]))[0]

    def generate(self, asked: Generation, on_token: Callable[[int], bool], watcher: Watcher | None = None) -> list[int]:
        """The new tokens, without the end token. `on_token` gets each as it comes, and returns False to stop."""
        tokens: list[int] = []
        steering = Steering(asked, watcher) if watcher or asked.needs_steering else None
        seeds, turn = None if asked.seed is None else random.Random(asked.seed), ExitStack()
        going, dead_end = True, None

        def wait_for_turn() -> None:
            if not asked.is_greedy:
                turn.enter_context(_turns.step(seeds.randrange(UNSEEDED) if seeds else None))

        def goes_on_after(token: int) -> bool:
            if token == asked.end_id:
                return False
            tokens.append(token)
            stopped = any(tokens[-len(word) :] == list(word) for word in asked.stop_words)
            return on_token(token) and not stopped and len(tokens) < asked.max_tokens

        def should_stop(step: Any) -> bool:
            nonlocal going, dead_end
            turn.close()
            try:
                token = steering.choose(numpy.array(step.logits)[0], step.token_id) if steering else step.token_id
            except ValueError as error:
                # Raised here, it would live on in CTranslate2's thread, with all that its traceback refers to.
                going, dead_end = False, error
                return True
            going = goes_on_after(token)
            if not going or token != step.token_id:
                return True
            wait_for_turn()
            return False

        with self._workers, turn:
            # It starts again after each token that steering replaced.
            while going:
                if steering and (forced := steering.forced_token()) is not None:
                    going = goes_on_after(forced)
                    continue
                wait_for_turn()
                self._generator.generate_batch(
                    [[str(token) for token in (*asked.prompt, *tokens)]],
                    include_prompt_in_result=False,
                    max_length=asked.max_tokens - len(tokens),
                    end_token=[asked.end_id] if asked.end_id >= 0 else [],
                    sampling_topk=1 if asked.is_greedy else asked.top_k,
                    sampling_topp=1 if asked.is_greedy else asked.top_p or 1,
                    sampling_temperature=1 if asked.is_greedy else asked.temperature,
                    callback=should_stop,
                    **({"return_logits_vocab": True} if steering else _restraints(asked)),
                )
        if dead_end:
            raise dead_end
        return tokens


def _restraints(asked: Generation) -> dict[str, Any]:
    """CTranslate2 applies these before it shows the logits, so under steering they are left to that."""
    return {
        "min_length": min(asked.min_tokens, asked.max_tokens),
        "suppress_sequences": [[str(token) for token in word] for word in asked.bad_words] or None,
        "repetition_penalty": asked.repetition_penalty,
    }
