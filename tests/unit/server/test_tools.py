import json

import openai
import pytest
from langchain_openai import ChatOpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState

from unit.server.answers import allowed
from unit.server.rig import gateway

PLACE = {"$defs": {"City": {"type": "string"}}, "type": "object", "properties": {"city": {"$ref": "#/$defs/City"}}}
COUNT = {"$defs": {"City": {"type": "integer"}}, "type": "object", "properties": {"city": {"$ref": "#/$defs/City"}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PLACE}},
    {"type": "function", "function": {"name": "count", "parameters": COUNT}},
]
ASKED = {"model": "model", "messages": [{"role": "user", "content": "Weather?"}], "tools": TOOLS}
WEATHER, COUNTED = '{"name": "weather", "arguments": {"city": "北京"}}', '{"name": "count", "arguments": {"city": 1}}'
BOTH = [("weather", {"city": "北京"}), ("count", {"city": 1})]
SIGNS = {"qwen": "<tool_call>", "mistral": "[TOOL_CALLS]", "llama": "ipython", "other": ""}


def with_tools(folder, family, **changes):
    (folder / "chat_template.jinja").write_text(f"{{# {SIGNS[family]} #}}{{{{ [messages, tools] | tojson }}}}")
    marks = enumerate(["[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"], 258)
    added = {number: {"content": mark, "special": True} for number, mark in marks}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    return gateway(folder, **changes)


def outcome(api, **more):
    """The content and the calls, which must be the same streamed or not."""
    whole = api.client.chat.completions.create(**ASKED, **more).choices[0]
    state = ChatCompletionStreamState()
    for chunk in api.client.chat.completions.create(**ASKED, **more, stream=True):
        state.handle_chunk(chunk)
    streamed, calls = state.current_completion_snapshot.choices[0], whole.message.tool_calls or []
    assert (streamed.message.content or "") == (whole.message.content or "")
    assert [(c.function.name, c.function.arguments) for c in streamed.message.tool_calls or []] == [
        (c.function.name, c.function.arguments) for c in calls
    ]
    assert streamed.finish_reason == whole.finish_reason == ("tool_calls" if calls else "stop")
    return whole.message.content, [(call.function.name, json.loads(call.function.arguments)) for call in calls]


@pytest.mark.parametrize(
    ("family", "text", "content"),
    [
        (
            "qwen",
            f"One moment.<tool_call>\n{WEATHER}\n</tool_call>\n<tool_call>\n{COUNTED}\n</tool_call>",
            "One moment.",
        ),
        ("mistral", f"[TOOL_CALLS] [{WEATHER}, {COUNTED}]", None),
        ("mistral", '[TOOL_CALLS]weather[ARGS]{"city": "北京"}[TOOL_CALLS]count[ARGS]{"city": 1}', None),
        ("llama", f"\n{WEATHER}; {COUNTED}".replace("arguments", "parameters"), None),
        ("llama", f"<|python_tag|>{WEATHER}; {COUNTED}", None),
    ],
)
def test_calls_are_read_as_each_family_writes_them(folder, family, text, content):
    with with_tools(folder, family) as api:
        api.will_say(text)
        assert outcome(api) == (content, BOTH)
        assert outcome(api, parallel_tool_calls=False) == (content, BOTH[:1])


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("qwen", "a < b, and <tool"),
        ("llama", " Sunny {today}"),
        ("llama", '{"name": "Ada", "age": 36}'),
    ],
)
def test_what_is_no_call_stays_text(folder, family, text):
    with with_tools(folder, family) as api:
        api.will_say(text)
        assert outcome(api) == (text, [])


def test_a_call_that_is_cut_short_is_never_reported_as_one_to_make(folder):
    with with_tools(folder, "qwen") as api:
        api.will_say(text := f"<tool_call>{WEATHER[:-5]}")
        whole = api.client.chat.completions.create(**ASKED, max_tokens=len(text)).choices[0]
        *_, last = api.client.chat.completions.create(**ASKED, max_tokens=len(text), stream=True)
    assert (whole.message.content, whole.message.tool_calls) == (text, None)
    assert whole.finish_reason == last.choices[0].finish_reason == "length"


def test_langchain_takes_a_call_and_its_result_reaches_the_template(folder):
    with with_tools(folder, "mistral") as api:
        api.will_say(f"[TOOL_CALLS][{WEATHER}]")
        chat = ChatOpenAI(base_url=f"{api.url}/v1", api_key="none", model="model").bind_tools(TOOLS)
        answer = chat.invoke("Weather?")
        answer.tool_calls[0]["id"] = "call_from_another_server"
        chat.invoke(
            ["Weather?", answer, {"role": "tool", "content": "Sunny", "tool_call_id": answer.tool_calls[0]["id"]}]
        )
        (_, call, result), tools = json.loads(api.vocabulary.tokenizer.decode(api.triton.requests[1]["input_ids"]))
    assert tools == TOOLS
    assert call["tool_calls"][0]["function"] == {"name": "weather", "arguments": {"city": "北京"}}
    assert result == {"role": "tool", "content": "Sunny", "tool_call_id": call["tool_calls"][0]["id"]}
    assert len(result["tool_call_id"]) == 9


def test_a_forced_choice_is_guided(folder):
    with with_tools(folder, "other") as api:
        api.will_say('{"city": "北京"}')
        assert outcome(api, tool_choice={"type": "function", "function": {"name": "weather"}}) == (None, BOTH[:1])
        assert allowed(api, '{"city": "a"}', '{"city": 1}') == [True, False]
        api.will_say(calls := f"[{WEATHER}, {COUNTED}]")
        assert outcome(api, tool_choice="required") == (None, BOTH)
        assert allowed(api, calls, calls.replace("1", '"1"'), "[]") == [True, False, False]
        with pytest.raises(openai.BadRequestError, match="only as Hermes, Qwen"):
            outcome(api)
        assert outcome(api, tool_choice="none") == (calls, [])


@pytest.mark.parametrize(
    "more", [{"tool_choice": "required"}, {"tools": [], "response_format": {"type": "json_object"}}]
)
def test_without_guided_decoding_it_says_so(folder, more):
    with (
        with_tools(folder, "qwen", guided_decoding=False) as api,
        pytest.raises(openai.BadRequestError, match=r"25\.08"),
    ):
        api.client.chat.completions.create(**ASKED | more)
