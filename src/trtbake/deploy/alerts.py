"""The alert rules. They need only the image's own metrics, so they work without kube-state-metrics."""

from collections.abc import Iterator, Sequence
from math import ceil

from trtbake.deploy.documents import YamlObject
from trtbake.deploy.series import ENSEMBLE, NOT_CANCELLED, SERVICE_LABEL, Series
from trtbake.deploy.workload import Workload

BY_SERVICE = f"by (namespace, {SERVICE_LABEL})"
BY_POD = f"by (namespace, {SERVICE_LABEL}, pod)"
POD = "{{ $labels.pod }}"
SHARE = "{{ $value | humanizePercentage }}"
# Each is the edge of one of the histogram's buckets, where a quantile is exact.
GPU_FIRST_TOKEN_SECONDS, CPU_FIRST_TOKEN_SECONDS = 10, 30


def rules(series: Series, workloads: Sequence[Workload]) -> list[YamlObject]:
    return [*_availability(series, workloads), *_failures(series), *_load(series, workloads)]


def _rule(name: str, condition: str, *, minutes: int, summary: str, fix: str, severity: str = "warning") -> YamlObject:
    return {
        "alert": f"Trtbake{name}",
        "expr": condition,
        "for": f"{minutes}m",
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": fix},
    }


def _rate(selector: str) -> str:
    return f"sum {BY_SERVICE} (rate({selector}[5m]))"


def _availability(series: Series, workloads: Sequence[Workload]) -> Iterator[YamlObject]:
    yield _rule(
        "Down",
        # A pod that waits for a node is not scraped at all.
        f"sum {BY_SERVICE} ({series.loaded} or 0 * absent({series.loaded})) < 1",
        minutes=5,
        severity="critical",
        summary=f"No pod of {series.service} has its model loaded.",
        fix="`kubectl describe pod` shows why one is pending or has ended.",
    )
    yield _rule(
        "PodDown",
        f"min {BY_POD} ({series.of('up')}) < 1",
        minutes=ceil(max(workload.rollout_seconds for workload in workloads) / 60),
        summary=f"{POD} has not answered on a metrics port for longer than a roll-out may take.",
        fix="Read its log. If it is ready, a NetworkPolicy may keep Prometheus from port 9000 or 8002.",
    )
    yield _rule(
        "Restarted",
        f"max {BY_POD} (resets({series.of('trtbake_prompt_tokens_total')}[30m])) > 0",
        minutes=0,
        summary=f"{POD} has restarted after it had served requests.",
        fix="`kubectl logs --previous` shows whether it stalled, ran out of memory or lost a process.",
    )


def _failures(series: Series) -> Iterator[YamlObject]:
    finished = _rate(series.of("trtbake_requests_total"))

    def share_with(status: str) -> str:
        # A status has no series until some request has ended with it.
        return f"({_rate(series.of('trtbake_requests_total', status))} or 0 * {finished}) / {finished}"

    yield _rule(
        "Errors",
        share_with('status=~"5.."') + " > 0.05",
        minutes=5,
        severity="critical",
        summary=f"{SHARE} of the requests to {series.service} end with a server error.",
        fix="The access log has the `error` of each. Roll back if it began with a new image.",
    )
    yield _rule(
        "QueueFull",
        share_with('status="429"') + " > 0.01",
        minutes=5,
        summary=f"{SHARE} of the requests to {series.service} are turned away by a full queue.",
        fix="Add replicas. For short bursts, raise TRTBAKE_MAX_QUEUE.",
    )
    failed = _rate(series.of("nv_inference_request_failure", ENSEMBLE, NOT_CANCELLED))
    yield _rule(
        "TritonFailures",
        f"{failed} / ({failed} + {_rate(series.of('nv_inference_request_success', ENSEMBLE))}) > 0.1",
        minutes=10,
        summary=f"{SHARE} of the requests to Triton's own API of {series.service} fail.",
        fix="Read the error that callers get. Their own mistakes count too, such as a prompt that is too long.",
    )


def _load(series: Series, workloads: Sequence[Workload]) -> Iterator[YamlObject]:
    batch = max(workload.manifest.max_batch_size for workload in workloads)
    yield _rule(
        "Backlog",
        f"max {BY_POD} (avg_over_time({series.of('trtbake_requests_waiting')}[2m])) > {batch}",
        minutes=10,
        summary=f"More than a full batch of generations waits on {POD}.",
        fix="Add replicas, or build with a larger max_batch_size if the KV cache has room.",
    )
    # Otherwise the first token comes with the last.
    if all(workload.manifest.streaming for workload in workloads):
        seconds = GPU_FIRST_TOKEN_SECONDS if all(one.gpus for one in workloads) else CPU_FIRST_TOKEN_SECONDS
        buckets = f"rate({series.of('trtbake_time_to_first_token_seconds_bucket')}[5m])"
        yield _rule(
            "SlowFirstToken",
            f"histogram_quantile(0.95, sum by (namespace, {SERVICE_LABEL}, le) ({buckets})) > {seconds}",
            minutes=10,
            summary=f"Over 5% of the requests to {series.service} wait more than {seconds} s for their first token.",
            fix="Add replicas if requests wait. If none do, the prompts are long.",
        )
    if any(workload.reports_cache_usage for workload in workloads):
        yield _rule(
            "KvCacheFull",
            f"max {BY_POD} (avg_over_time({series.of('trtbake_kv_cache_usage_ratio')}[2m])) > 0.9",
            minutes=15,
            summary=f"{SHARE} of the KV cache on {POD} is in use.",
            fix="Add replicas, or build for more GPUs or with smaller weights.",
        )
