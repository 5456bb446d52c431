"""Log probabilities, as the model itself gives them: before any temperature, penalty, bias or guide."""

from typing import Any

import numpy

from trtbake_server.cpu.steering import log_softmax


class Scores:
    """Gathers those of a run of tokens. `part` starts the names of their tensors."""

    def __init__(self, part: str, alternatives: int) -> None:
        self._part, self._alternatives = part, alternatives
        self._rows: list[tuple[float, Any, Any]] = []

    def add(self, token: int, logits: Any) -> None:
        logprobs = log_softmax(logits)
        best = numpy.argpartition(-logprobs, self._alternatives - 1)[: self._alternatives]
        best = best[numpy.argsort(-logprobs[best])]
        self._rows.append((logprobs[token], best, logprobs[best]))

    def take(self) -> dict[str, Any]:
        """The tensors of those that were added since the last time."""
        if not self._rows:
            return {}
        own, ids, values = zip(*self._rows, strict=True)
        self._rows = []
        tensors: dict[str, Any] = {f"{self._part}_log_probs": numpy.array([[own]], numpy.float32)}
        if self._alternatives:
            tensors[f"{self._part}_top_ids"] = numpy.array([ids], numpy.int32)
            tensors[f"{self._part}_top_log_probs"] = numpy.array([values], numpy.float32)
        return tensors
