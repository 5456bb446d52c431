import math
from unittest import mock

import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from trtbake_server.gateway.generation import Score, Step
from unit.server.answers import BODIES, HI, allowed, events_of, last_prompt, post

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
EOS = 257


@pytest.fixture
def steps(thinker):
    """What an engine that gives all scores will yield. Its requests are in `thinker.asked`."""
    thinker.asked, planned = [], []

    async def generate(asked):
        thinker.asked.append(asked)
        for step in planned:
            yield step

    abilities = mock.patch.multiple(thinker.engine.tensors, gives_alternatives=True, scores_prompts=True)
    with abilities, mock.patch.object(thinker.engine, "generate", generate):
        yield planned


@pytest.mark.parametrize(
    "nothing",
    [
        {"echo": False, "add_generation_prompt": True, "include_stop_str_in_output": False, "verbosity": "medium"},
        {"extra_body": {}, "top_a": 0, "min_p": 0.0, "suffix": "", "best_of": 1, "documents": [], "bad_words": []},
        {"user": "u", "priority": 3, "prompt_cache_retention": "24h", "store": True, "stream_options": {}},
        {"logit_bias": {"64": 0}, "top_logprobs": 0, "structured_outputs": {}, "response_format": {"type": "text"}},
    ],
)
def test_fields_that_ask_for_nothing_change_nothing(thinker, nothing):
    plain, other = (post(thinker, CHAT, seed=1, **fields).json()["choices"] for fields in ({}, nothing))
    assert plain == other
    assert thinker.triton.requests[0] == thinker.triton.requests[1]


@pytest.mark.parametrize(("temperature", "top_k"), [(0.0003, 1), (0.009, 1), (0.01, 0)])
def test_a_temperature_that_would_overflow_is_greedy(thinker, temperature, top_k):
    post(thinker, COMPLETIONS, temperature=temperature)
    assert thinker.triton.requests[0]["runtime_top_k"] == [top_k]


def test_min_tokens_is_not_sent_without_an_end_token(thinker):
    post(thinker, COMPLETIONS, min_tokens=3, ignore_eos=True)
    assert (thinker.triton.requests[0]["end_id"], "min_tokens" in thinker.triton.requests[0]) == ([-1], False)


def test_the_bias_is_the_requests_plus_the_prompts_share_of_the_penalties(thinker):
    post(thinker, COMPLETIONS, prompt=[64, 64, 65], logit_bias={"65": -100, "66": 2}, frequency_penalty=0.5)
    bias = thinker.triton.requests[0]["embedding_bias"]
    assert {token: value for token, value in enumerate(bias) if value} == {64: 1, 65: -99.5, 66: 2}


def test_a_bad_word_is_banned_with_and_without_a_space(thinker):
    post(thinker, COMPLETIONS, bad_words=["ab"])
    assert thinker.triton.requests[0]["bad_words_list"] == [thinker.vocabulary.encode("ab ab"), [2, 5, -1, -1, -1]]


@pytest.mark.parametrize(
    ("route", "fields", "prompt"),
    [
        (COMPLETIONS, {"add_special_tokens": False}, "Hi"),
        (COMPLETIONS, {"prompt": "abcdef", "truncate_prompt_tokens": 2}, "ef"),
        (COMPLETIONS, {"prompt": [64, 65, 66], "truncate_prompt_tokens": 2}, "bc"),
        (
            COMPLETIONS,
            {"prompt": "b" * 3_000_000 + "a" * 8092, "truncate_prompt_tokens": -1, "max_tokens": 100},
            "a" * 8092,
        ),
        (CHAT, {"truncate_prompt_tokens": 11}, "[assistant]"),
        (CHAT, {"add_special_tokens": True, "add_generation_prompt": False}, "<s>[user]Hi</s>"),
        (
            CHAT,
            {"messages": [*HI, {"role": "assistant", "content": "Hi "}], "continue_final_message": True},
            "[user]Hi</s>[assistant]Hi ",
        ),
        ("/v1/responses", {"input": "a" * 50_000, "truncation": "auto"}, "a" * (8192 - 1024 - 12) + "</s>[assistant]"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_what_shapes_the_prompt(thinker, route, fields, prompt):
    assert post(thinker, route, **fields).ok
    assert last_prompt(thinker) == prompt


@pytest.mark.parametrize(
    ("fields", "text", "tokens", "reason"),
    [
        ({}, "a停b", 6, "stop"),
        ({"skip_special_tokens": False}, "a<s>停b", 6, "stop"),
        ({"stop": "停", "include_stop_str_in_output": True}, "a停", 5, "stop"),
        ({"max_tokens": 0, "echo": True}, "Hi", 0, "length"),
    ],
)
def test_what_shapes_the_text(thinker, fields, text, tokens, reason):
    thinker.will_say("a<s>停b")
    reply = post(thinker, COMPLETIONS, **fields).json()
    choice = reply["choices"][0]
    assert (choice["text"], reply["usage"]["completion_tokens"], choice["finish_reason"]) == (text, tokens, reason)


@pytest.mark.parametrize("route", [CHAT, COMPLETIONS])
@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"structured_outputs": {"choice": ["yes", "no"]}}, b"regex"),
        ({"structured_outputs": {"regex": "[0-9]+"}}, b"regex"),
        ({"guided_choice": ["yes", "no"]}, b"regex"),
        ({"structured_outputs": {"json": '{"type": "integer"}'}}, b"json_schema"),
        ({"guided_json": {"type": "integer"}}, b"json_schema"),
    ],
)
def test_each_kind_of_guide_reaches_the_engine(thinker, route, fields, kind):
    assert post(thinker, route, **fields).ok
    assert thinker.triton.requests[0]["guided_decoding_guide_type"] == [kind]
    assert kind == b"regex" or allowed(thinker, "1", "{}") == [True, False]


def test_chat_has_the_prompts_tokens_at_the_top_too(thinker):
    whole = post(thinker, CHAT, return_token_ids=True).json()
    first = events_of(post(thinker, CHAT, return_token_ids=True, stream=True))[0]
    tokens = thinker.triton.requests[0]["input_ids"]
    assert whole["prompt_token_ids"] == first["prompt_token_ids"] == whole["choices"][0]["prompt_token_ids"] == tokens


def test_usage_can_run_along_with_a_stream(thinker, steps):
    steps += [Step([64]), Step([65, 66])]
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = events_of(post(thinker, COMPLETIONS, stream=True, stream_options=options))
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [1, 3, 3, 3]


def test_cached_tokens_count_once_for_a_prompt(thinker, steps):
    steps.append(Step([64], cached_tokens=2))
    chat, text, response, message = (post(thinker, route, n=1 + ("compl" in route)).json()["usage"] for route in BODIES)
    details = [chat["prompt_tokens_details"], text["prompt_tokens_details"], response["input_tokens_details"]]
    assert [one["cached_tokens"] for one in details] == [2, 2, 2]
    assert (message["cache_read_input_tokens"], message["input_tokens"]) == (2, chat["prompt_tokens"] - 2)


def test_scores_have_each_tokens_own_bytes(thinker, steps):
    steps += [
        Step([token], [Score(-0.5, [(token, -0.5), (EOS, -math.inf)])]) for token in thinker.vocabulary.encode("aé")
    ]
    asked = {"logprobs": True, "top_logprobs": 2}
    whole = ChatCompletion.model_validate(post(thinker, CHAT, **asked).json()).choices[0].logprobs.content
    assert [(one.token, one.bytes) for one in whole] == [("a", [97]), (r"bytes:\xc3", [195]), (r"bytes:\xa9", [169])]
    assert [(one.token, one.logprob) for one in whole[0].top_logprobs] == [("a", -0.5), ("</s>", -9999)]
    chunks = events_of(post(thinker, CHAT, **asked, stream=True))
    expected = [one.model_dump() for one in whole]
    assert [one for chunk in chunks for one in chunk["choices"][0]["logprobs"]["content"]] == expected
    response = Response.model_validate(post(thinker, "/v1/responses", top_logprobs=2).json())
    assert [one.model_dump() for one in response.output[0].content[0].logprobs] == expected


@pytest.mark.parametrize(("written", "name"), [(67, "d"), (EOS, "</s>")])
def test_a_scored_prompt_is_always_followed_by_the_written_token(thinker, steps, written, name):
    steps.append(Step([written], [Score(-3, [(written, -3)])], [Score(-1, [(65, -1)]), Score(-2, [(64, -0.25)])]))
    reply = post(thinker, COMPLETIONS, prompt=[[64, 65, 66]], max_tokens=1, logprobs=1, echo=True).json()
    assert reply["choices"][0]["logprobs"] == {
        "tokens": ["a", "b", "c", name],
        "token_logprobs": [None, -1, -2, -3],
        "top_logprobs": [None, {"b": -1}, {"a": -0.25, "c": -2}, {name: -3}],
        "text_offset": [0, 1, 2, 3],
    }
    assert (thinker.asked[0].settings["end_id"], thinker.asked[0].scores_prompt) == (-1, True)
