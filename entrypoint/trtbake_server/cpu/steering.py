"""Choose tokens from changed logits, which CTranslate2 has no hook for.

It shows each step's logits only after it has drawn a token, and another token means computing the prompt again.
So its token is kept as often as the wanted distribution allows, by the rule of speculative sampling.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy

from trtbake_server.models.generation import Generation

# Takes a chosen token, the model's own logits, and the changed ones.
Watcher = Callable[[int, Any, Any], None]


def log_softmax(logits: Any) -> Any:
    shifted = logits.astype(numpy.float64) - logits.max()
    return shifted - numpy.log(numpy.exp(shifted).sum())


class Steering:
    def __init__(self, asked: Generation, watcher: Watcher | None) -> None:
        self._asked, self._watcher = asked, watcher
        self._answer: list[int] = []
        self._counts = Counter(asked.prompt[asked.prompt_ignore_length :])
        self._random = numpy.random.default_rng(asked.seed)

    def forced_token(self) -> int | None:
        """The next token, if the guide leaves no choice and nobody wants its logits."""
        if self._watcher or not self._asked.guide:
            return None
        allowed = self._asked.guide.allowed()
        allowed[self._banned()] = False
        return self._take(int(allowed.argmax())) if allowed.sum() == 1 else None

    def choose(self, logits: Any, drawn: int) -> int:
        changed = self._changed(logits)
        if changed.max() == -numpy.inf:
            raise ValueError("the guide allows only tokens that the request forbids; leave out its bad words")
        token = drawn if numpy.array_equal(changed, logits) else self._redraw(logits, changed, drawn)
        if self._watcher and token != self._asked.end_id:
            self._watcher(token, logits, changed)
        return self._take(token)

    def _take(self, token: int) -> int:
        self._answer.append(token)
        self._counts[token] += 1
        if self._asked.guide:
            self._asked.guide.take(token)
        return token

    def _banned(self) -> list[int]:
        asked, answer = self._asked, self._answer
        endings = [word[-1] for word in asked.bad_words if len(word) == 1 or answer[1 - len(word) :] == [*word[:-1]]]
        return [*endings, asked.end_id] if len(answer) < asked.min_tokens and asked.end_id >= 0 else endings

    def _changed(self, logits: Any) -> Any:
        asked = self._asked
        changed = logits.copy() if asked.bias is None else logits + asked.bias
        written, penalty = changed[self._answer], asked.repetition_penalty
        changed[self._answer] = numpy.where(written < 0, written * penalty, written / penalty)
        counts = numpy.array(list(self._counts.values()))
        changed[list(self._counts)] -= asked.presence_penalty + asked.frequency_penalty * counts
        changed[self._banned()] = -numpy.inf
        if asked.guide:
            changed[~asked.guide.allowed()] = -numpy.inf
        return changed

    def _redraw(self, logits: Any, changed: Any, drawn: int) -> int:
        if self._asked.is_greedy:
            return int(changed.argmax())
        offered, wanted = self._chances(logits), self._chances(changed)
        lacking = numpy.maximum(wanted - offered, 0)
        if self._random.random() * offered[drawn] < wanted[drawn] or not lacking.any():
            return drawn
        return int(self._random.choice(len(lacking), p=lacking / lacking.sum()))

    def _chances(self, logits: Any) -> Any:
        """In CTranslate2's order: top k, the temperature, top p."""
        best = numpy.argsort(-logits)[: self._asked.top_k or None]
        shares = numpy.exp(log_softmax(logits[best] / self._asked.temperature))
        shares[shares.cumsum() - shares >= (self._asked.top_p or 1)] = 0
        chances = numpy.zeros(len(logits))
        chances[best] = shares / shares.sum()
        return chances
