"""Generate tokens with CTranslate2."""

import os
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import ctranslate2

# CTranslate2 takes this seed to mean none.
UNSEEDED = 2**32 - 1


@dataclass(frozen=True)
class Generation:
    """One request. The defaults are TensorRT-LLM's, under which decoding is greedy and never ends early."""

    prompt: Sequence[int]
    max_tokens: int
    end_id: int = -1
    stop_words: Sequence[Sequence[int]] = ()
    bad_words: Sequence[Sequence[int]] = ()
    min_tokens: int = 0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None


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

    def generate(self, asked: Generation, on_token: Callable[[int], bool]) -> list[int]:
        """The new tokens, without the end token. `on_token` gets each as it comes, and returns False to stop."""
        tokens: list[int] = []
        greedy = asked.temperature == 0 or asked.top_k == 1 or (asked.top_k == 0 and asked.top_p == 0)
        seeds, turn = None if asked.seed is None else random.Random(asked.seed), ExitStack()

        def wait_for_turn() -> None:
            if not greedy:
                turn.enter_context(_turns.step(seeds.randrange(UNSEEDED) if seeds else None))

        def should_stop(step: Any) -> bool:
            turn.close()
            if step.token_id == asked.end_id:
                return True
            tokens.append(step.token_id)
            stopped = any(tokens[-len(word) :] == list(word) for word in asked.stop_words)
            if not on_token(step.token_id) or stopped:
                return True
            wait_for_turn()
            return False

        with self._workers, turn:
            wait_for_turn()
            self._generator.generate_batch(
                [[str(token) for token in asked.prompt]],
                include_prompt_in_result=False,
                max_length=asked.max_tokens,
                min_length=min(asked.min_tokens, asked.max_tokens),
                end_token=[asked.end_id] if asked.end_id >= 0 else [],
                suppress_sequences=[[str(token) for token in word] for word in asked.bad_words] or None,
                repetition_penalty=asked.repetition_penalty,
                sampling_topk=1 if greedy else asked.top_k,
                sampling_topp=1 if greedy else asked.top_p or 1,
                sampling_temperature=1 if greedy else asked.temperature,
                callback=should_stop,
            )
        return tokens
