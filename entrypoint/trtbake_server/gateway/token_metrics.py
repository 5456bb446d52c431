"""The two metrics that change with every token.

prometheus_client would take a tenth of a token's CPU time for them. So each worker adds to numbers in a mapped
file, and the library only formats their sums.
"""

import mmap
import os
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

BUCKETS = (0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)
# The buckets' counts come first, with one more for longer gaps.
GAP_SECONDS, TOKENS, NUMBERS = range(len(BUCKETS) + 1, len(BUCKETS) + 4)


class TokenMetrics(Collector):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # It appears at its full size, since another worker may be reading the folder.
        (draft := folder / f"{os.getpid()}.draft").write_bytes(bytes(8 * NUMBERS))
        with draft.rename(draft.with_suffix(".tokens")).open("r+b") as file:
            self._numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def add(self, tokens: int, seconds_since_last: float | None) -> None:
        """Tokens that arrive together share the time since the last one. An answer's first have no such time."""
        self._numbers[TOKENS] += tokens
        if tokens and seconds_since_last is not None:
            self._numbers[bisect_left(BUCKETS, seconds_since_last / tokens)] += tokens
            self._numbers[GAP_SECONDS] += seconds_since_last

    def collect(self) -> Iterator[Metric]:
        workers = [memoryview(path.read_bytes()).cast("d") for path in self._folder.glob("*.tokens")]
        sums = [sum(column) for column in zip(*workers, strict=True)]
        buckets = list(zip([*map(str, BUCKETS), "+Inf"], accumulate(sums[:GAP_SECONDS]), strict=True))
        yield CounterMetricFamily("trtbake_completion_tokens", "Tokens in answers.", sums[TOKENS])
        yield HistogramMetricFamily(
            "trtbake_time_between_tokens_seconds", "From one token to the next.", buckets, sums[GAP_SECONDS]
        )
