"""gpt-oss through every protocol, with marks that are special tokens and a template that has the real one's habits."""

import json
import socket
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

import pytest

from lab.conversing import CITY, WAYS, Answer
from lab.manifests import MANIFEST
from lab.tiny_model import tiny_model
from trtbake.serve.client import Client
from trtbake.serve.verify import text_checks
from trtbake.serve.verify.report import Failed
from trtbake_server.gateway.vocabulary import Vocabulary
from unit.server.answers import GPU_INPUTS, HI, allowed, last_prompt, post, with_template
from unit.server.rig import gateway

CHAT = "/v1/chat/completions"
TEMPLATE = """\
<|start|>system<|message|>Reasoning: {{ reasoning_effort | default('medium') }}
{%- if messages[0].role in ('system', 'developer') %} ({{ messages[0].content }}){% endif %}
{%- for tool in tools or () %} [{{ tool.function.name + tool.function.description }}
  {%- for schema in (tool.function.parameters.properties or {}).values() if schema.enum and 'default' in schema %}
    {{- ' default ' + schema.default }}
  {%- endfor %}]
{%- endfor %}<|end|>
{%- set latest = namespace() %}
{%- for m in messages %}
  {%- if m.tool_calls %}
    {%- set latest.call = m.tool_calls[0].function %}
    {%- if m.content and m.thinking %}{{ raise_exception('both') }}{% endif %}
    {%- set thought = m.content or m.thinking %}
    {%- if thought %}<|start|>assistant<|channel|>analysis<|message|>{{ thought }}<|end|>
    {%- endif %}<|start|>assistant to=functions.{{ latest.call.name }}<|channel|>commentary json<|message|>
    {{- latest.call.arguments | tojson }}<|call|>
  {%- elif m.role == 'assistant' %}<|start|>assistant<|channel|>final<|message|>{{ '' + m.content }}<|end|>
  {%- elif m.role == 'tool' %}<|start|>functions.{{ latest.call.name }} to=assistant<|message|>{{ m.content }}<|end|>
  {%- elif m.role == 'user' %}<|start|>user<|message|>{{ m.content }}<|end|>
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|start|>assistant{% endif %}"""
MARKS = ("<|return|>", "<|call|>", "<|end|>", "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>")
RETURN, CALL = 258, 259
NEXT = "<|end|><|start|>assistant"
THOUGHT, FINAL = f"<|channel|>analysis<|message|>Hm.{NEXT}", "<|channel|>final<|message|>"
OSLO = {"city": "Oslo"}


def harmony_folder(path):
    folder = with_template(tiny_model(path, weights=False), TEMPLATE)
    added = {number: {"content": mark, "special": True} for number, mark in enumerate(MARKS, RETURN)}
    settings = {"eos_token": "<|return|>", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps({"vocab_size": 272, "eos_token_id": RETURN}))
    (folder / "generation_config.json").write_text("{}")
    return folder


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with gateway(harmony_folder(tmp_path_factory.mktemp("model")), inputs=GPU_INPUTS) as running:
        yield running


@pytest.fixture(params=WAYS)
def client(request, api):
    kind, stream = WAYS[request.param]
    return kind(api.url, "model", stream=stream)


def test_only_the_last_message_ends_the_answer(tmp_path):
    vocabulary = Vocabulary(harmony_folder(tmp_path / "model"))
    assert (vocabulary.end_tokens, vocabulary.dialect.thinks) == ([RETURN, CALL], True)


@pytest.mark.parametrize(
    "header",
    ["<|channel|>commentary to=functions.weather <|constrain|>json", " to=functions.weather<|channel|>commentary json"],
)
def test_a_call_goes_back_with_its_reasoning_and_preamble(api, client, header):
    api.will_say(f"{THOUGHT}<|channel|>commentary<|message|>Wait.{NEXT}{header}<|message|>{json.dumps(OSLO)}<|call|>No")
    assert client.ask(["weather", "time"]) == Answer("Hm.", "Wait.", [("weather", OSLO)])
    api.will_say(f"{THOUGHT}{FINAL}Sunny 🌞<|return|>No")
    assert client.ask(["weather", "time"]) == Answer("Hm.", "Sunny 🌞")
    assert last_prompt(api).endswith(
        f"Hi{NEXT}<|channel|>analysis<|message|>Hm.\n\nWait.{NEXT} to=functions.weather<|channel|>commentary json"
        f'<|message|>{{"city": "Oslo"}}<|call|><|start|>functions.weather to=assistant<|message|>Sun{NEXT}'
    )


def test_an_answer_that_is_cut_anywhere_shows_no_markup_and_can_be_sent_back(api, client):
    tokens = api.vocabulary.encode(f"{THOUGHT}{FINAL}Four.")
    for length, reasoning, text in [(3, "", ""), (12, "Hm", ""), (18, "Hm.", ""), (len(tokens) - 2, "Hm.", "Fou")]:
        api.triton.script = [tokens[:length]]
        assert client.ask(limit=length) == Answer(reasoning, text, was_cut=True)
        client.history += HI


def test_the_effort_is_one_that_the_model_knows(api, client):
    api.will_say(f"{FINAL}Four.")
    for effort, level in {None: "medium", "low": "low", "high": "high", "max": "high", "none": "low"}.items():
        client.history = [*HI]
        assert client.ask(effort=effort) == Answer(text="Four.")
        opening = f"<|channel|>analysis<|message|>{NEXT}" if effort == "none" else ""
        assert last_prompt(api).endswith(f"Reasoning: {level}<|end|><|start|>user<|message|>Hi{NEXT}{opening}")


def test_a_guided_answer_starts_in_its_channel(api, client):
    api.will_say(f"{json.dumps(OSLO)}<|return|>")
    assert client.ask(schema=CITY) == Answer(text=json.dumps(OSLO))
    assert last_prompt(api).endswith(NEXT + FINAL)
    client.history = [*HI]
    assert client.ask(["weather"], required=True) == Answer(calls=[("weather", OSLO)])
    assert last_prompt(api).endswith(f"{NEXT}<|channel|>commentary to=functions.weather <|constrain|>json<|message|>")
    assert (allowed(api, json.dumps(OSLO), "{}"), api.triton.requests[-1]["end_id"]) == ([True, False], [RETURN])
    api.will_say(json.dumps([{"name": "time", "arguments": OSLO}]))
    assert client.ask(["weather", "time"], required=True) == Answer(calls=[("time", OSLO)])
    assert last_prompt(api).endswith(NEXT + FINAL)


@pytest.mark.parametrize("fields", [{}, {"separate_reasoning": False}, {"skip_special_tokens": False}])
def test_chat_has_no_inline_form_and_stops_only_in_the_text(api, fields):
    api.will_say(f"{THOUGHT}{FINAL}Four. Five.")
    message = post(api, CHAT, stop=[".", "final"], **fields).json()["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "Four")


@pytest.mark.parametrize(
    ("choice", "header"),
    [("auto", " to=functions.weather<|message|>"), ({"type": "function", "function": {"name": "weather"}}, "")],
)
def test_a_stop_string_does_not_break_a_call(api, choice, header):
    api.will_say(header + json.dumps(OSLO))
    tools = [{"type": "function", "function": {"name": name}} for name in ("weather", "time")]
    message = post(api, CHAT, tools=tools, tool_choice=choice, stop="Oslo").json()["choices"][0]["message"]
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == OSLO


def test_the_answer_goes_on_from_the_assistants_text(api):
    api.will_say(" four.<|return|>")
    reply = post(api, "/v1/messages", messages=[*HI, {"role": "assistant", "content": "It is"}]).json()
    assert last_prompt(api).endswith(f"{FINAL}It is")
    assert reply["content"] == [{"type": "text", "text": " four."}]


def test_later_instructions_and_defaults_of_any_type_reach_the_prompt(api):
    messages = [{"role": "system", "content": "A"}, {"role": "developer", "content": "B"}, *HI]
    properties = {"days": {"enum": [1, 2], "default": 1}, "unit": {"enum": ["C"], "default": "C"}, "other": True}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": {"properties": properties}}}]
    assert post(api, CHAT, messages=[*messages, {"role": "system", "content": "C"}], tools=tools).ok
    assert " (A\n\nB\n\nC) [weather default 1 default C]" in last_prompt(api)


def test_verify_waits_for_the_answer_of_a_model_that_thinks_at_length(api):
    model = replace(MANIFEST.model, architecture="GptOssForCausalLM")
    client = Client(lambda: socket.create_connection(("127.0.0.1", urlsplit(api.url).port)), "model")
    running = SimpleNamespace(manifest=replace(MANIFEST, model=model, default_max_tokens=20), client=client)
    tokens = api.vocabulary.encode(f"<|channel|>analysis<|message|>{'Hm. ' * 20}{NEXT}{FINAL}Paris.<|return|>")

    def as_far_as_asked():
        yield tokens[: api.triton.requests[-1]["request_output_len"][0]]

    with mock.patch.object(type(api.triton), "script", property(lambda _: as_far_as_asked()), create=True):
        assert text_checks.answers(running) == "an easy question is answered correctly"
        assert text_checks.chat_ends(running).endswith("'Paris.'")
    api.will_say(f"<|channel|>analysis<|message|>Paris?{NEXT}{FINAL}Rome.<|return|>")
    with pytest.raises(Failed, match="lacks 'Paris'"):
        text_checks.answers(running)
