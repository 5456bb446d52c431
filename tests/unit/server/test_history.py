"""Whatever was returned can be sent back, to templates with the habits of real ones."""

import pytest

from unit.server.answers import HI, last_prompt, post, with_template
from unit.server.rig import gateway

FRAME = "{# <tool_call> #}{% if tools %}TOOLS{% endif %}{% for m in messages %}{% if m.tool_calls %}CALLS\
{% elif m.role == 'tool' %}={{ m.content }}{% endif %}{% endfor %}"
EACH = "{% for c in m.tool_calls %}ONE{% endfor %}"
TOOLS = [{"type": "function", "function": {"name": "weather"}}]


def prompt_of(folder, calls_part, arguments, *, answered=None, tools_part="", **more):
    calls = [{"id": f"c{n}", "function": {"name": "weather", "arguments": text}} for n, text in enumerate(arguments)]
    ids = answered or [made["id"] for made in calls]
    results = [{"role": "tool", "tool_call_id": identity, "content": identity} for identity in ids]
    messages = [*HI, {"role": "assistant", "tool_calls": calls, **more}, *results]
    with gateway(with_template(folder, FRAME.replace("CALLS", calls_part).replace("TOOLS", tools_part))) as api:
        assert (reply := post(api, "/v1/chat/completions", messages=messages, tools=TOOLS)).ok, reply.text
        return last_prompt(api)


@pytest.mark.parametrize("check", ["", "{% if m.tool_calls[1] %}{{ raise_exception('one call') }}{% endif %}"])
@pytest.mark.parametrize(
    ("answered", "expected"),
    [(["c1", "c0"], '{"a": 0}=c0{"a": 1}=c1'), (["x", "x"], '{"a": 0}=x{"a": 1}=x'), (["c1"], '{"a": 0}{"a": 1}=c1')],
)
def test_a_template_that_takes_one_call_gets_each_with_its_result(folder, check, answered, expected):
    first_only = check + "{{ m.tool_calls[0].function.arguments | tojson }}"
    assert prompt_of(folder, first_only, ['{"a": 0}', '{"a": 1}'], answered=answered) == expected


def test_malformed_arguments_reach_a_template_that_loops_over_them(folder):
    loop = EACH.replace("ONE", "{% for value in c.function.arguments.values() %}<{{ value }}>{% endfor %}")
    texts = ["Paris", '{"a": "Pa', "[1]", '{"a": "\\ud800"}', "[" * 2000]
    assert prompt_of(folder, loop, [*texts, ""], answered=["x"]) == "".join(f"<{text}>" for text in texts) + "=x"


@pytest.mark.parametrize("one", ["{{ '' + c.function.arguments }}", "{{ c.function.arguments }}"])
def test_a_template_may_want_arguments_as_text_and_no_content_beside_them(folder, one):
    part = "{% if m.content is none %}" + EACH.replace("ONE", one) + "{% endif %}"
    assert prompt_of(folder, part, ['{"a": 0}'], content="Wait.") == '{"a": 0}=c0'


@pytest.mark.parametrize(("content", "expected"), [("", "Hm"), ("Wait.", "Hm\n\nWait.")])
def test_a_template_may_refuse_thinking_beside_text_and_tools_without_a_description(folder, content, expected):
    part = "{% if m.content and m.thinking %}{{ raise_exception('both') }}{% endif %}{{ m.content or m.thinking }}"
    tools_part = "{{ '// ' + tools[0].function.description }}"
    prompt = prompt_of(folder, part, ["{}"], tools_part=tools_part, content=content, reasoning="Hm")
    assert prompt == f"// {expected}=c0"


def test_an_empty_answer_reaches_a_template_that_refuses_those(folder):
    source = "{% for m in messages %}<{{ m.content or raise_exception('empty') }}>{% endfor %}"
    with gateway(with_template(folder, source)) as api:
        assert post(api, "/v1/chat/completions", messages=[*HI, {"role": "assistant", "content": ""}, *HI]).ok
        assert last_prompt(api) == "<Hi>< ><Hi>"
