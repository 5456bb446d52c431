"""What the engine is asked for, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Setting = bool | int | float | str


@dataclass(frozen=True)
class Generation:
    prompt: Sequence[int]
    max_tokens: int
    # Besides `end_id`, which is among the settings.
    stop_tokens: Sequence[int] = ()
    # Values of one element, by tensor name.
    settings: Mapping[str, Setting] = field(default_factory=dict)
    # Runs of tokens that must not be written.
    bad_words: Sequence[Sequence[int]] = ()
    # Added to the logits, by token id.
    bias: Mapping[int, float] = field(default_factory=dict)
    # How many of the likeliest tokens to give beside each one. None asks for no scores, and 0 for the token's own.
    alternatives: int | None = None
    scores_prompt: bool = False


@dataclass(slots=True)
class Score:
    """A token's log probability, and those of the likeliest tokens in its place, best first."""

    logprob: float
    alternatives: Sequence[tuple[int, float]] = ()


@dataclass(slots=True)
class Step:
    """All that has gathered for a generation since its last step."""

    tokens: list[int]
    # One for each token, if they were asked for.
    scores: Sequence[Score] = ()
    # In the first step, for each of the prompt's tokens but the first.
    prompt_scores: Sequence[Score] = ()
    # The prompt's tokens that came from the cache, in whichever step tells it.
    cached_tokens: int | None = None
