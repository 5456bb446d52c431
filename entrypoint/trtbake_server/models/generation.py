"""What an engine behind a Triton model of our own is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class Guide(Protocol):
    def allowed(self) -> Any:
        """For each token of the vocabulary, whether it may come next."""

    def take(self, token: int) -> None: ...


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
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    # How many of the prompt's first tokens those two pass over.
    prompt_ignore_length: int = 0
    # A number for each token of the vocabulary, added to its logit.
    bias: Any = None
    guide: Guide | None = None
    seed: int | None = None
    # The id of the adapter that answers. 0 is the model itself.
    adapter: int = 0

    @property
    def is_greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1 or (self.top_k == 0 and self.top_p == 0)

    @property
    def needs_steering(self) -> bool:
        """Whether it asks for something that CTranslate2 can't do by itself."""
        return bool(self.presence_penalty or self.frequency_penalty or self.bias is not None or self.guide)
