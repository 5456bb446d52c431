"""Each token of the benchmark's backend is the time at which it was sent. Its text is that number."""

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# The same as in backend.cc.
FIRST_TIME_TOKEN, TIME_TOKENS, MICROSECONDS_PER_TICK = 256, 50_000, 100
SECONDS_PER_ROUND = TIME_TOKENS * MICROSECONDS_PER_TICK / 1e6


def age_in_milliseconds(token: int, monotonic_seconds: float) -> float:
    now = FIRST_TIME_TOKEN + int(monotonic_seconds * 1e6) // MICROSECONDS_PER_TICK
    return (now - token) % TIME_TOKENS * MICROSECONDS_PER_TICK / 1000


def tokenizer() -> Tokenizer:
    words = sorted(pre_tokenizers.ByteLevel.alphabet())
    words += [f"Ġ{token}" for token in range(FIRST_TIME_TOKEN, FIRST_TIME_TOKEN + TIME_TOKENS)]
    made = Tokenizer(models.BPE({word: token for token, word in enumerate(words)}, []))
    made.pre_tokenizer, made.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return made
