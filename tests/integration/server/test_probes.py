"""What an operator sees of a real Triton that stands still."""

import json
from contextlib import contextmanager

import psutil
import requests

from integration.server.probing import exit_code, metric, processes_of, ranks_of
from lab.containers import started
from lab.services import wait_for

TRACE = "0af7651916cd43dd8448eb211c80319c"


def stands_still(process):
    return all(psutil.Process(thread.id).status() == psutil.STATUS_STOPPED for thread in process.threads())


@contextmanager
def paused(processes):
    for process in processes:
        process.suspend()
    try:
        # One thread takes the signal, and the others go on answering until it has had a core.
        wait_for(lambda: all(map(stands_still, processes)), "every thread to stop", 60)
        yield
    finally:
        for process in processes:
            process.resume()


def test_probes_log_and_spans_of_an_engine_that_stands_still(docker, cpu_image):
    # The container's own loopback has no collector, which must not keep it from serving or stopping.
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318", "TRTBAKE_LOG_FORMAT": "json"}
    with started(docker, cpu_image, env=variables | {"TRTBAKE_STALL_SECONDS": "2"}) as served:
        url = served.url(9000)
        with paused(ranks_of(served)):
            assert [requests.get(f"{url}/health/{kind}").status_code for kind in ("live", "ready")] == [503, 503]
        wait_for(lambda: requests.get(f"{url}/health/live").ok, "Triton to answer again", 60)

        asked = {"model": requests.get(f"{url}/v1/models").json()["data"][0]["id"], "prompt": "My secret is"}
        headers = {"X-Request-Id": "mine", "traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
        body = asked | {"max_tokens": 1000, "ignore_eos": True, "stream": True}
        with requests.post(f"{url}/v1/completions", json=body, headers=headers, stream=True) as reply:
            next(events := reply.iter_lines())
            with paused([process for process in processes_of(served) if process.name().startswith("triton_python")]):
                assert b": waiting" in events
                wait_for(lambda: "have had no token" in requests.get(f"{url}/health/live").text, "a stall", 60)
        wait_for(lambda: requests.get(f"{url}/health/live").ok, "the stall to end", 60)

        # This Triton is too early to be cancelled. Left alone, these would run for minutes.
        body = asked | {"max_tokens": 2000, "ignore_eos": True, "n": 16, "stop": " ", "seed": 1}
        choices = requests.post(f"{url}/v1/completions", json=body).json()["choices"]
        assert {choice["finish_reason"] for choice in choices} == {"stop"}
        wait_for(lambda: metric(served, "trtbake_kv_cache_usage_ratio") == 0, "the generations to end", 30)

        served.container.stop(timeout=45)
        assert exit_code(served) == 0
        lines = [json.loads(line) for line in served.logs().splitlines()]
        (line,) = [line for line in lines if line.get("request_id") == "mine"]
        assert (line["status"], line["trace_id"]) == (499, TRACE)
        assert "secret" not in served.logs()
