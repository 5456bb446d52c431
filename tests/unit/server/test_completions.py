import http.client
import json
import threading
import time
from contextlib import closing

import openai
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from lab.services import wait_for
from standin.templates import templates_of
from trtbake_server.shared_state import Phase
from unit.server.rig import gateway, inputs_of

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

HELLO = {"model": "model", "messages": [{"role": "user", "content": "Hi"}]}
PLAIN = {"model": "model", "prompt": "Hi"}


def test_a_chat_answer_with_usage_as_real_clients_ask_for_it(api):
    api.will_say("Hello 👋")
    parts = [{"type": "text", "text": "Hi"}]
    body = {"model": "org/alias", "messages": [{"role": "developer", "content": parts, "name": None}], "user": "u"}
    body |= {"max_completion_tokens": 50, "stop": None, "tools": None, "logprobs": False, "logit_bias": {}}
    reply = requests.post(f"{api.url}/v1/chat/completions", json=body).json()
    answer = openai.types.chat.ChatCompletion.model_validate(reply)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("Hello 👋", "stop")
    assert api.triton.requests[0]["input_ids"] == api.vocabulary.encode("<s>system: Hi</s>assistant:")
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.usage.total_tokens) == (22, 10, 32)
    assert api.client.models.retrieve("org/alias").id == "org/alias"


@pytest.mark.parametrize("stream", [False, True])
def test_each_prompt_and_choice_gets_its_index_and_token_ids(api, stream):
    api.triton.script = [[], [64, 65], [66]]
    asked = {"model": "model", "prompt": [[1, 2], [3]], "n": 2, "max_tokens": 3, "seed": -1, "stream": stream}
    reply = api.client.completions.create(**asked, extra_body={"return_token_ids": True})
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    for index in range(4):
        own = [choice for choice in choices if choice.index == index]
        assert [token for choice in own for token in choice.token_ids] == [64, 65, 66]
        assert ("".join(choice.text for choice in own), own[-1].finish_reason) == ("abc", "length")
        assert own[0].prompt_token_ids == asked["prompt"][index // 2]
    assert sorted(request["seed"][0] for request in api.triton.requests) == [0, 0, 2**64 - 1, 2**64 - 1]


def test_a_stop_string_that_spans_tokens_is_cut_and_cancels(api):
    api.will_say("one 停 two 停止 three")
    api.triton.script.append(threading.Event())
    whole = api.client.completions.create(**PLAIN, stop=["停止", "never"], echo=True).choices[0]
    chunks = api.client.completions.create(**PLAIN, stop="停止", echo=True, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.text == "Hione 停 two "
    assert whole.finish_reason == "stop"
    assert api.triton.cancelled.wait(10)


def test_sampling_comes_from_the_model_and_all_end_tokens_apply(folder):
    defaults = {"eos_token_id": [10, 257, 11], "temperature": 0.5, "top_p": 0.75}
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    with gateway(folder) as api:
        api.triton.script = [[64], [11], [65]]
        texts = [
            api.client.completions.create(**PLAIN, extra_body=more).choices[0].text
            for more in ({}, {}, {"temperature": 0, "ignore_eos": True}, {"min_tokens": 2})
        ]
    usual, again, greedy, at_least = api.triton.requests
    assert texts == ["a", "a", "a,b", "a,b"]
    assert (usual["temperature"], usual["runtime_top_p"], usual["request_output_len"]) == ([0.5], [0.75], [1024])
    assert (usual["end_id"], usual["stop_words_list"]) == ([257], [[10, 11], [1, 2]])
    assert usual["seed"] != again["seed"]
    assert (greedy["runtime_top_k"], greedy["end_id"]) == ([1], [-1])
    assert "stop_words_list" not in greedy | at_least


@pytest.mark.parametrize(
    ("release", "names"),
    [("25.01", {"random_seed", "min_length"}), ("25.08", {"seed", "min_tokens"}), ("26.07", {"seed", "min_tokens"})],
)
def test_tensor_names_follow_the_release(folder, release, names):
    inputs = inputs_of(templates_of(release)["tensorrt_llm"])
    with gateway(folder, inputs=inputs) as api:
        api.client.completions.create(**PLAIN, presence_penalty=1, frequency_penalty=-1, extra_body={"min_tokens": 2})
    assert names | {"presence_penalty", "frequency_penalty"} < api.triton.requests[0].keys() < inputs.keys()


def test_an_image_without_streaming_sends_one_chunk(folder):
    with gateway(folder, streaming=False) as api:
        api.triton.script = [api.vocabulary.encode("whole")]
        assert [chunk.choices[0].text for chunk in api.client.completions.create(**PLAIN, stream=True)] == ["whole", ""]
    assert api.triton.requests[0]["streaming"] == [False]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b'{"model": ', 400, "not valid JSON"),
        (b"[" * 100_000, 400, "not valid JSON"),
        (b'{"model": "model", "prompt": "\\ud800"}', 400, "not valid JSON"),
        (b'{"model": "model", "prompt": "a", "temperature": NaN}', 400, "not valid JSON"),
        (b"[]", 400, "must be a JSON object"),
        (b" " * (5 << 20), 413, "over 4194304 bytes"),
        ({"model": "model"}, 400, "`prompt`: Field required"),
        (PLAIN | {"model": "other"}, 404, "Use: model, org/alias"),
        (PLAIN | {"max_tokens": "5"}, 400, "`max_tokens`: Input should be a valid integer"),
        (PLAIN | {"max_tokens": 0}, 400, "greater than or equal to 1"),
        (PLAIN | {"prompt": []}, 400, "the prompt is empty"),
        (PLAIN | {"prompt": [1, "a"]}, 400, "a list of token ids"),
        (PLAIN | {"prompt": [264]}, 400, "from 0 to 263"),
        (PLAIN | {"prompt": "a" * 9000}, 400, "has 9001 tokens, and this model takes at most 8191"),
        (PLAIN | {"prompt": ["a"] * 100, "n": 2}, 400, "200 choices"),
        (PLAIN | {"min_tokens": 9, "max_tokens": 3}, 400, "only 3"),
        (HELLO | {"messages": ["Hi"]}, 400, "`messages.0`: Input should be an object"),
        (HELLO | {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "only text"),
        (HELLO | {"tools": [{"type": "function", "function": {"name": "f"}}]}, 400, "template ignores them"),
        (HELLO | {"tools": [{"name": "f"}]}, 400, "`tools.0`"),
        (HELLO | {"tool_choice": "required"}, 400, "list that under `tools`"),
        (HELLO | {"response_format": {"type": "json_schema"}}, 400, "`response_format.json_schema`"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_bad_input_is_named_and_the_server_goes_on(api, body, status, words):
    route = "chat/completions" if isinstance(body, dict) and "messages" in body else "completions"
    reply = requests.post(f"{api.url}/v1/{route}", data=body if isinstance(body, bytes) else json.dumps(body))
    assert (reply.status_code, reply.json()["error"]["type"]) == (status, "invalid_request_error")
    assert words in reply.json()["error"]["message"]
    assert (api.triton.requests, api.state.load) == ([], 0)
    assert api.client.completions.create(**PLAIN).choices[0].finish_reason == "stop"


def test_what_an_engine_has_no_tensor_for_is_refused(folder):
    asked = {"logprobs": 0, "presence_penalty": 1, "logit_bias": {"1": 1}, "bad_words": ["a"]}
    with gateway(folder, inputs={"input_ids": "INT32"}) as api:
        for name, value in asked.items():
            reply = requests.post(f"{api.url}/v1/completions", json=PLAIN | {name: value})
            assert f"`{name}` can't be honoured" in reply.json()["error"]["message"]


def test_a_model_without_a_template_completes_but_does_not_chat(folder):
    (folder / "tokenizer_config.json").write_text("{}")
    with gateway(folder) as api:
        assert requests.post(f"{api.url}/v1/chat/completions", json=HELLO).json()["error"]["code"] == "no_chat_template"
        assert api.client.completions.create(**PLAIN).usage.prompt_tokens == 3
        assert requests.get(f"{api.url}/v1/embeddings").json()["error"]["code"] == "unknown_route"


@pytest.mark.parametrize(("step", "words"), [("out of memory", "out of memory"), (None, "before the answer's end")])
def test_an_engine_error_is_never_a_normal_end(api, step, words):
    api.triton.script = [[64], step]
    chunks = api.client.chat.completions.create(**HELLO, stream=True)
    assert next(chunks).choices[0].delta.content == "a"
    with pytest.raises(openai.APIError, match=words):
        next(chunks)
    api.triton.script = [step]
    for stream in (False, True):
        with pytest.raises(openai.InternalServerError, match=words):
            api.client.chat.completions.create(**HELLO, stream=stream)


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels(api, stream):
    api.triton.script = [[64], threading.Event()]
    with pytest.raises(requests.RequestException):
        requests.post(f"{api.url}/v1/completions", json=PLAIN | {"stream": stream, "n": 2}, timeout=(5, 0.5))
    assert api.triton.cancelled.wait(10)
    wait_for(lambda: api.state.load == 0, "the places to be free", 10)


def test_the_queue_is_shared_by_all_workers(folder):
    with gateway(folder, settings={"max_queue": 1}) as api:
        api.state.add_load(1, 4)
        assert len(api.client.completions.create(**PLAIN).choices) == 1
        with pytest.raises(openai.RateLimitError, match="full, at 5") as refusal:
            api.client.completions.create(**PLAIN, n=2)
        assert refusal.value.response.headers["Retry-After"]
        with pytest.raises(openai.BadRequestError, match="holds 5"):
            api.client.completions.create(**PLAIN, n=6)


@pytest.mark.parametrize("phase", [Phase.LOADING, Phase.STOPPING])
def test_it_is_live_but_not_ready_before_and_after_serving(api, phase):
    api.state.enter(phase)
    assert [requests.get(f"{api.url}/health/{kind}").status_code for kind in ("live", "ready")] == [200, 503]
    assert requests.post(f"{api.url}/v1/completions", json=PLAIN).json()["error"]["code"] == phase.name.lower()


def test_every_token_is_counted_in_the_metrics(api):
    api.triton.script = [[64], gate := threading.Event(), [65, 66], [67]]
    next(chunks := api.client.completions.create(**PLAIN, stream=True))
    gate.set()
    list(chunks)
    families = text_string_to_metric_families(requests.get(f"{api.url}/metrics").text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert (values["trtbake_completion_tokens_total"], values["trtbake_time_between_tokens_seconds_count"]) == (4, 3)
    assert values["trtbake_time_between_tokens_seconds_sum"] > 0


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_each_token_is_sent_before_the_next_exists(api, version):
    gates, encode = [threading.Event() for _ in "abc"], api.vocabulary.encode
    api.triton.script = [step for letter, gate in zip("abc", gates, strict=True) for step in (encode(letter), gate)]
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"), timeout=10)
    # nginx speaks 1.0 to its upstreams by default, and 1.0 has no chunks.
    connection._http_vsn_str = f"HTTP/{version}"
    connection.request("POST", "/v1/completions", json.dumps(PLAIN | {"stream": True}))
    with closing(connection), connection.getresponse() as reply:
        assert reply.chunked == (version == "1.1")
        for letter, gate in zip("abc", gates, strict=True):
            assert json.loads(reply.readline().removeprefix(b"data: "))["choices"][0]["text"] == letter
            assert reply.readline() == b"\n"
            gate.set()
        assert reply.read().endswith(b'"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n')


def test_a_slow_client_holds_back_the_engine_and_loses_nothing(folder):
    with gateway(folder, max_seq_len=10**6) as api:
        # Few tokens make many bytes when they are long.
        api.vocabulary.tokenizer.add_tokens(["x" * 200])
        api.triton.script = [[258] * 1000] * 200
        body = PLAIN | {"stream": True, "max_tokens": 200_000}
        with requests.post(f"{api.url}/v1/completions", json=body, stream=True) as reply:
            time.sleep(0.5)
            assert api.triton.steps < 200
            assert reply.content.count(b"x" * 200) == 200_000
