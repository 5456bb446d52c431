"""A Grafana dashboard for one service."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from trtbake.deploy.documents import YamlObject
from trtbake.deploy.series import ENSEMBLE, NOT_CANCELLED, Series
from trtbake.deploy.workload import Workload
from trtbake.files import fingerprint

DATA_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
# Grafana's grid is 24 wide.
PANELS_IN_A_ROW, WIDTH, HEIGHT = 3, 8, 8
PERCENTILES = (50, 95, 99)
EACH_POD = "{{pod}}"


@dataclass(frozen=True)
class Panel:
    title: str
    unit: str
    # By their legends.
    queries: Mapping[str, str]


def dashboard(series: Series, workloads: Sequence[Workload]) -> YamlObject:
    chosen = Series(series.service, "$namespace")
    panels = [*_traffic(chosen), *_engine(chosen, workloads)]
    namespaces = f"label_values({series.of('up')}, namespace)"
    variables = [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"},
        # A refresh of 2 asks again whenever the time range changes.
        {"name": "namespace", "type": "query", "datasource": DATA_SOURCE, "query": namespaces, "refresh": 2},
    ]
    return {
        # At most 40 characters, which a service's name may exceed.
        "uid": f"trtbake-{fingerprint([series.namespace, series.service])[:16]}",
        "title": f"{series.service} in {series.namespace}" if series.namespace else series.service,
        "tags": ["trtbake"],
        "schemaVersion": 38,
        "time": {"from": "now-3h", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,
        "templating": {"list": variables},
        "panels": [_placed(panel, place) for place, panel in enumerate(panels)],
    }


def _placed(panel: Panel, place: int) -> YamlObject:
    row, column = divmod(place, PANELS_IN_A_ROW)
    return {
        "id": place + 1,
        "type": "timeseries",
        "title": panel.title,
        "datasource": DATA_SOURCE,
        "gridPos": {"x": column * WIDTH, "y": row * HEIGHT, "w": WIDTH, "h": HEIGHT},
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend}
            for index, (legend, query) in enumerate(panel.queries.items())
        ],
    }


def _rate(selector: str, by: str = "") -> str:
    return f"sum{f' by ({by}) ' if by else ''}(rate({selector}[$__rate_interval]))"


def _percentiles(title: str, buckets: str) -> Panel:
    queries = {f"p{rank}": f"histogram_quantile({rank / 100}, {_rate(buckets, 'le')})" for rank in PERCENTILES}
    return Panel(title, "s", queries)


def _traffic(series: Series) -> Iterator[Panel]:
    pods = {"with the model loaded": f"sum({series.loaded})", "all": f"count({series.loaded})"}
    yield Panel("Pods", "short", pods)
    yield Panel("Requests by status", "reqps", {"{{status}}": _rate(series.of("trtbake_requests_total"), "status")})
    tokens = {kind: _rate(series.of(f"trtbake_{kind}_tokens_total")) for kind in ("prompt", "completion")}
    yield Panel("Tokens a second", "short", tokens)
    yield _percentiles("Time to the first token", series.of("trtbake_time_to_first_token_seconds_bucket"))
    yield _percentiles("Time between tokens", series.of("trtbake_time_between_tokens_seconds_bucket"))
    generating = 'endpoint!~".*(tokenize|count_tokens)"'
    yield _percentiles("Time to the last token", series.of("trtbake_request_duration_seconds_bucket", generating))


def _engine(series: Series, workloads: Sequence[Workload]) -> Iterator[Panel]:
    def of_each_pod(operation: str, metric: str) -> str:
        return f"{operation} by (pod) ({series.of(metric)})"

    running, waiting = (of_each_pod("sum", f"trtbake_requests_{state}") for state in ("running", "waiting"))
    yield Panel("Requests in progress", "short", {EACH_POD: running, f"{EACH_POD}, waiting": waiting})
    outcomes = {
        "succeeded": _rate(series.of("nv_inference_request_success", ENSEMBLE)),
        "failed": _rate(series.of("nv_inference_request_failure", ENSEMBLE, NOT_CANCELLED)),
    }
    yield Panel("Requests to Triton's own API", "reqps", outcomes)
    if any(workload.reports_cache_usage for workload in workloads):
        yield Panel("KV cache in use", "percentunit", {EACH_POD: of_each_pod("max", "trtbake_kv_cache_usage_ratio")})
    if any(workload.gpus for workload in workloads):
        yield Panel("GPU utilization", "percentunit", {EACH_POD: of_each_pod("avg", "nv_gpu_utilization")})
        yield Panel("GPU memory in use", "bytes", {EACH_POD: of_each_pod("sum", "nv_gpu_memory_used_bytes")})
        yield Panel("GPU power", "watt", {EACH_POD: of_each_pod("sum", "nv_gpu_power_usage")})
