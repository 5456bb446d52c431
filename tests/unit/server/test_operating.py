"""Request ids, the access log, keys, CORS and spans."""

import json
import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
import requests
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from prometheus_client import generate_latest

from lab.services import wait_for
from trtbake import assets
from trtbake_server import log
from trtbake_server.failure import Failure
from trtbake_server.gateway.choice import Choice
from trtbake_server.settings import read_settings, wants_spans
from unit.server.rig import gateway, web_server

SECRET = {"model": "model", "prompt": "my secret"}
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def complete(api, headers=None, **changes):
    return requests.post(f"{api.url}/v1/completions", json=SECRET | changes, headers=headers)


@pytest.fixture
def logged(caplog):
    """Gives the access log's records, once there are as many."""
    caplog.set_level(logging.INFO)

    def records(count):
        wait_for(lambda: [record.name for record in caplog.records].count("access") >= count, "the log", 10)
        return [record for record in caplog.records if record.name == "access"]

    return records


@pytest.mark.parametrize("changes", [{}, {"stream": True}, {"model": "other"}], ids=str)
def test_a_request_id_comes_back_and_is_made_where_none_is_usable(api, changes):
    given = ["abc 123/=", None, "", "x" * 201, "é"]
    own, *made = [complete(api, {"X-Request-Id": id}, **changes).headers["X-Request-Id"] for id in given]
    assert own == "abc 123/="
    assert [len(id) for id in set(made)] == [32] * 4


def test_each_request_gets_one_line_without_its_text_and_probes_get_none(api, logged):
    for path in ("health", "health/live", "health/ready", "metrics", "v1/health/ready"):
        assert requests.get(f"{api.url}/{path}").ok
    api.will_say("secret")
    complete(api, {"X-Request-Id": 'a" status=500'}, stream=True)
    complete(api, model="secret")
    requests.get(f"{api.url}/no%0Athing?key=secret")
    api.triton.script = [[64], "broken"]
    complete(api, stream=True)
    api.triton.script = [[64], threading.Event()]
    requests.post(f"{api.url}/v1/completions", json=SECRET | {"stream": True}, stream=True).close()
    lines = [json.loads(log.JsonFormat().format(record)) for record in logged(5)]
    assert [(line["status"], line.get("error"), line.get("completion_tokens")) for line in lines] == [
        (200, None, 6),
        (404, "model_not_found", None),
        (404, "unknown_route", None),
        (500, "engine_error", 1),
        (499, None, 1),
    ]
    assert (lines[0]["model"], lines[0]["prompt_tokens"], lines[2]["path"]) == ("model", 10, "/no%0Athing")
    assert 0 < lines[0]["first_token_seconds"] <= lines[0]["seconds"]
    assert "secret" not in str(lines)
    start = r'request request_id="a\" status=500" client=127.0.0.1 method=POST path=/v1/completions status=200 seconds='
    assert log.TextFormat().format(logged(5)[0]).startswith(start)


def test_durations_are_in_the_metrics(api):
    def count():
        name = 'trtbake_request_duration_seconds_count{endpoint="/v1/completions"} '
        lines = generate_latest().decode().splitlines()
        return sum(float(line.removeprefix(name)) for line in lines if line.startswith(name))

    before = count()
    complete(api)
    wait_for(lambda: count() == before + 1, "the request to be counted", 10)


def test_a_fault_of_our_own_is_an_error_that_names_the_request(api, monkeypatch):
    api.triton.script = [[64]]
    monkeypatch.setattr(Choice, "finish", lambda self: 1 / 0)
    whole, streamed = (complete(api, {"X-Request-Id": "mine"}, stream=stream) for stream in (False, True))
    assert (whole.status_code, whole.json()["error"]["code"]) == (500, "internal_error")
    assert "under request mine" in streamed.text.splitlines()[-2]


def test_the_key_comes_in_either_header_and_probes_need_none(folder):
    with gateway(folder, settings={"api_key": "key"}) as api:
        good = [
            {"x-api-key": "key"},
            {"Authorization": "Bearer key"},
            {"x-api-key": "key", "Authorization": "Bearer t"},
        ]
        bad = [{}, {"x-api-key": "other"}, {"x-api-key": "é"}, {"Authorization": "key"}]
        assert [complete(api, headers).status_code for headers in good + bad] == [200] * 3 + [401] * 4
        assert all(requests.get(f"{api.url}/{path}").ok for path in ("health", "v1/health/ready"))


def test_a_refusal_before_the_protocol_has_that_protocols_shape(folder):
    with gateway(folder, settings={"api_key": "key"}) as api:
        messages, responses = (requests.post(f"{api.url}/v1/{path}").json() for path in ("messages", "responses"))
    assert (messages["type"], messages["error"]["type"]) == ("error", "authentication_error")
    assert responses["error"]["code"] == "invalid_api_key"


@pytest.mark.parametrize(
    ("setting", "allowed"),
    [("http://localhost:3000, HTTPS://Chat.example.com:443/", "https://chat.example.com"), ("*", "*")],
)
def test_an_allowed_origin_may_ask_and_may_read_errors(folder, setting, allowed):
    origins, origin = read_settings({"TRTBAKE_CORS_ORIGINS": setting}).cors_origins, "https://chat.example.com"
    question = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,x-stainless-os",
    }
    with gateway(folder, settings={"api_key": "key", "cors_origins": origins}) as api:
        preflight = requests.options(f"{api.url}/v1/completions", headers={"Origin": origin, **question})
        refused = complete(api, {"Origin": origin})
        streamed = complete(api, {"Origin": origin, "x-api-key": "key"}, stream=True)
        foreign = complete(api, {"Origin": f"{origin}.test", "x-api-key": "key"})
    replies = preflight, refused, streamed
    assert [reply.status_code for reply in replies] == [204, 401, 200]
    assert {reply.headers["Access-Control-Allow-Origin"] for reply in replies} == {allowed}
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
    assert "X-Request-Id" in streamed.headers["Access-Control-Expose-Headers"]
    assert foreign.headers.get("Access-Control-Allow-Origin") == ("*" if allowed == "*" else None)


def test_no_origin_is_allowed_by_default(api):
    assert "Access-Control-Allow-Origin" not in complete(api, {"Origin": "https://chat.example.com"}).headers


@pytest.mark.parametrize(
    ("name", "value"),
    [("CORS_ORIGINS", "example.com"), ("CORS_ORIGINS", "https://example.com/chat"), ("REASONING", "yes")],
)
def test_a_wrong_setting_is_named(name, value):
    with pytest.raises(Failure, match=f"TRTBAKE_{name} is `{value}`, but must be"):
        read_settings({f"TRTBAKE_{name}": value})


@contextmanager
def collector(protocol):
    """Its port, and a list that has what it was sent once the block has ended."""
    exports = []

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            exports.append(request)
            return trace_service_pb2.ExportTraceServiceResponse()

    if protocol == "grpc":
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(
            Service(), server := grpc.server(ThreadPoolExecutor(1))
        )
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield port, exports
        finally:
            server.stop(0).wait()
    else:
        with web_server("") as server:
            yield server.port, exports
        exports += [
            trace_service_pb2.ExportTraceServiceRequest.FromString(body) for body in server.posted["/v1/traces"]
        ]


@pytest.mark.parametrize(("protocol", "service"), [("", ""), ("grpc", "named")])
def test_a_span_continues_the_callers_trace(folder, monkeypatch, logged, protocol, service):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_SERVICE_NAME", service)
    with collector(protocol) as (port, exports):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
        with gateway(folder) as api:
            api.will_say("secret")
            complete(api, {"traceparent": f"00-{TRACE}-{PARENT}-01"}, stream=True)
            complete(api, {"traceparent": f"00-{TRACE}-{PARENT}-00"})
            requests.get(f"{api.url}/health")
            api.triton.script = ["broken"]
            complete(api, {"traceparent": "nonsense"})
    batches = [batch for export in exports for batch in export.resource_spans]
    continued, failed = [span for batch in batches for span in batch.scope_spans[0].spans]
    assert (continued.trace_id.hex(), continued.parent_span_id.hex()) == (TRACE, PARENT)
    assert (continued.name, continued.kind) == ("POST /v1/completions", continued.SPAN_KIND_SERVER)
    numbers = {attribute.key: attribute.value.int_value for attribute in continued.attributes}
    assert (numbers["gen_ai.usage.input_tokens"], numbers["gen_ai.usage.output_tokens"]) == (10, 6)
    assert (failed.parent_span_id, failed.status.code) == (b"", failed.status.STATUS_CODE_ERROR)
    resource = {attribute.key: attribute.value.string_value for attribute in batches[0].resource.attributes}
    assert resource["service.name"] == (service or "model")
    assert "secret" not in str(exports)
    assert logged(3)[0].fields["trace_id"] == TRACE


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({"OTEL_SERVICE_NAME": "mine"}, False),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://collector"}, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector", "OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector", "OTEL_SDK_DISABLED": "True"}, False),
    ],
)
def test_the_usual_variables_turn_spans_on(variables, wanted):
    assert wants_spans(variables) == wanted


def test_a_worker_does_not_import_opentelemetry_unasked():
    code = "import sys, trtbake_server.gateway.worker; sys.exit('opentelemetry' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=assets.SERVER_PACKAGE.parent).returncode == 0
