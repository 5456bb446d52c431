import json
import random
from dataclasses import replace

import pytest

from trtbake_server.gateway.events import Arguments, Call, Reasoning, Text
from trtbake_server.gateway.parsing.dialects import PLAIN, dialect_of
from trtbake_server.gateway.parsing.json_calls import CALL_BEGIN, CALL_END, CALLS_BEGIN, CALLS_END, SEPARATOR
from trtbake_server.gateway.parsing.parser import AnswerParser, Expected

TOOLS = {
    "tide": {
        "$defs": {"Days": {"type": "integer"}},
        "properties": {
            "port": {"type": "string"},
            "days": {"$ref": "#/$defs/Days"},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "metric": {"type": "boolean"},
        },
    },
    "clock": {},
}
TIDE = {"port": 'Ærø, "a" }\\ ]) <b>\n北', "days": 2, "note": "12", "metric": True, "at": [1.5, {"x": None}]}
BOTH = [("tide", TIDE), ("clock", {})]


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def objects(calls, key="arguments"):
    return [dumps({"name": name, key: arguments}) for name, arguments in calls]


def tagged(name, arguments):
    values = {key: dumps(value) if isinstance(value, list) else value for key, value in arguments.items()}
    inner = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{inner}</function>\n</tool_call>"


def glm(gap):
    def write(name, arguments):
        values = {key: value if isinstance(value, str) else dumps(value) for key, value in arguments.items()}
        pairs = (f"<arg_key>{key}</arg_key>{gap}<arg_value>{value}</arg_value>" for key, value in values.items())
        return gap.join([f"<tool_call>{name}", *pairs, "</tool_call>"])

    return lambda calls: gap.join(write(*call) for call in calls)


def pythonic(name, arguments):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def deepseek(form):
    return lambda calls: (
        CALLS_BEGIN + "\n".join(CALL_BEGIN + form.format(n, dumps(a)) + CALL_END for n, a in calls) + CALLS_END
    )


# What the family's template contains, and how its models write calls.
FAMILIES = {
    "hermes": ("<tool_call>", lambda calls: "\n".join(f"<tool_call>\n{one}\n</tool_call>" for one in objects(calls))),
    "qwen3-coder": ("<tool_call> <function=", lambda calls: "\n".join(tagged(*call) for call in calls)),
    "glm-4.5": ("<tool_call> <arg_key>", glm("\n")),
    "glm-4.7": ("<tool_call> <arg_key>", glm("")),
    "llama-3": ("ipython", lambda calls: "; ".join(objects(calls, "parameters"))),
    "llama-3-tag": ("ipython", lambda calls: "<|python_tag|>" + ";".join(objects(calls, "parameters"))),
    "llama-4": ("ipython <|header_start|>", lambda calls: f"[{', '.join(pythonic(*call) for call in calls)}]"),
    "llama-4-json": ("<|python_start|>", lambda calls: "<|python_start|><|python_end|>" + "".join(objects(calls))),
    "mistral": ("[TOOL_CALLS]", lambda calls: f"[TOOL_CALLS] [{', '.join(objects(calls))}]"),
    "mistral-named": (
        "[TOOL_CALLS]",
        lambda calls: "".join(f"[TOOL_CALLS]{n}[CALL_ID]a1b2c3d4e[ARGS]{dumps(a)}" for n, a in calls),
    ),
    "deepseek-v3": (SEPARATOR, deepseek(f"function{SEPARATOR}{{}}\n```json\n{{}}\n```")),
    "deepseek-v3.1": (SEPARATOR, deepseek(f"{{}}{SEPARATOR}{{}}")),
}
each_family = pytest.mark.parametrize("family", FAMILIES)


def expecting(family, **more):
    return Expected(dialect=dialect_of(FAMILIES.get(family, [family])[0]), tools=TOOLS, **more)


def events(expected, pieces):
    """As pairs, with neighbours of one kind joined."""
    parser, found = AnswerParser(expected), []
    for piece in pieces:
        found += parser.add(piece)
        if parser.stop_string:
            break
    joined = []
    for event in found + parser.finish():
        if isinstance(event, Call):
            joined.append((Call, event.name))
        elif joined and joined[-1][0] is type(event):
            joined[-1] = (type(event), joined[-1][1] + event.text)
        else:
            joined.append((type(event), event.text))
    return joined


def outcome(expected, text):
    """The reasoning, the text and the calls, which are the same a character at a time."""
    found = events(expected, [text])
    assert events(expected, text) == found
    reasoning, said = ("".join(value for kind, value in found if kind is wanted) for wanted in (Reasoning, Text))
    names, arguments = ([value for kind, value in found if kind is wanted] for wanted in (Call, Arguments))
    return reasoning, said, list(zip(names, map(json.loads, arguments), strict=True))


@each_family
@pytest.mark.parametrize("streams_calls", [False, True])
def test_every_call_is_kept_whatever_stands_beside_it(family, streams_calls):
    expected, write = expecting(family, streams_calls=streams_calls), FAMILIES[family][1]
    assert outcome(expected, f"\n{write(BOTH)}\n") == ("", "", BOTH)
    assert outcome(expected, f"{write(BOTH)}\nOne moment.") == ("", "One moment.", BOTH)
    assert outcome(expected, f"Well.{write(BOTH)} One moment.") == ("", "Well. One moment.", BOTH)
    assert outcome(replace(expected, several_calls=False), write(BOTH)) == ("", "", BOTH[:1])
    _, text, calls = outcome(expected, write([BOTH[0], ("moon", {"phase": 3}), BOTH[1]]))
    assert calls == BOTH
    assert "moon" in text


@each_family
def test_calls_and_stops_inside_the_reasoning_do_not_count(family):
    write = FAMILIES[family][1]
    thought = f"Like {write(BOTH[:1])}\n\nSTOP yes."
    text, expected = f"<think>\n{thought}\n</think>\n\n{write(BOTH[1:])}", expecting(family, stops=["STOP", "\n\n"])
    assert outcome(expected, text) == (thought, "", BOTH[1:])
    assert outcome(replace(expected, inline_reasoning=True), text) == (
        "",
        f"<think>\n{thought}\n</think>\n\n",
        BOTH[1:],
    )


@each_family
def test_arguments_are_sent_while_they_are_written(family):
    text, parser = FAMILIES[family][1](BOTH[:1]), AnswerParser(expecting(family, streams_calls=True))
    call, arguments = parser.add(text[: text.index("metric")])
    assert (call.name, len(call.id)) == ("tide", 9)
    assert '"days": 2' in arguments.text
    parser.finish()
    assert parser.calls == 0


@each_family
def test_an_unstreamed_call_that_is_cut_short_stays_text(family):
    whole = FAMILIES[family][1](BOTH[:1]).removeprefix("<|python_start|><|python_end|>")
    text = whole[: whole.index("metric")]
    assert outcome(expecting(family), text) == ("", text, [])


@each_family
@pytest.mark.parametrize(
    "text",
    [
        "a < b, and <tool",
        " Sunny {today} ",
        '{"name": "Ada", "age": 36}',
        "See [the tide](table), [1, 2] and f(x=1).\n",
        "<tool_call> is a tag, and [TOOL_CALLS] is one too",
        "  \n",
        "I <think> so",
    ],
)
def test_what_is_no_call_stays_text(family, text):
    assert outcome(expecting(family, streams_calls=True), text) == ("", text, [])


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("hermes", '<tool_call>{"arguments": {"days": 2}, "name": "tide"}</tool_call>'),
        ("hermes", '<tool_call>{"name": "tide", "arguments": "{\\"days\\": 2}"}'),
        ("hermes", '<tool_call>\n{"name": "tide", "arguments": {"days": 2}\n</tool_call>'),
        ("llama-3", '[{"type": "function", "name": "tide", "parameters": {"days": 2}}]'),
        ("mistral", '[TOOL_CALLS]tide{"days": 2}'),
        ("mistral", '[TOOL_CALLS][{"name": "tide", "arguments": {"days": 2}, "id": "a1b2c3d4e"}]'),
        ("llama-4", "<|python_start|>[tide( days = 2, )]<|python_end|>"),
        ("qwen3-coder", "<function=tide>\n<parameter=days>\n2\n</function>\n</tool_call>"),
    ],
)
def test_the_usual_slips_are_understood(family, text):
    assert outcome(expecting(family, streams_calls=True), text) == ("", "", [("tide", {"days": 2})])


@pytest.mark.parametrize("broken", ['{"port": "Brest}}', '{"port": {', "{'port': 1}}"])
def test_a_broken_call_does_not_cost_the_next_one(broken):
    first = f'<tool_call>\n{{"name": "tide", "arguments": {broken}\n</tool_call>'
    assert outcome(expecting("hermes"), first + FAMILIES["hermes"][1](BOTH[1:])) == ("", first, BOTH[1:])


def test_python_in_an_argument_is_never_run():
    text = "[tide(port=__import__('os').getpid())]"
    assert outcome(expecting("llama-4"), text) == ("", text, [])


def test_reasoning_that_the_template_opened():
    expected, text = expecting("", prompt_end="assistant: <think>\n"), "Two and two.\n</think>\n\nFour."
    assert outcome(expected, text) == ("Two and two.", "Four.", [])
    assert outcome(replace(expected, inline_reasoning=True), text) == ("", f"<think>\n{text}", [])
    assert outcome(expected, "Two and") == ("Two and", "", [])
    closed = expected.dialect.without_reasoning(expected.prompt_end)
    assert outcome(replace(expected, prompt_end=closed), "Four.") == ("", "Four.", [])
    assert outcome(replace(expected, prompt_end="user: <think>?\nassistant:"), "Four.") == ("", "Four.", [])


def test_mistral_has_tags_of_its_own():
    assert outcome(expecting("[THINK]"), "[THINK]Hm.[/THINK]Four.") == ("Hm.", "Four.", [])


THOUGHT = "<|channel|>analysis<|message|>Hm. STOP<|end|><|start|>assistant"
CHANNELS = {
    f"{THOUGHT}<|channel|>final<|message|>Four. STOP more": ("Hm. STOP", "Four. ", []),
    f"{THOUGHT}<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{dumps(TIDE)}<|call|>": (
        "Hm. STOP",
        "",
        BOTH[:1],
    ),
    " to=functions.clock<|channel|>analysis json<|message|>{}": ("", "", BOTH[1:]),
    "<|channel|>commentary<|message|>First.<|end|><|start|>assistant<|channel|>final<|message|>Then.<|return|>": (
        "",
        "First.\nThen.",
        [],
    ),
    "<|channel|>analysis to=python code<|message|>print(1)": ("print(1)", "", []),
    " to=assistant<|channel|>commentary to=functions.clock<|constrain|>json<|message|>{}": ("", "", BOTH[1:]),
    "<|channel|>commentary to=functions.moon<|message|>{}": ("", "{}", []),
    "<|channel|>anal": ("", "", []),
    "Four.": ("", "Four.", []),
}


@pytest.mark.parametrize("text", CHANNELS)
def test_the_channels_of_gpt_oss(text):
    expected = expecting("<|channel|>", prompt_end="<|start|>assistant", stops=["STOP"], inline_reasoning=True)
    assert outcome(expected, text) == CHANNELS[text]


def test_gpt_oss_goes_on_in_the_channel_that_the_prompt_opened():
    expected = expecting("<|channel|>", prompt_end="<|start|>assistant<|channel|>analysis<|message|>So")
    assert outcome(expected, " far.<|end|><|start|>assistant<|channel|>final<|message|>Four.") == (" far.", "Four.", [])


def test_guided_answers():
    listed = f"[{', '.join(objects(BOTH))}]"
    assert outcome(expecting("", guided="arguments", forced_tool="tide"), dumps(TIDE)) == ("", "", BOTH[:1])
    assert outcome(expecting("", guided="calls"), listed) == ("", "", BOTH)
    assert outcome(expecting("", guided="calls"), objects(BOTH)[0]) == ("", "", BOTH[:1])
    assert outcome(expecting("", guided="calls_or_text"), f'{{ "tool_calls": {listed} }}') == ("", "", BOTH)
    for guided in ("calls_or_text", "text"):
        assert outcome(expecting("ipython", guided=guided), objects(BOTH)[0]) == ("", objects(BOTH)[0], [])


def test_stop_strings():
    def said(text, **more):
        return outcome(Expected(dialect=PLAIN, **more), text)[1]

    assert said("one\nObservation: two", stops=["Observation", "\nObservation:"]) == "one"
    assert said("one\nObservation two", stops=["Observation", "\nObservation:"]) == "one\n"
    assert said("one, two", stops=["", ", t"], keeps_stop=True) == "one, t"
    assert said("<think>one,", stops=[", t"]) == "<think>one,"
    parser = AnswerParser(Expected(stops=["\n", "\n\n"]))
    assert (parser.add("a\n", may_stop=False), parser.stop_string) == ([Text("a\n")], None)
    assert (parser.add("b\n"), parser.stop_string) == ([Text("b")], "\n")


@pytest.mark.parametrize("family", [*FAMILIES, "<|channel|>"])
def test_any_cutting_into_tokens_gives_the_events_of_the_whole_text(family):
    chance = random.Random(family)
    writes = [FAMILIES[family][1](calls) for calls in (BOTH, BOTH[1:], [("moon", TIDE)])] if family in FAMILIES else []
    parts = [*(writes or CHANNELS), "<think>\nHm. \n</think>\n", "Well [so], {then}", " ", "\n", '"', "STOP", "<"]
    for _ in range(150):
        chosen = chance.choices(parts, k=chance.randint(1, 4))
        # Some parts lose their start or their end.
        text = "".join(
            chance.choice([part, part, part[: chance.randrange(len(part))], part[chance.randrange(len(part)) :]])
            for part in chosen
        )
        switches = ("streams_calls", "several_calls", "inline_reasoning", "keeps_stop")
        expected = expecting(
            family,
            prompt_end=chance.choice(["<|start|>assistant", "<think>\n"]),
            stops=chance.choice([[], [], ["STOP", "TO", "\n\n"]]),
            **{name: chance.random() < 0.5 for name in switches},
        )
        cuts = sorted(chance.choices(range(len(text) + 1), k=chance.choice([1, 5, len(text)])))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
        assert events(expected, pieces) == events(expected, [text]), (expected, pieces)
