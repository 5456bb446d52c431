import json
from unittest import mock

import pytest
import requests

from unit.server.answers import BODIES, HI, post

CHAT, COMPLETIONS, RESPONSES, MESSAGES = BODIES
COUNT = f"{MESSAGES}/count_tokens"
HUGE = "a b " * 1_000_000


def user(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize(
    ("route", "fields", "words"),
    [
        (CHAT, {"min_p": 0.1}, "`min_p` can't be honoured"),
        (CHAT, {"do_sample": False}, "`do_sample` can't be honoured"),
        (CHAT, {"cache_salt": "mine"}, "`cache_salt` can't be honoured"),
        (CHAT, {"verbosity": "low"}, "`verbosity` can't be honoured"),
        (CHAT, {"top_logprobs": 2}, "needs `logprobs: true`"),
        (CHAT, {"logprobs": True, "top_logprobs": 2}, "`top_logprobs` can't be honoured: this image gives no"),
        (COMPLETIONS, {"logprobs": 0, "echo": True}, "no log probabilities of a prompt"),
        (CHAT, {"logit_bias": {"264": 1}}, "from 0 to 263"),
        (CHAT, {"logit_bias": {"a": 1}}, "`a` must be a token id"),
        (CHAT, {"logit_bias": {"1": 101}}, "from -100 to 100"),
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}, "rules that out"),
        (CHAT, {"structured_outputs": {"regex": "a", "choice": ["a"]}}, "Leave one out"),
        (CHAT, {"structured_outputs": {"grammar": "root ::= 'a'"}}, "`structured_outputs.grammar` can't"),
        (CHAT, {"guided_json": "{"}, "`guided_json`: it is not valid JSON"),
        (CHAT, {"guided_regex": "a", "bad_words": ["a"]}, "`bad_words` can't be honoured"),
        (CHAT, {"tool_choice": {"type": "allowed_tools"}}, "`tool_choice`: give"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "stores nothing. Send the whole conversation"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "a"}]}, "`input.0`: give a message"),
        (RESPONSES, {"input": user([{"type": "input_image"}])}, "only text"),
        (RESPONSES, {"input": []}, "at least one message"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "`tools.0.type`"),
        (RESPONSES, {"background": True}, "`background` can't be honoured"),
        (RESPONSES, {"n": 2}, "`n`"),
        (MESSAGES, {"messages": user([{"type": "image"}])}, "`messages.0.content.0`"),
        (MESSAGES, {"tool_choice": {"type": "tool", "name": "f"}}, "list that under `tools`"),
        ("/tokenize", {}, "either this or `messages`"),
        ("/detokenize", {"tokens": [-1]}, "from 0 to 263"),
        (CHAT, {"messages": [1234] * 600_000}, "`messages.0`"),
        (CHAT, {"tools": [1234] * 600_000}, "`tools.0`"),
        (CHAT, {"stop": [1234] * 600_000}, "`stop.0`"),
        (RESPONSES, {"input": [1234] * 600_000}, "`input.0`"),
        (MESSAGES, {"messages": user([1234] * 600_000)}, "`messages.0.content.0`"),
        ("/detokenize", {"tokens": ["a"] * 600_000}, "`tokens.0`"),
        (CHAT, dict.fromkeys(map(str, range(2000)), 0), "at most 1000"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_field_and_the_fix_are_named(thinker, route, fields, words):
    reply = post(thinker, route, **fields)
    assert (reply.status_code, thinker.triton.requests) == (400, [])
    assert words in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (COMPLETIONS, {"prompt": HUGE}),
        (COMPLETIONS, {"prompt": [HUGE[:30_000]] * 128}),
        (COMPLETIONS, {"prompt": [1] * 1_000_000}),
        (CHAT, {"messages": user(HUGE)}),
        (CHAT, {"messages": user("a") * 100_000}),
        (CHAT, {"messages": user(HUGE[:1000]) * 3500}),
        (CHAT, {"tools": [{"type": "function", "function": {"name": "f", "description": HUGE}}]}),
        (RESPONSES, {"instructions": HUGE}),
        (RESPONSES, {"tools": [{"type": "function", "name": "f"}] * 100_000}),
        (MESSAGES, {"messages": user([{"type": "text", "text": "a"}] * 100_000)}),
        (COUNT, {"messages": user(HUGE)}),
        ("/tokenize", {"prompt": HUGE}),
        ("/detokenize", {"tokens": [1] * 1_000_000}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_huge_prompt_is_refused_with_little_of_it_tokenized(thinker, route, fields):
    with mock.patch.object(thinker.vocabulary, "encode", wraps=thinker.vocabulary.encode) as encode:
        reply = post(thinker, route, **fields)
    assert (reply.status_code, "prompt is too long" in reply.json()["error"]["message"]) == (400, True)
    assert sum(len(made.args[0]) for made in encode.call_args_list) < 70_000


def test_a_prompt_that_just_fits_is_taken_however_long_its_text(thinker):
    """Slices cut through these tokens, and each half counts as several."""
    assert post(thinker, COMPLETIONS, prompt="<s>" + "</s>" * 8190).json()["usage"]["prompt_tokens"] == 8191
    assert "it has 8192 tokens" in post(thinker, COMPLETIONS, prompt="</s>" * 8191).text


def test_a_token_beyond_the_models_own_is_named(api):
    api.vocabulary.tokenizer.add_tokens([f"<pad{number}>" for number in range(7)])
    assert post(api, CHAT, messages=user("<pad5>")).ok
    assert "knows `<pad6>`, but the model doesn't" in post(api, CHAT, messages=user("<pad6>")).text


def test_reasoning_that_the_template_drops_does_not_count(api):
    messages = [*HI, {"role": "assistant", "content": "Yes", "reasoning_content": HUGE}, *HI]
    assert post(api, CHAT, messages=messages).ok


@pytest.mark.parametrize("route", [*BODIES, COUNT, "/tokenize", "/detokenize"])
@pytest.mark.parametrize("half", [b"\\ud800", b"\xed\xb0\x80"])
def test_half_a_character_is_named(thinker, route, half):
    body = json.dumps({"model": "model", **BODIES.get(route, {"messages": HI})}).encode().replace(b"Hi", half)
    reply = requests.post(f"{thinker.url}{route}", data=body)
    assert (reply.status_code, "not valid JSON" in reply.text) == (400, True)
