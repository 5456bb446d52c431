"""Prometheus metrics. Each worker keeps its own in PROMETHEUS_MULTIPROC_DIR, and a scrape adds them up."""

from collections.abc import Iterator

import aiohttp
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from yarl import URL

from trtbake_server.gateway.protocols.routes import GENERATING
from trtbake_server.gateway.token_metrics import TokenMetrics

FIRST_TOKEN_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
DURATION_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600)
CACHE_BLOCKS = "nv_trt_llm_kv_cache_block_metrics"
TRITON_TIMEOUT = aiohttp.ClientTimeout(total=2)

running = Gauge("trtbake_requests_running", "Requests that are running or queued.", multiprocess_mode="sum")
requests = Counter("trtbake_requests", "Finished requests. 499 is a client that left.", ["endpoint", "status"])
prompt_tokens = Counter("trtbake_prompt_tokens", "Tokens in prompts.")
time_to_first_token = Histogram(
    "trtbake_time_to_first_token_seconds", "From a request's arrival to its first token.", buckets=FIRST_TOKEN_BUCKETS
)
request_duration = Histogram(
    "trtbake_request_duration_seconds", "From a request's arrival to its end.", ["endpoint"], buckets=DURATION_BUCKETS
)
# A rate misses whatever a series had counted when it was first scraped, such as a pod's first burst of errors.
for path in GENERATING:
    request_duration.labels(path)
    for status in (200, 429, 500, 503):
        requests.labels(path, status)


async def cache_usage_of_triton(host: str, port: int) -> float | None:
    """None if Triton doesn't tell. Its own `fraction` is missing in early releases."""
    url = URL.build(scheme="http", host=host, port=port, path="/metrics")
    try:
        async with aiohttp.request("GET", url, timeout=TRITON_TIMEOUT) as reply:
            lines = [line for line in (await reply.text()).splitlines() if line.startswith(CACHE_BLOCKS)]
    except (aiohttp.ClientError, TimeoutError):
        return None
    families = text_string_to_metric_families("\n".join(lines))
    blocks = {sample.labels["kv_cache_block_type"]: sample.value for family in families for sample in family.samples}
    # All are 0 until the engine's first iteration.
    return blocks["used"] / (blocks["max"] or 1) if blocks else None


class _Present(Collector):
    """Values that are read at the scrape, for the whole server."""

    def __init__(self, waiting: int, cache_usage: float | None) -> None:
        self._waiting, self._cache_usage = waiting, cache_usage

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("trtbake_requests_waiting", "Generations that have no token yet.", self._waiting)
        yield GaugeMetricFamily("trtbake_kv_cache_usage_ratio", "The share of the KV cache in use.", self._cache_usage)


def of_all_workers(tokens: TokenMetrics, waiting: int, cache_usage: float | None) -> bytes:
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    registry.register(tokens)
    registry.register(_Present(waiting, cache_usage))
    return generate_latest(registry)
