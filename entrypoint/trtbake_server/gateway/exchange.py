"""What is known of one request, for its log line, its metrics and its span."""

import time
from dataclasses import dataclass, field

from aiohttp import web

CLIENT_LEFT = 499


@dataclass(slots=True)
class Exchange:
    id: str
    arrived: float = field(default_factory=time.perf_counter)
    # A stream that ends with an error has that error's status here, although its headers said 200.
    status: int = CLIENT_LEFT
    # Only the code: an error's message may quote the prompt.
    error: str | None = None
    model: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    first_token_seconds: float | None = None
    trace_id: str | None = None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.arrived


EXCHANGE = web.RequestKey("exchange", Exchange)
