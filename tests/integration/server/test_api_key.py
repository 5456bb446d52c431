"""With a key, no port gives inference to anyone else. One container serves all tests, and the last one stops it."""

import json
import queue

import openai
import pytest
import requests
import tritonclient.grpc as triton

from integration.server.probing import client_of, exit_code, metric, processes_of
from lab import scenarios
from lab.containers import started
from lab.services import wait_for

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

KEY = "the-key-of-this-test"
BEARER = {"Authorization": f"Bearer {KEY}"}
PROMPT = "The capital of Denmark is"
LONG = {"model": "smollm2-cpu", "prompt": "a", "max_tokens": 2000, "extra_body": {"ignore_eos": True}, "stream": True}


@pytest.fixture(scope="module")
def served(current_docker, cpu_image):
    variables = {"API_KEY": KEY, "LOG_LEVEL": "debug", "LOG_FORMAT": "json", "DRAIN_SECONDS": "1", "WORKERS": "2"}
    with started(
        current_docker, cpu_image, env={f"TRTBAKE_{name}": text for name, text in variables.items()}
    ) as server:
        yield server


def test_no_port_generates_without_the_key(served):
    path, question = "/v2/models/ensemble/generate", scenarios.tutorial_request(PROMPT)
    with pytest.raises(openai.AuthenticationError):
        client_of(served, "wrong").completions.create(model="smollm2-cpu", prompt=PROMPT)
    assert requests.post(served.url(9000) + path, json=question).status_code == 401
    for route in ("generate", "generate_stream", "infer"):
        assert "restricted" in requests.post(f"{served.url(8000)}/v2/models/ensemble/{route}", json=question).text
    # Triton refuses the stream as it opens, before a request can be sent.
    with triton.InferenceServerClient(served.address(8001)) as client:
        errors = queue.Queue()
        client.start_stream(lambda result, error: errors.put(error))
        assert "restricted" in str(errors.get(timeout=30))


def test_a_key_holder_reaches_triton_through_the_gateway_but_not_its_management(served):
    url, question = f"{served.url(9000)}/v2", scenarios.tutorial_request(PROMPT)
    expected = scenarios.RECORDED["smollm2"][PROMPT]
    assert (
        requests.post(f"{url}/models/ensemble/generate", json=question, headers=BEARER).json()["text_output"]
        == expected
    )
    events = requests.post(f"{url}/models/ensemble/generate_stream", json=question | {"stream": True}, headers=BEARER)
    assert "".join(json.loads(line[5:])["text_output"] for line in events.text.splitlines() if line) == expected
    assert "restricted" in requests.post(f"{url}/repository/index", headers=BEARER).text


def test_health_and_metrics_stay_open(served):
    places = [(9000, "health/live"), (9000, "metrics"), (8000, "v2/health/ready"), (8002, "metrics")]
    assert [requests.get(f"{served.url(port)}/{path}").status_code for port, path in places] == [200] * 4


def test_running_requests_are_summed_over_workers_and_a_disconnect_cancels(served):
    streams = [client_of(served, KEY).completions.create(**LONG) for _ in range(6)]
    assert {metric(served, "trtbake_requests_running") for _ in range(8)} == {6}
    for stream in streams:
        stream.close()
    wait_for(lambda: metric(served, "trtbake_requests_running") == 0, "the requests to end", 20)
    engine = next(process for process in processes_of(served) if "/tensorrt_llm/" in " ".join(process.cmdline()))
    # Left alone, it would go on for minutes.
    wait_for(lambda: engine.cpu_percent(0.5) < 5, "the engine to rest", 20)


def test_the_key_is_in_no_log_or_command_line_and_triton_never_gets_it(served):
    supervisor, *children = processes_of(served)
    assert KEY not in served.logs() + str([process.cmdline() for process in [supervisor, *children]])
    assert KEY not in str([process.environ() for process in children])
    assert {"triton", "access"} < {json.loads(line)["source"] for line in served.logs().splitlines()}


def test_a_stop_ends_with_0_despite_an_idle_client_and_tells_a_request_that_outlasts_the_drain(served):
    with requests.Session() as idle:
        idle.get(f"{served.url(8000)}/v2/health/ready")
        chunks = client_of(served, KEY).completions.create(**LONG)
        served.container.kill("SIGTERM")
        with pytest.raises(openai.APIError, match="stopped before the answer's end"):
            list(chunks)
        assert exit_code(served) == 0
