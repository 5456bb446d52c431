"""Real clients against each kind of image, locked down. One container serves all tests, and the last one stops it."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest
import requests
import tritonclient.grpc as triton
from langchain_openai import ChatOpenAI
from tritonclient.utils import InferenceServerException

from integration.server.probing import HARDENED, client_of, exit_code, metric, ranks_of
from lab import scenarios
from lab.containers import started
from lab.services import wait_for
from standin import gpu

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

QUESTION = [{"role": "user", "content": "Say hi 👋 in Chinese: 你好"}]
PROMPT = "The capital of Denmark is"
ANSWERS = scenarios.RECORDED["smollm2"]
PYTORCH = ["pytorch on 1", pytest.param("pytorch on 2", marks=pytest.mark.slow)]
with_smollm2 = pytest.mark.parametrize("server", ["cpu", 1, *PYTORCH], indirect=True)


@pytest.fixture(scope="module", params=["cpu", 1, *PYTORCH, 2])
def server(request, current_docker, pair_image):
    """A number stands for an engine of so many ranks."""
    kind, options = request.param, {"gpus": request.param != "cpu", **HARDENED}
    if str(kind).startswith("pytorch"):
        image, options["shm_size"] = request.getfixturevalue("pytorch_image")(int(kind[-1])), "1g"
    elif kind == 2:
        image, options["shm_size"] = pair_image(), "1g"
    else:
        image = request.getfixturevalue("cpu_image" if kind == "cpu" else "standin_image")
        current_docker.attach_gpus(gpu.H100)
    variables = {"TRTBAKE_PORT": "tcp://10.0.0.1:9000", "TRTBAKE_DRAIN_SECONDS": "120", "TRTBAKE_WORKERS": "2"}
    with started(current_docker, image, env=variables, **options) as served, client_of(served) as client:
        model = client.models.list().data[0].id
        yield SimpleNamespace(kind=kind, served=served, client=client, model=model, is_tiny=kind == 2)


@with_smollm2
def test_the_tutorials_request_gets_the_greedy_text_of_transformers(server):
    assert {prompt: scenarios.generate(server.served, prompt) for prompt in ANSWERS} == ANSWERS


@with_smollm2
def test_tritons_stream_comes_token_by_token(server):
    chunks = scenarios.generate_stream(server.served, PROMPT)
    assert "".join(chunks) == ANSWERS[PROMPT]
    assert len(chunks) > 5


@with_smollm2
def test_stop_words_and_bad_words_apply(server):
    assert scenarios.generate(server.served, PROMPT, stop_words=" Kingdom") == " the capital of the Kingdom"
    assert not scenarios.generate(server.served, PROMPT, bad_words=" the").startswith(" the")


@with_smollm2
def test_a_prompt_over_the_limit_is_an_error_and_the_server_goes_on(server):
    url = f"{server.served.url(8000)}/v2/models/ensemble/generate"
    assert "3000" in requests.post(url, json=scenarios.tutorial_request(" a" * 3000)).json()["error"]
    assert scenarios.generate(server.served, PROMPT, max_tokens=1) == " the"


def test_the_openai_client_gets_the_same_answer_streamed_or_not(server):
    asked = {"model": server.model, "messages": QUESTION, "temperature": 0, "max_completion_tokens": 12}
    whole = server.client.chat.completions.create(**asked)
    *chunks, last = server.client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content != ""
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason
    may_differ = {"prompt_tokens_details": {"cached_tokens"}}
    assert last.usage.model_dump(exclude=may_differ) == whole.usage.model_dump(exclude=may_differ)
    # The second request finds the prompt's first block cached, where the engine reuses blocks of that size.
    cached = [usage.prompt_tokens_details.cached_tokens for usage in (whole.usage, last.usage)]
    reused = {"cpu": 0, 1: 32, 2: 0}.get(server.kind, whole.usage.prompt_tokens - 1)
    assert cached == [0, reused]


def test_tritonclient_and_the_gateway_agree(server):
    asked = {"prompt": PROMPT, "temperature": 0, "max_tokens": scenarios.RECORDED["new_tokens"]}
    text = server.client.completions.create(model=server.model, **asked).choices[0].text
    assert text == scenarios.generate_over_grpc(server.served, PROMPT) != ""
    assert server.is_tiny or text == ANSWERS[PROMPT]


def test_langchain(server):
    url = str(server.client.base_url)
    chat = ChatOpenAI(base_url=url, api_key="none", model=server.model, temperature=0, max_tokens=8, stream_usage=True)
    answer = chat.invoke("Name a colour.")
    assert "".join(chunk.content for chunk in chat.stream("Name a colour.")) == answer.content != ""
    assert 0 < answer.usage_metadata["output_tokens"] <= 8


def test_a_seed_repeats_its_choices_and_no_seed_does_not(server):
    def choices(**more):
        asked = {"prompt": "Once", "max_tokens": 10, "temperature": 1.5, "n": 2, "extra_body": {"min_tokens": 10}}
        return [choice.text for choice in server.client.completions.create(model=server.model, **asked, **more).choices]

    with ThreadPoolExecutor() as pool:
        first, again, unseeded = pool.map(lambda more: choices(**more), [{"seed": 7}, {"seed": 7}, {}])
    assert first == again
    assert len({*first, *unseeded}) == 4


def test_structured_output_needs_guided_decoding(server):
    # Without bounds, the model may write digits until it runs out of tokens.
    year = {"type": "integer", "minimum": 1000, "maximum": 2999}
    schema = {"type": "object", "properties": {"year": year}, "required": ["year"]}
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    asked = {"model": server.model, "messages": QUESTION, "response_format": form, "temperature": 0}
    if server.kind == 2:
        with pytest.raises(openai.BadRequestError, match="no guided decoding"):
            server.client.chat.completions.create(**asked)
    else:
        assert [*json.loads(server.client.chat.completions.create(**asked).choices[0].message.content)] == ["year"]


def test_management_is_closed_and_metadata_is_open(server):
    url = f"{server.served.url(8000)}/v2"
    for path in ("repository/index", "logging", "trace/setting", "systemsharedmemory/unregister"):
        assert "restricted" in requests.post(f"{url}/{path}", json={}).text
    assert requests.get(f"{url}/models/tensorrt_llm/config").ok
    with triton.InferenceServerClient(server.served.address(8001)) as client:
        with pytest.raises(InferenceServerException, match="restricted"):
            client.get_model_repository_index()
        assert client.is_model_ready("ensemble")


def test_every_rank_runs_and_may_use_every_core(server):
    ranks = ranks_of(server.served)
    assert len(ranks) == (2 if server.kind == 2 else 1)
    assert server.served.logs().count("stand-in: worker") == {"pytorch on 1": 1, "pytorch on 2": 2}.get(server.kind, 0)
    assert {*ranks[0].cpu_affinity()} == os.sched_getaffinity(0)
    assert ("== Stand-in for the Triton image" in server.served.logs()) == (server.kind != "cpu")


def test_the_health_check_and_the_ready_message(server):
    check = ["python3", "/opt/trtbake/entrypoint/trtbake_server/health.py"]
    assert server.served.container.exec_run(check).exit_code == 0
    assert server.served.container.exec_run(check, environment={"TRTBAKE_OPENAI_PORT": "9"}).exit_code == 1
    assert requests.get(f"{server.served.url(9000)}/health/generate").ok
    assert server.served.logs().count("--stop-timeout 135") == 1


def test_docker_stop_loses_no_token_of_16_streams(server, current_docker):
    length, url, all_begun = 200 if server.is_tiny else 16, server.served.url(9000), threading.Barrier(17)

    def stream(number):
        extras = {"ignore_eos": True, "return_token_ids": True}
        asked = {"prompt": [number + 3], "max_tokens": length, "temperature": 0, "extra_body": extras}
        chunks = server.client.completions.create(model=server.model, stream=True, **asked)
        choices = [next(chunks).choices[0]]
        all_begun.wait(120)
        try:
            choices.extend(chunk.choices[0] for chunk in chunks)
            ending = choices[-1].finish_reason
        except openai.APIError as error:
            ending = error.message
        return sum(len(choice.token_ids) for choice in choices), ending

    with ThreadPoolExecutor(17) as pool, requests.Session() as idle:
        idle.get(f"{url}/health/live")
        streams = pool.map(stream, range(16))
        all_begun.wait(120)
        assert metric(server.served, "trtbake_requests_running") > 0
        stopping = pool.submit(server.served.container.stop, timeout=135)
        wait_for(lambda: requests.get(f"{url}/health/ready").status_code == 503, "readiness to fail", 20)
        assert requests.post(f"{url}/v1/completions", json={}).json()["error"]["code"] == "stopping"
        stopping.result()
    # Only the server's side tells a cut connection from a process that died or a drain that ran out.
    answers, code, logs = [*streams], exit_code(server.served), server.served.logs()
    assert (answers, code) == ([(length, "length")] * 16, 0), f"{answers}, exit code {code}:\n{logs[-6000:]}"
    assert "good order" not in logs, logs[-3000:]
