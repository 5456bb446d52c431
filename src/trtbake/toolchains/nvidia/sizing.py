"""Choose the limits that fit in what the weights leave of a GPU."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from trtbake.toolchains.design import Limits, Memory, Target

GIB = 1 << 30
NCCL_BYTES = GIB // 2
# For each request of the batch the decoder keeps copies of the logits, and buffers as long as the sequence.
BYTES_PER_LOGIT = 16
BYTES_PER_POSITION = 128
# A request's cache is allocated in blocks, of this many tokens at most.
BLOCK_TOKENS = 64

USUAL_NUM_TOKENS = 8192
# The builder warns above this, as activations grow with it.
MOST_NUM_TOKENS = 16384
LARGEST_CHOSEN_BATCH = 256
# Each token that is generated or guessed in a step has logits of its own.
MOST_CHOSEN_LOGITS = 2048
SHORTEST_CHOSEN_SEQUENCE = 1024
# A chosen batch is one that the cache can hold at this many tokens a request.
TYPICAL_REQUEST_TOKENS = 512
# A chosen length leaves this much of the estimated cache spare, for the estimate's error.
SAFETY = 0.9


def decoder_bytes(target: Target, limits: Limits, step_tokens: int = 1) -> int:
    logits = step_tokens * target.shape.vocabulary * BYTES_PER_LOGIT
    return limits.max_batch_size * (logits + limits.max_seq_len * BYTES_PER_POSITION)


def max_prompt_tokens(limits: Limits, *, chunked: bool) -> int:
    return limits.max_seq_len - 1 if chunked else min(limits.max_seq_len - 1, limits.max_num_tokens)


@dataclass(frozen=True)
class Sizing:
    target: Target
    estimate: Callable[[Target, Limits], Memory]
    # Without chunking a prompt must fit in one step.
    chunks_prompts: bool
    # The longest sequence that the backend allows this model.
    context: int
    # What a request takes of each step while it generates: one token, and those that are guessed.
    step_tokens: int = 1

    def _limits_for(self, batch: int, length: int) -> Limits:
        wanted = USUAL_NUM_TOKENS if self.chunks_prompts else max(USUAL_NUM_TOKENS, length)
        tokens = self.target.settings.max_num_tokens or max(wanted, batch * self.step_tokens)
        # The builder applies the same two bounds.
        return Limits(batch, length, max(min(tokens, batch * max(length, self.step_tokens)), BLOCK_TOKENS))

    def _cache_tokens(self, limits: Limits) -> int:
        return self.estimate(self.target, limits).kv_cache_tokens

    def longest_sequence(self, batch: int) -> int:
        """The model's whole context if the cache holds it, and otherwise the most that it does hold."""
        most = self.context
        if not self.chunks_prompts:
            most = min(most, self.target.settings.max_num_tokens or MOST_NUM_TOKENS)
        lengths = [*range(SHORTEST_CHOSEN_SEQUENCE, most, SHORTEST_CHOSEN_SEQUENCE), most]

        def too_long(length: int) -> bool:
            return SAFETY * self._cache_tokens(self._limits_for(batch, length)) < length

        return lengths[max(bisect_left(lengths, True, key=too_long) - 1, 0)]

    def _largest_batch(self) -> int:
        batch = LARGEST_CHOSEN_BATCH
        while batch > 1 and batch * self.step_tokens > MOST_CHOSEN_LOGITS:
            batch //= 2
        return max(min(batch, (self.target.settings.max_num_tokens or USUAL_NUM_TOKENS) // self.step_tokens), 1)

    def choose_limits(self) -> Limits:
        settings = self.target.settings
        batch = settings.max_batch_size or self._largest_batch()
        while True:
            limits = self._limits_for(batch, settings.max_seq_len or self.longest_sequence(batch))
            wanted = max(limits.max_seq_len, batch * min(TYPICAL_REQUEST_TOKENS, limits.max_seq_len))
            if settings.max_batch_size or batch == 1 or self._cache_tokens(limits) >= wanted:
                return limits
            batch //= 2
