"""Guides against the real xgrammar of the releases, and against llguidance."""

import datetime
import decimal
import enum
import json
import random
import re
import subprocess
import sys
import uuid
from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest
from llguidance import LLMatcher, LLTokenizer
from openai.lib._pydantic import to_strict_json_schema
from pydantic import BaseModel, Field

from lab.manifests import MANIFEST
from standin import guides, xgrammar
from trtbake_server.cpu.guide import grammar_of
from trtbake_server.gateway.errors import ApiError
from trtbake_server.gateway.guides.settings import guide_settings

# Python warns of classes such as [a--b], which the random patterns have.
pytestmark = pytest.mark.filterwarnings("ignore:Possible:FutureWarning")

CPU = replace(MANIFEST, toolchain="cpu")
STRING, SAFE_INTEGER = {"type": "string"}, 2**53 - 1


def guide_of(kind, definition, manifest=MANIFEST):
    return tuple(guide_settings(kind, definition, param="guide", manifest=manifest).values())


@pytest.fixture(scope="module")
def ask_xgrammars():
    """For each version, its error, or whether it accepts each text. A crash ends only their own processes."""
    with ExitStack() as stack:
        # glibc then spoils freed memory, so that a stray read goes wrong more often.
        strict = {"MALLOC_PERTURB_": "165"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        running = [
            stack.enter_context(
                subprocess.Popen([sys.executable, "-P", guides.__file__], env={"PYTHONPATH": folder, **strict}, **pipes)
            )
            for folder in map(xgrammar.bindings, xgrammar.VERSIONS.values())
        ]

        def ask(kind, guide, texts=()):
            for process in running:
                print(json.dumps([kind, guide, texts]), file=process.stdin, flush=True)
            return [json.loads(process.stdout.readline() or '"crashed"') for process in running]

        yield ask


@pytest.fixture(scope="module")
def assert_follows(ask_xgrammars):
    tokenizer = LLTokenizer("byte")

    def llguidance_accepts(grammar, text):
        matcher = LLMatcher(tokenizer, grammar, log_level=0)
        return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()

    def check(kind, definition, good, bad=()):
        texts = [json.dumps(one, ensure_ascii=False) if kind == "json_schema" else one for one in (*good, *bad)]
        right = [True] * len(good) + [False] * len(bad)
        assert ask_xgrammars(*guide_of(kind, definition), texts) == [right, right]
        grammar = grammar_of(*guide_of(kind, definition, CPU))
        assert [llguidance_accepts(grammar, text) for text in texts] == right

    return check


def text_of(pattern, **more):
    return {**STRING, "pattern": pattern, **more}


def object_of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


# Each ends every request on some release as it stands, or would let through what it forbids.
REWRITTEN = [
    ({"type": "integer", "minimum": -SAFE_INTEGER, "maximum": SAFE_INTEGER}, [0, -5, 2**40], [1.5]),
    ({"type": "integer", "exclusiveMinimum": 0, "maximum": SAFE_INTEGER}, [1, 2**40], [0, -1]),
    ({"type": "integer", "minimum": 1, "exclusiveMinimum": True, "maximum": 4.5}, [2, 4], [1, 5]),
    ({"type": "integer", "minimum": -25}, [-25, -3, 0, 700], [-26]),
    ({"type": "integer", "minimum": 5}, [5, 10, 700], [4]),
    ({"type": "integer", "maximum": -25}, [-25, -99, -700], [-24, -10, 0]),
    ({"type": "number", "minimum": -1.7976931348623157e308, "maximum": 1.7976931348623157e308}, [0.5, -2], ["a"]),
    ({"type": "number", "minimum": 0}, [0, 0.25, 1, 20.5], [-1]),
    (text_of(r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z.]+$", format="email"), ["a@b.org"], ["a"]),
    (text_of(r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"), ["1.50", "-3"], ["", "."]),
    (text_of(r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)"), ["123.45"], ["1234", "1.234"]),
    (text_of(r"^$|^(?<four_of>[a-z+/]{4})*(?:[a-z]{2}==)?$"), ["", "abcdef=="], ["abc"]),
    (text_of(r"^a\."), ["a.", "a.b ü"], ["ab"]),
    (text_of(r'^"\\\n.$'), ['"\\\nx'], ["x"]),
    (text_of(r"(?i)^(\w*\s?)*[\^A]$"), ["one two^", "a"], ["b"]),
    ({"type": "string", "minLength": 1, "maxLength": 10**9}, ["a" * 300], [""]),
    (
        {"type": "object", "properties": {"gone": False, "kept": {"anyOf": [{"not": {}}, STRING]}}},
        [{"kept": ""}],
        [{"gone": 1}],
    ),
    ({"type": "array", "items": [STRING, {"type": "null"}], "minItems": 2, "maxItems": 2}, [["", None]], [[""]]),
    ({"type": "array", "items": False}, [[]], [[1]]),
    ({"type": "array", "minItems": 1, "uniqueItems": True}, [[1, {"a": []}]], [[]]),
    ({"allOf": [object_of(a=STRING), object_of(b={"const": 1})]}, [{"a": "", "b": 1}], [{"a": ""}, 1]),
    (object_of(a=STRING) | {"oneOf": [object_of(b=STRING), {}]}, [{"a": "", "b": ""}, {"a": ""}], [{"b": ""}]),
    ({"$ref": "#/definitions/a~1b%20c/0", "definitions": {"a/b c": [STRING]}, "maxLength": 1}, ["a"], ["ab"]),
    (object_of(inner={"$id": "x", "items": {"$ref": "#"}}), [{"inner": [[], [[]]]}], [{"inner": [{"inner": []}]}]),
    ({"type": "object", "propertyNames": {"enum": ["a"]}, "additionalProperties": STRING}, [{"a": ""}], [{"b": ""}]),
    ({"type": "object", "required": ["a"]}, [{"a": 1, "b": 2}], [{}]),
    ({"type": "string", "nullable": True, "format": "starts_with"}, [None, "a"], [1]),
    ({"type": ["string", "null"], "enum": ['a"é', None, 1]}, ['a"é', None], [1]),
    ({}, [1, "a", [{"b": None}]], []),
]


@pytest.mark.parametrize(("schema", "good", "bad"), REWRITTEN)
def test_a_rewritten_schema_keeps_its_meaning(assert_follows, schema, good, bad):
    assert_follows("json_schema", schema, good, bad)


def test_regex_and_choice(assert_follows):
    assert_follows("regex", r'^\d{3}-(?:[^\s"]+|)\u{21}$', ["123-é!", "123-!"], ["12-!", "123- !"])
    assert_follows("regex", "a{0}(|)()", [""], ["a"])
    assert_follows("choice", ["yes", "", "a|b (c)\n", "yes.", "👍"], ["yes", "", "a|b (c)\n", "👍"], ["a", "yes!"])


class Colour(enum.Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]
    kittens: list["Cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Order(BaseModel):
    id: uuid.UUID
    at: datetime.datetime
    link: pydantic.HttpUrl
    price: decimal.Decimal
    count: Annotated[int, Field(gt=0, le=2**63, multiple_of=2)]
    name: Annotated[str, Field(pattern=r"^[A-Z]\w+$", max_length=255)] | None
    colour: Annotated[Colour, Field(description="Of the box")]
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    pair: tuple[int, str]
    tags: set[str]
    stock: dict[Colour, int]
    notes: dict[Annotated[str, Field(pattern="^a")], Any]


@pytest.mark.parametrize("schema", [Order.model_json_schema(), to_strict_json_schema(Order)])
def test_what_pydantic_and_the_openai_client_write_is_followed(assert_follows, schema):
    first = {"id": str(uuid.UUID(int=1)), "at": "2025-01-02T03:04:05Z", "link": "https://example.org/a", "price": "1.5"}
    order = first | {"count": 2, "name": "Box", "colour": "red", "pet": {"kind": "cat", "kittens": []}}
    order |= {"pair": [1, "a"], "tags": ["a"], "stock": {"red": 1}, "notes": {"a": [1]}}
    Order.model_validate(order)
    assert_follows("json_schema", schema, [order], [order | {"count": 0}, order | {"pet": {"kind": "cow"}}])


def nested(levels):
    schema = STRING
    for _ in range(levels):
        schema = object_of(a=schema)
    return schema


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (object_of(a={"type": "str"}), "at #/properties/a/type, it must be one of object, array, string"),
        (object_of(a={"$ref": "#/$defs/A"}), "at #/properties/a/$ref, it points to nothing. Add"),
        ({"$ref": "https://example.org/a.json"}, "at #/$ref, it must point into this schema"),
        ({"items": {"enum": []}}, "at #/items/enum, the list is empty"),
        (False, "no value fits"),
        (object_of(a=False), "at #/properties/a, no value fits"),
        (object_of(a="string"), 'at #/properties/a, a schema must be an object, such as {"type": "string"}'),
        (text_of("(?=a)b"), "at #/pattern, a guide's pattern can't have a lookahead or lookbehind. Write"),
        (text_of(r"a\bc"), r"can't have \b"),
        (text_of(r"\p{L}+"), "List the characters"),
        (text_of("(a"), "it is no regular expression"),
        (text_of("a{3000000000}"), "too many repetitions"),
        (text_of("(" * 5000 + ")" * 5000), "at #/pattern"),
        ({"minimum": 2, "maximum": 1}, "no number lies between"),
        ({"minLength": "2"}, "at #/minLength, it must be a number"),
        ({"const": float("inf")}, "at #/const, a number must be between"),
        (object_of(**{'a"b': STRING}), "Rename it"),
        ({"$ref": "#"}, "is made of itself"),
        ({"anyOf": [{"$ref": "#"}, STRING]}, "one of its own choices"),
        (nested(5000), "nests over 40 levels"),
        ({"enum": list(range(10**6))}, "over 10,000 schemas and values"),
        ({"allOf": [{"anyOf": [STRING, STRING]}] * 30}, "over 10,000 schemas and values"),
        ({"const": "a" * 10**6}, "over 50,000 characters"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
@pytest.mark.parametrize("manifest", [MANIFEST, CPU], ids=["gpu", "cpu"])
def test_a_refusal_names_the_place_and_the_fix(manifest, schema, message):
    with pytest.raises(ApiError, match=re.escape(message)) as refusal:
        guide_of("json_schema", schema, manifest)
    assert (refusal.value.status, refusal.value.param) == (400, "guide")


def test_the_largest_guides_compile(ask_xgrammars):
    chain = {f"n{number}": {"anyOf": [{"$ref": f"#/$defs/n{number + 1}"}, {"const": 1}]} for number in range(499)}
    for schema in (nested(40), {"$ref": "#/$defs/n0", "$defs": chain | {"n499": STRING}}):
        assert [type(verdict) for verdict in ask_xgrammars(*guide_of("json_schema", schema), ["1"])] == [list, list]


NUMBERS = [0, 1, 2, 3, 9, 10, 17, -1, -10, -123, 0.5, -0.25, 1e-9, 99.99, 300, 2**31 - 2, 2**31, -(2**31), 2**63, 1e308]
TEXTS = ["a", "b", "", "title", "é", "😀", "a b", '"', "\\", "\n", "\0", "\x7f", "\ud800", "#", "]"]
ATOMS = [*'abf^$.-]"é😀/ \n\x7f\0', r"\d", r"\S", r"\W", r"\b", r"\\", r"\^", r"\x1f", r"\1", "[]", r"\u{e9}"]
MEMBERS = [*'af^-"é😀[\x7f', "a-f", r"\^-a", r"\s", r"\D", r"\]", r"\\", r"\0-\x1f", r"\ud7ff-\udfff", r"\x7f-\xff"]


def some_pattern(chance, depth=0):
    def piece():
        group = (
            f"({chance.choice(['', '', '?:', '?i:', '?<n>', '?='])}{some_pattern(chance, depth + 1)})"
            if depth < 3
            else "a"
        )
        members = f"[{chance.choice(['', '^'])}{''.join(chance.choices(MEMBERS, k=chance.randint(1, 3)))}]"
        repeat = chance.choice([*[""] * 8, "*", "+", "?", "*?", "{0}", "{2}", "{1,}", "{,3}", "{2,20}", "{0,999}"])
        return chance.choice([group, members, *chance.choices(ATOMS, k=2)]) + repeat

    return "|".join("".join(piece() for _ in range(chance.randint(0, 2))) for _ in range(chance.choice([1, 1, 2])))


def some_value(chance):
    return chance.choice([None, True, [], {}, [1, {chance.choice(TEXTS): 0.1}], *chance.sample(NUMBERS + TEXTS, 6)])


def some_schema(chance, depth=0):
    def inner():
        return some_schema(chance, depth + 1) if depth < 3 else chance.choice([STRING, {}, True, False])

    def several(make):
        return [make() for _ in range(chance.choice([1, 1, 2, 2, 3] * 4 + [0]))]

    def name():
        return chance.choice(TEXTS[:7] * 6 + TEXTS)

    def number():
        return chance.choice(NUMBERS)

    def count():
        return chance.choice([0, 1, 2, 3, 2.0, 20, 10**6, 2**70])

    by_type = {
        "object": {
            **dict.fromkeys(["properties", "patternProperties"], lambda: {name(): one for one in several(inner)}),
            **dict.fromkeys(["additionalProperties", "unevaluatedProperties", "propertyNames"], inner),
            "required": lambda: several(name),
        },
        "array": {
            **dict.fromkeys(["additionalItems", "unevaluatedItems"], inner),
            **dict.fromkeys(["minItems", "maxItems"], count),
            "items": lambda: chance.choice([inner, inner, lambda: several(inner)])(),
            "prefixItems": lambda: several(inner),
        },
        "string": {
            **dict.fromkeys(["minLength", "maxLength"], count),
            "pattern": lambda: some_pattern(chance, 1),
            "format": lambda: chance.choice(["date-time", "email", "uri", "ipv6", "json-pointer", "odd"]),
        },
        **dict.fromkeys(
            ["integer", "number"], dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], number)
        ),
    }
    kind = chance.choice(list(by_type))
    general = {
        **dict.fromkeys(["anyOf", "oneOf", "allOf"], lambda: several(inner)),
        "$ref": lambda: chance.choice(["#", "#/$defs/a", "#/$defs/a", "#/properties/a", "#/anyOf/0"]),
        "enum": lambda: several(lambda: some_value(chance)),
        "const": lambda: some_value(chance),
        "type": lambda: several(lambda: chance.choice([*by_type, "null", "boolean"])),
    }
    schema = {"type": kind} if chance.random() < 0.7 else {}
    for makers, share in ((by_type[kind], 0.35), (general, 0.06)):
        for keyword in (keyword for keyword in makers if chance.random() < share):
            schema[keyword] = makers[keyword]() if chance.random() < 0.98 else some_value(chance)
    return schema if depth else schema | {"$defs": {"a": inner()}}


@pytest.mark.parametrize(("kind", "make"), [("json_schema", some_schema), ("regex", some_pattern)])
def test_all_that_is_let_through_compiles_in_both_xgrammars(ask_xgrammars, kind, make, seeds=range(600)):
    """Matching is tried too: a loop that takes no character compiles, and throws at the first token."""
    passed, texts = 0, ["", "a", "ab", "0", '"a"', "[1]", '{"a":"a"}']
    for seed in seeds:
        definition = make(random.Random(seed))
        try:
            guide = guide_of(kind, definition)
        except ApiError:
            continue
        passed += 1
        verdicts = ask_xgrammars(*guide, texts)
        assert [type(verdict) for verdict in verdicts] == [list, list], (seed, definition, guide, verdicts)
        if kind == "json_schema":
            jsonschema.Draft202012Validator.check_schema(json.loads(guide[1]))
    assert passed > len(seeds) / 3
