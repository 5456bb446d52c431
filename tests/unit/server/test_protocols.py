"""The same conversations through chat, responses and messages, and then what each has of its own."""

import anthropic
import openai
import pytest
import requests

from lab.conversing import CITY, WAYS, Answer, Messages, Responses
from unit.server.answers import HI, allowed, call, events_of, last_prompt, post, with_template
from unit.server.rig import gateway

OSLO, ROME = {"city": "Oslo"}, {"city": "罗马"}


@pytest.fixture(params=WAYS)
def client(request, thinker):
    kind, stream = WAYS[request.param]
    return kind(thinker.url, "model", stream=stream)


def test_reasoning_and_calls_come_apart_and_go_back_in_the_next_turn(thinker, client):
    drafted = f"Like {call('weather', ROME)} maybe."
    thinker.will_say(f"<think>\n{drafted}\n</think>\n\nWait.{call('weather', OSLO)}{call('time', ROME)} Done.")
    answer = client.ask(["weather", "time"])
    assert (answer.reasoning, answer.calls) == (drafted, [("weather", OSLO), ("time", ROME)])
    assert answer.text.replace(" ", "") == "Wait.Done."
    thinker.will_say("Sunny 🌞")
    assert client.ask(["weather", "time"]) == Answer(text="Sunny 🌞")
    assert f"[user]Hi</s>[assistant]<think>{drafted}</think>Wait." in last_prompt(thinker)
    assert last_prompt(thinker).endswith("(weather city=Oslo)(time city=罗马)</s>[tool]Sun</s>[tool]Sun</s>[assistant]")


def test_an_answer_that_is_cut_while_it_reasons_can_be_sent_back(thinker, client):
    thinker.will_say("<think>Let me")
    assert client.ask(limit=13) == Answer(reasoning="Let me", was_cut=True)
    client.history += HI
    thinker.will_say("")
    assert client.ask() == Answer()
    client.history += HI
    assert client.ask() == Answer()


def test_the_effort_reaches_the_template(thinker, client):
    client.ask(effort="low")
    assert last_prompt(thinker) == "(effort low)[user]Hi</s>[assistant]"
    client.history = [*HI]
    client.ask(effort="none")
    assert last_prompt(thinker) == "[user]Hi</s>[assistant]<think></think>"


def test_a_required_call_is_guided(thinker, client):
    thinker.will_say(calls := '[{"name": "time", "arguments": {"city": "Oslo"}}]')
    assert client.ask(["weather", "time"], required=True).calls == [("time", OSLO)]
    assert allowed(thinker, calls, calls.replace("city", "town"), calls.replace("time", "tide")) == [True, False, False]
    assert last_prompt(thinker).endswith("<think></think>")


def test_tools_and_a_format_leave_the_choice_to_the_model(thinker, client):
    schema = {"$defs": {"N": {"type": "integer"}}, "properties": {"n": {"$ref": "#/$defs/N"}}, "required": ["n"]}
    thinker.will_say(calls := '{"tool_calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]}')
    assert client.ask(["weather"], schema={"type": "object", **schema}) == Answer(calls=[("weather", OSLO)])
    thinker.will_say('{"n": 3}')
    assert client.ask(["weather"], schema={"type": "object", **schema}) == Answer(text='{"n": 3}')
    assert allowed(thinker, calls, '{"n": 3}', '{"n": "3"}', calls.replace('"Oslo"', "1")) == [True, True, False, False]


@pytest.mark.parametrize("script", [["out of memory"], [[64], "out of memory"]])
def test_an_engine_error_is_raised_by_every_client(thinker, client, script):
    thinker.triton.script = script
    with pytest.raises((openai.APIError, anthropic.APIError), match="out of memory"):
        client.ask()


def test_arguments_are_streamed_after_the_name(thinker):
    thinker.triton.script = [thinker.vocabulary.encode(call("weather", OSLO)[:50]), [64], [65], "ended"]
    tools = [{"type": "function", "function": {"name": "weather"}}]
    chunks = events_of(post(thinker, "/v1/chat/completions", tools=tools, stream=True))[:-1]
    first, *later = (made for chunk in chunks for made in chunk["choices"][0]["delta"].get("tool_calls", ()))
    assert (first["function"]["name"], len(first["id"])) == ("weather", 9)
    assert "".join(made["function"]["arguments"] for made in (first, *later)) == '{"citab'


@pytest.mark.parametrize(
    ("image", "asked", "is_separate"),
    [
        ({}, {}, False),
        ({}, {"reasoning_effort": "none"}, False),
        ({}, {"reasoning_effort": "low"}, True),
        ({"reasoning": "separate"}, {}, True),
        ({"reasoning": "separate"}, {"separate_reasoning": False}, False),
        ({"settings": {"reasoning": "separate"}}, {}, True),
        ({"reasoning": "separate", "settings": {"reasoning": "inline"}}, {}, False),
    ],
)
def test_chat_has_reasoning_inline_unless_told_otherwise(folder, image, asked, is_separate):
    with gateway(with_template(folder, "{{ messages[0].content + '<think>\n' }}"), **image) as api:
        api.will_say("a\n\nb\n</think>\n\nHello\n\nmore")
        reply = post(api, "/v1/chat/completions", stop=["\n\n"], **asked).json()
    separate = {"content": "Hello", "reasoning_content": "a\n\nb", "reasoning": "a\n\nb"}
    inline = {"content": "<think>\na\n\nb\n</think>\n\nHello"}
    assert reply["choices"][0]["message"] == {"role": "assistant", "refusal": None} | (
        separate if is_separate else inline
    )
    assert reply["usage"]["completion_tokens_details"] == {"reasoning_tokens": len("a\n\nb\n</think>")}


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (
            "/v1/chat/completions",
            {
                "tools": [{"type": "function", "function": {"name": name}} for name in ("weather", "time")],
                "tool_choice": {
                    "type": "allowed_tools",
                    "allowed_tools": {"mode": "auto", "tools": [{"type": "function", "function": {"name": "time"}}]},
                },
            },
        ),
        (
            "/v1/responses",
            {
                "tools": [{"type": "function", "name": name} for name in ("weather", "time")],
                "tool_choice": {
                    "type": "allowed_tools",
                    "mode": "auto",
                    "tools": [{"type": "function", "name": "time"}],
                },
            },
        ),
    ],
)
def test_only_the_allowed_tools_are_offered(thinker, route, fields):
    assert post(thinker, route, **fields).ok
    assert ("time" in last_prompt(thinker), "weather" in last_prompt(thinker)) == (True, False)


def test_a_response_has_one_system_message_and_counts_its_tokens(thinker):
    given = [{"role": "developer", "content": [{"type": "input_text", "text": "Be kind."}]}, *HI]
    client = Responses(thinker.url, "model", stream=False).openai()
    reply = client.responses.create(model="model", instructions="Be brief.", input=given, metadata={"a": "b"})
    assert last_prompt(thinker) == "[system]Be brief.\nBe kind.</s>[user]Hi</s>[assistant]"
    assert (reply.output_text, reply.instructions, reply.metadata) == ("Hello", "Be brief.", {"a": "b"})
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (len(thinker.triton.requests[0]["input_ids"]), 5)


def test_a_message_goes_on_from_the_assistants_text_and_names_its_stop_string(thinker):
    client = Messages(thinker.url, "model", stream=False).anthropic()
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    asked = {"model": "model", "system": system, "messages": [*HI, *HI, {"role": "assistant", "content": "It is"}]}
    reply = client.messages.create(**asked, max_tokens=9, stop_sequences=["ll"], metadata={"user_id": "u"})
    assert last_prompt(thinker) == "[system]Be brief.</s>[user]Hi\nHi</s>[assistant]It is"
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == ("He", "stop_sequence", "ll")
    assert client.messages.count_tokens(**asked).input_tokens == reply.usage.input_tokens


def test_a_named_tool_gets_its_arguments_guided_in_both_new_protocols(thinker):
    thinker.will_say('{"city": "Oslo"}')
    tools = [{"name": "weather", "input_schema": CITY, "strict": True}]
    reply = post(thinker, "/v1/messages", tools=tools, tool_choice={"type": "tool", "name": "weather"}).json()
    assert (reply["content"][0]["input"], allowed(thinker, '{"city": "a"}', "{}")) == (OSLO, [True, False])
    tools = [{"type": "function", "name": "weather", "parameters": CITY, "strict": True}]
    reply = post(thinker, "/v1/responses", tools=tools, tool_choice={"type": "function", "name": "weather"}).json()
    assert (reply["output"][0]["arguments"], allowed(thinker, "{}")) == ('{"city": "Oslo"}', [False])


def test_a_fault_in_a_tools_schema_is_named_by_its_place_there(thinker):
    tools = [{"name": "weather", "input_schema": CITY}, {"name": "age", "input_schema": {"type": "str"}}]
    reply = post(thinker, "/v1/messages", tools=tools, tool_choice={"type": "any"})
    assert reply.json()["error"]["message"].startswith("`tools.age`: at #/type,")


def test_anthropics_tool_runner_goes_on_without_a_stored_thread(thinker):
    client = Messages(thinker.url, "model", stream=False).anthropic()
    runner = client.beta.messages.tool_runner(model="model", max_tokens=9, messages=HI, tools=[])
    assert runner.until_done().content[0].text == "Hello"


def test_errors_under_messages_have_anthropics_form(folder):
    with gateway(folder, settings={"api_key": "secret"}) as api:
        body = {"model": "other", "messages": HI}
        replies = [
            requests.post(f"{api.url}/v1/messages", json=body, headers={"x-api-key": key}) for key in ("no", "secret")
        ]
    kinds = [anthropic.types.ErrorResponse.model_validate(reply.json()).error.type for reply in replies]
    assert kinds == ["authentication_error", "not_found_error"]


def test_tokenize_gives_the_tokens_that_a_generation_gets(thinker):
    for route, fields in {"/v1/completions": {"prompt": "Hé"}, "/v1/chat/completions": {"messages": HI}}.items():
        post(thinker, route, **fields)
        tokens = thinker.triton.requests[-1]["input_ids"]
        expected = {"tokens": tokens, "count": len(tokens), "max_model_len": 8192, "token_strs": None}
        assert post(thinker, "/tokenize", **fields).json() == expected
        assert post(thinker, "/detokenize", tokens=tokens).json() == {"prompt": last_prompt(thinker)}
    bare = {"prompt": "a b", "add_special_tokens": False, "return_token_strs": True}
    assert requests.post(f"{thinker.url}/tokenize", json=bare).json()["token_strs"] == ["a", "Ġ", "b"]
    assert post(thinker, "/tokenize", prompt="a" * 20_000).json()["count"] == 20_001
