"""Clients that stop halfway, a full queue, and an engine that is slow or stuck."""

import json
import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from lab.services import wait_for
from standin.templates import templates_of
from trtbake_server.gateway import activity, engine, probes, sending
from trtbake_server.shared_state import Figure
from unit.server.rig import gateway, inputs_of, web_server

PLAIN = {"model": "model", "prompt": "Hi"}
HEAD = b"POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
PROBES = ("health/live", "health/ready", "health", "v1/health/ready")


@contextmanager
def sent(api, data):
    with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2])), 20) as connection:
        connection.sendall(data)
        yield connection


def asking(api, **changes):
    body = json.dumps(PLAIN | changes).encode()
    return sent(api, HEAD % (b"/v1/completions", len(body)) + body)


def until_closed(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def status_of(api, path):
    return requests.get(f"{api.url}/{path}").status_code


def gauge(api, name):
    families = text_string_to_metric_families(requests.get(f"{api.url}/metrics").text)
    return next((sample.value for family in families for sample in family.samples if sample.name == name), None)


@pytest.fixture
def quick_clock(monkeypatch):
    """Each tick of 0.25 s passes in 0.01 s."""
    monkeypatch.setattr(activity, "sleep", lambda seconds, sleep=activity.sleep: sleep(seconds / 25))


def test_half_sent_requests_hold_no_place_and_run_out_of_time(folder):
    bodies = [HEAD % (path, 100) + b"{" for path in (b"/v1/completions", b"/v2/models/m/generate") for _ in range(4)]
    bodies.append(b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n")
    with gateway(folder, settings={"max_queue": 0, "read_timeout_seconds": 1}) as api, ExitStack() as stack:
        halves = [stack.enter_context(sent(api, data)) for data in bodies]
        headless = [stack.enter_context(sent(api, data)) for data in (b"", b"POST /v1/completions HTTP/1.1\r\nHo")]
        assert requests.post(f"{api.url}/v1/completions", json=PLAIN | {"n": 4}).ok
        for connection in halves:
            assert connection.recv(65536).startswith(b"HTTP/1.1 408")
        assert [until_closed(connection) for connection in headless] == [b"", b""]


def test_an_idle_connection_and_a_long_answer_outlast_the_read_timeout_but_later_headers_do_not(folder):
    with gateway(folder, settings={"read_timeout_seconds": 1}) as api:
        api.triton.script = [gate := threading.Event()]
        with asking(api) as long, sent(api, probe := b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n") as idle:
            assert idle.recv(65536).endswith(b"ready\n")
            time.sleep(1.5)
            gate.set()
            assert long.recv(65536).startswith(b"HTTP/1.1 200")
            idle.sendall(probe)
            assert idle.recv(65536).endswith(b"ready\n")
            idle.sendall(probe[:-4])
            assert until_closed(idle) == b""


def test_a_body_that_is_too_large_is_refused_unread(api):
    with sent(api, HEAD % (b"/v1/completions", 1 << 30)) as connection:
        assert connection.recv(65536).startswith(b"HTTP/1.1 413")
    assert requests.post(f"{api.url}/v1/completions", data=iter([b" " * (1 << 20)] * 5)).status_code == 413


def test_bytes_that_are_not_http_leave_no_traceback(api, caplog):
    with sent(api, b"POST /v1/completions HTTP/1.1\r\nmy secret prompt\r\n\r\n") as connection:
        assert b" 400 " in until_closed(connection)
    assert requests.post(f"{api.url}/v1/completions", "?", headers={"Content-Encoding": "gzip"}).status_code == 400
    assert "secret" not in caplog.text and "Traceback" not in caplog.text


def test_health_and_metadata_answer_with_a_full_queue(folder):
    with web_server("fine") as triton, gateway(folder, settings={"http_port": triton.port}) as api:
        api.state.add_load(1, 10_000)
        paths = [*PROBES, "v2/health/ready", "v2/health/live", "v2/models/tensorrt_llm/ready", "metrics"]
        assert {status_of(api, path) for path in paths} == {200}
        assert requests.post(f"{api.url}/v2/models/ensemble/generate", json={}).status_code == 429


def test_a_paused_triton_is_neither_live_nor_ready(api, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(probes, "ANSWER_SECONDS", 0.1)
        api.triton.awake.clear()
        assert {status_of(api, path) for path in [*PROBES, "v2/health/live", "v2/health/ready"]} == {503}
        assert "Triton has not answered" in requests.get(f"{api.url}/health/live").text
    api.triton.awake.set()
    assert {status_of(api, path) for path in PROBES} == {200}


def test_requests_without_tokens_fail_liveness_until_the_engine_moves(folder, quick_clock):
    with gateway(folder, settings={"stall_seconds": 2}) as api:
        api.triton.script = [[64], threading.Event()]
        with asking(api):
            # On this clock the wait for the first token can be a stall too, and one that ends.
            wait_for(lambda: sum(api.state.of_workers(Figure.RESPONSES)), "the token to be counted", 20)
            wait_for(lambda: status_of(api, "health/live") == 503, "liveness to fail", 20)
            assert "TRTBAKE_STALL_SECONDS" in requests.get(f"{api.url}/health/ready").text
            # A request from Triton's own port has just ended.
            api.triton.last_inference = int(time.time() * 1000) + 10_000
            assert status_of(api, "health/live") == 200
            api.triton.last_inference = 0
        wait_for(lambda: status_of(api, "health/live") == 200, "an idle server to be live", 20)


def test_errors_for_new_requests_do_not_hide_a_stall(folder, quick_clock):
    def fails_after_another_error():
        assert requests.post(f"{api.url}/v1/completions", json=PLAIN).status_code == 500
        return status_of(api, "health/live") == 503

    with gateway(folder, settings={"stall_seconds": 10}) as api:
        api.triton.script = [[64], threading.Event()]
        with asking(api, stream=True) as stuck:
            stuck.recv(1)
            api.triton.script = ["Stub process 'tensorrt_llm_0_0' is not healthy."]
            wait_for(fails_after_another_error, "liveness to fail", 20)


def test_another_workers_stall_is_seen(folder, quick_clock):
    with gateway(folder) as api:
        api.state.of_workers(Figure.PATIENCE_SECONDS)[1] = 1
        wait_for(lambda: status_of(api, "health/live") == 503, "liveness to fail", 20)


@pytest.mark.parametrize(
    ("image", "asked", "seconds"),
    [
        ({}, {}, 120),
        ({}, {"prompt": [1] * 8000}, 240),
        ({"streaming": False}, {"max_tokens": 1000}, 360),
        ({"gpu": None, "toolchain": "cpu"}, {}, 600),
        ({"settings": {"stall_seconds": 0}}, {}, 0),
    ],
    ids=["usual", "long prompt", "no streaming", "cpu", "off"],
)
def test_silent_work_gets_more_time(folder, image, asked, seconds):
    with gateway(folder, **image) as api:
        api.triton.script = [threading.Event()]
        with asking(api, **asked):
            wait_for(lambda: api.state.of_workers(Figure.WAITING)[0], "the report", 20)
            assert status_of(api, "health/live") == 200
            assert api.state.of_workers(Figure.PATIENCE_SECONDS)[0] == seconds


def test_a_client_that_reads_nothing_is_no_stall(folder, quick_clock):
    with gateway(folder, settings={"stall_seconds": 1}, max_seq_len=10**6) as api:
        api.vocabulary.tokenizer.add_tokens(["x" * 2000])
        api.triton.script = [[258] * 100] * 200 + [threading.Event()]
        with asking(api, stream=True, max_tokens=10**5):
            tokens, patience = (api.state.of_workers(name) for name in (Figure.TOKENS, Figure.PATIENCE_SECONDS))
            wait_for(lambda: tokens[0] and not patience[0], "the call to pause", 20)
            time.sleep(0.5)
            assert status_of(api, "health/live") == 200


@pytest.mark.parametrize(("streaming", "waiting"), [(True, 6), (False, 2)])
def test_waiting_generations_are_counted(folder, streaming, waiting):
    with gateway(folder, streaming=streaming, gpu=None) as api:
        api.triton.script = [gate := threading.Event(), [64], threading.Event()]
        with asking(api, n=6):
            wait_for(lambda: gauge(api, "trtbake_requests_waiting") == waiting, "the gauge to rise", 20)
            assert gauge(api, "trtbake_kv_cache_usage_ratio") == 6 * 3 / (4 * 8192)
            gate.set()
            wait_for(lambda: gauge(api, "trtbake_requests_waiting") == 0, "the gauge to fall", 20)


@pytest.mark.parametrize(
    ("blocks", "ratio"), [({"max": 200, "used": 50}, 0.25), ({"max": 0, "used": 0}, 0), ({}, None)]
)
def test_a_gpu_images_cache_usage_is_tritons(folder, blocks, ratio):
    line = 'nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="%s",model="tensorrt_llm",version="1"} %d\n'
    text = "nv_cpu_utilization 0.5\n" + "".join(line % pair for pair in blocks.items())
    with web_server(text) as triton, gateway(folder, settings={"metrics_port": triton.port}) as api:
        assert gauge(api, "trtbake_kv_cache_usage_ratio") == ratio


@pytest.mark.parametrize("path", [b"/v1/completions", b"/v2/models/ensemble/generate_stream"])
def test_a_stream_ends_its_connection_for_a_client_without_chunks(folder, path):
    body, end = json.dumps(PLAIN | {"stream": True}).encode(), "data: [DONE]\n\n"
    head = b"POST %b HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: %d\r\n\r\n" % (path, len(body))
    with (
        web_server(end) as triton,
        gateway(folder, settings={"http_port": triton.port}) as api,
        sent(api, head + body) as connection,
    ):
        assert until_closed(connection).decode().endswith(end)


@pytest.mark.parametrize(("step", "end"), [([64], "[DONE]"), ("out of memory", "out of memory")])
def test_a_waiting_stream_gets_comments(api, monkeypatch, step, end):
    monkeypatch.setattr(sending, "COMMENT_SECONDS", 0.02)
    api.triton.script = [gate := threading.Event(), step]
    with requests.post(f"{api.url}/v1/completions", json=PLAIN | {"stream": True}, stream=True) as reply:
        lines = filter(None, reply.iter_lines(decode_unicode=True))
        assert [next(lines), next(lines)] == [": waiting"] * 2
        gate.set()
        assert end in [*lines][-1]


@pytest.mark.parametrize(("version", "is_cancelled"), [("2.54.0", False), ("2.56.0", False), ("2.57.0", True)])
def test_an_early_triton_is_asked_to_stop_and_not_cancelled(folder, version, is_cancelled):
    with gateway(folder, inputs=inputs_of(templates_of("25.01")["tensorrt_llm"]), version=version) as api:
        api.triton.script = [[64], [65], threading.Event(), [66]]
        assert (
            requests.post(f"{api.url}/v1/completions", json=PLAIN | {"stop": "b"}).json()["choices"][0]["text"] == "a"
        )
        wait_for(lambda: not api.engine.calls, "the call to end", 20)
        assert api.triton.cancelled.wait(10 * is_cancelled) == is_cancelled
        assert {request["stop"][0] for request in api.triton.requests[1:]} == (set() if is_cancelled else {True})


def test_a_stop_that_overtakes_its_request_is_repeated(folder, monkeypatch):
    monkeypatch.setattr(engine, "REPEAT_STOP_SECONDS", 0.02)
    with gateway(folder, inputs=inputs_of(templates_of("25.01")["tensorrt_llm"]), version="2.54.0") as api:
        api.triton.script = [threading.Event()]
        with asking(api):
            wait_for(lambda: api.triton.stops, "the request", 20)
            known = api.triton.stops.popitem()
        wait_for(lambda: len(api.triton.requests) > 2, "a second stop", 20)
        api.triton.stops.update([known])
        wait_for(lambda: not api.engine.calls, "the call to end", 20)
        assert not api.triton.cancelled.is_set()
