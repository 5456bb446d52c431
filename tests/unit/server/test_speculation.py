"""What speculation takes away is refused, and several tokens in a step are answered like one after the other."""

import json
import re
import struct
from contextlib import contextmanager

import pytest

from lab.conversing import CITY, TEMPLATE
from lab.tiny_model import tiny_model
from trtbake_server.gateway.speculation import FEATURES, Speculation
from trtbake_server.gateway.token_metrics import TokenMetrics
from trtbake_server.manifest import SpeculationRecord
from unit.server.answers import BODIES, GPU_INPUTS, events_of, post, with_template
from unit.server.rig import gateway, response

CHAT, COMPLETIONS, RESPONSES, MESSAGES = BODIES
EOS = 257
DEFAULTS = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "top_k": 20, "repetition_penalty": 1.1}
FUNCTION = {"name": "weather", "parameters": CITY}
# The feature, the routes, the fields that ask for it, and the one that the refusal names.
ASKING = [
    ("sampling", BODIES, {"temperature": 1}, "temperature"),
    ("sampling", BODIES, {"top_p": 0.9}, "top_p"),
    ("sampling", BODIES, {"top_k": 5}, "top_k"),
    ("sampling", [CHAT, COMPLETIONS], {"n": 2}, "n"),
    ("penalties", BODIES, {"repetition_penalty": 1.2}, "repetition_penalty"),
    ("penalties", BODIES, {"presence_penalty": 1}, "presence_penalty"),
    ("penalties", BODIES, {"frequency_penalty": -1}, "frequency_penalty"),
    ("min_tokens", BODIES, {"min_tokens": 2}, "min_tokens"),
    ("min_tokens", BODIES, {"min_tokens": 2, "ignore_eos": True, "stop_token_ids": [1]}, "min_tokens"),
    ("logit_bias", BODIES, {"logit_bias": {"1": 5}}, "logit_bias"),
    ("bad_words", BODIES, {"bad_words": ["no"]}, "bad_words"),
    ("logprobs", [CHAT], {"logprobs": True}, "logprobs"),
    ("logprobs", [COMPLETIONS], {"logprobs": 0}, "logprobs"),
    ("logprobs", [RESPONSES], {"include": ["message.output_text.logprobs"]}, "include"),
    ("guided_decoding", [CHAT, COMPLETIONS], {"response_format": {"type": "json_object"}}, "response_format"),
    ("guided_decoding", [RESPONSES], {"text": {"format": {"type": "json_object"}}}, "text.format"),
    (
        "guided_decoding",
        [CHAT],
        {"tools": [{"type": "function", "function": FUNCTION}], "tool_choice": "required"},
        "tool_choice",
    ),
    (
        "guided_decoding",
        [MESSAGES],
        {"tools": [{"name": "weather", "input_schema": CITY}], "tool_choice": {"type": "any"}},
        "tool_choice",
    ),
]
NEUTRAL = [
    {},
    {"temperature": 0, "top_p": 0.9, "top_k": 40},
    {"temperature": 0.7, "top_k": 1},
    {"top_p": 1, "top_k": -1, "seed": 7},
    {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0},
    {"min_tokens": 0, "logit_bias": {"1": 0}, "bad_words": []},
    {"min_tokens": 3, "ignore_eos": True},
]
ALWAYS_SENT = {"input_ids", "input_lengths", "request_output_len", "streaming", "end_id", "temperature"}


@contextmanager
def speculating(folder, lacks, inputs=GPU_INPUTS):
    (with_template(folder, TEMPLATE) / "generation_config.json").write_text(json.dumps(DEFAULTS))
    with gateway(folder, inputs=inputs, speculation=SpeculationRecord("eagle3", 3, lacks=list(lacks))) as api:
        api.will_say("Hello")
        yield api


@pytest.fixture(scope="module")
def running_thinker(tmp_path_factory):
    with speculating(tiny_model(tmp_path_factory.mktemp("model"), weights=False), FEATURES) as api:
        yield api


@pytest.mark.parametrize(("feature", "routes", "fields", "param"), ASKING, ids=[row[3] for row in ASKING])
def test_what_is_lacking_is_refused_with_the_reason_and_the_fix(thinker, feature, routes, fields, param):
    for route in routes:
        reply = post(thinker, route, **fields)
        assert (reply.status_code, thinker.triton.requests) == (400, [])
        words = f"`{param}` can't be honoured: .*eagle3`, which takes away {FEATURES[feature]}.*without `speculation`"
        assert re.match(words, reply.json()["error"]["message"])


@pytest.mark.parametrize("fields", NEUTRAL, ids=str)
def test_neutral_values_pass_and_the_models_own_defaults_are_not_sent(thinker, fields):
    for route in BODIES:
        assert post(thinker, route, **fields).ok
        sent = thinker.triton.requests[-1]
        assert {name: sent[name] for name in sent.keys() - ALWAYS_SENT} == {"runtime_top_k": [1], "runtime_top_p": [1]}


def test_the_log_tells_of_the_defaults_that_dont_apply():
    assert Speculation(None).notice is Speculation(SpeculationRecord("ngram", 3)).notice is None
    assert "don't apply. Every answer is greedy." in Speculation(SpeculationRecord("mtp", 3, lacks=["sampling"])).notice


def test_only_what_is_lacking_is_refused(folder):
    with speculating(folder, ["logprobs"]) as api:
        assert all(post(api, routes[0], **fields).ok for kind, [*routes], fields, _ in ASKING if kind != "logprobs")
        post(api, CHAT)
        sent = api.triton.requests[-1]
        assert sent["runtime_top_k"] + sent["repetition_penalty"] == pytest.approx([20, 1.1])


def test_where_seeds_are_lacking_none_is_sent_and_only_a_greedy_request_may_have_one(folder):
    with speculating(folder, ["seed"]) as api:
        for route in BODIES:
            assert "`seed` can't be honoured" in post(api, route, seed=0).json()["error"]["message"]
            assert post(api, route, seed=0, temperature=0).ok and post(api, route, temperature=1).ok
        assert not any("seed" in request for request in api.triton.requests)


@pytest.mark.parametrize(("more", "status"), [({}, 400), ({"prompt_ignore_length": "INT32"}, 200)])
def test_a_penalty_that_needs_a_bias_is_refused_where_biases_are_lacking(folder, more, status):
    with speculating(folder, ["logit_bias"], GPU_INPUTS | more) as api:
        assert post(api, CHAT, presence_penalty=1).status_code == status
        assert post(api, CHAT, repetition_penalty=1.5).ok
        assert not any("embedding_bias" in request for request in api.triton.requests)


@pytest.mark.parametrize("size", [1, 3, 4, 20])
@pytest.mark.parametrize(
    ("fields", "text", "count", "reason"),
    [
        ({}, "Hello you", 9, "stop"),
        ({"stop": "o y"}, "Hell", 7, "stop"),
        ({"max_tokens": 5}, "Hello", 5, "length"),
        ({"max_tokens": 9}, "Hello you", 9, "length"),
        ({"max_tokens": 6, "stop": "o y"}, "Hello ", 6, "length"),
        ({"max_tokens": 11, "ignore_eos": True}, "Hello you,", 11, "length"),
    ],
)
def test_an_answer_ends_in_mid_step(thinker, size, fields, text, count, reason):
    tokens = [*thinker.vocabulary.encode("Hello you"), EOS, *thinker.vocabulary.encode(", too")]
    thinker.triton.script = [tokens[start : start + size] for start in range(0, len(tokens), size)]
    options = {"stream": True, "stream_options": {"include_usage": True}, "return_token_ids": True}
    *chunks, last = events_of(post(thinker, COMPLETIONS, **fields, **options))
    choices = [chunk["choices"][0] for chunk in chunks]
    assert "".join(choice["text"] for choice in choices) == text
    assert [token for choice in choices for token in choice["token_ids"]] == tokens[:count]
    assert (last["usage"]["completion_tokens"], choices[-1]["finish_reason"]) == (count, reason)
    assert post(thinker, MESSAGES, max_tokens=5).json()["usage"]["output_tokens"] == 5


def test_each_token_of_a_step_gets_its_own_log_probability(folder):
    def scored(tokens, so_far):
        reply = response(tokens)
        reply.infer_response.outputs.add(name="output_log_probs", datatype="FP32")
        reply.infer_response.raw_output_contents.append(struct.pack(f"<{len(so_far)}f", *so_far))
        return reply

    with speculating(folder, []) as api:
        api.triton.script = [scored([64], [-1]), scored([65, 66, 67], [-1, -2, -3, -4])]
        (choice,) = post(api, COMPLETIONS, logprobs=0, max_tokens=3).json()["choices"]
    assert choice["logprobs"]["token_logprobs"] == [-1, -2, -3]


def test_the_tokens_of_a_step_share_its_time(tmp_path):
    metrics = TokenMetrics(tmp_path)
    metrics.add(2, None)
    metrics.add(4, 0.036)
    values = {(one.name, one.labels.get("le")): one.value for kind in metrics.collect() for one in kind.samples}
    gaps = "trtbake_time_between_tokens_seconds"
    assert (values["trtbake_completion_tokens_total", None], values[f"{gaps}_sum", None]) == (6, 0.036)
    assert (values[f"{gaps}_bucket", "0.005"], values[f"{gaps}_bucket", "0.01"]) == (0, 4)
