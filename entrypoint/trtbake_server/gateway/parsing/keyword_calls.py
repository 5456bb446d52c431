"""Calls that give their arguments one by one, which become JSON here: Llama 4's Python, Qwen's and GLM's tags."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from trtbake_server.gateway.parsing.calls import CallSyntax, Malformed, expect
from trtbake_server.gateway.parsing.cursor import Cursor, Reading
from trtbake_server.gateway.parsing.json_calls import call_object
from trtbake_server.gateway.parsing.output import Output

QUOTES = ('"""', "'''", '"', "'")
BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
JSON_WORDS = {"true": True, "false": False, "null": None}
# By the first character of a value's JSON.
JSON_TYPES = {"{": {"object"}, "[": {"array"}, "t": {"boolean"}, "f": {"boolean"}, "n": {"null"}, '"': set()}
MOST_SCHEMA_PARTS = 64


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(JSON_WORDS[node.id]) if node.id in JSON_WORDS else node


def _as_json(literal: str) -> str:
    """Models mix JSON's spellings with Python's. Nothing is run."""
    with suppress(ValueError, RecursionError):
        return _dumps(json.loads(literal))
    try:
        return _dumps(ast.literal_eval(_JsonWords().visit(ast.parse(f"({literal})", mode="eval"))))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise Malformed from None


def _python_literal(cursor: Cursor) -> Reading[str]:
    """The source of one argument's value."""
    pieces: list[str] = []
    depth, quote = 0, ""
    while True:
        marks = (quote, "\\") if quote else (*QUOTES, *BRACKETS, ",")
        yield from cursor.before(marks, pieces.append)
        if not (mark := (yield from cursor.sees(*marks))):
            raise Malformed
        if not quote and not depth and mark in ",)]}":
            return "".join(pieces)
        pieces.append((yield from cursor.take(mark)))
        if mark == "\\":
            pieces.append((yield from cursor.character()))
        elif mark in QUOTES:
            quote = "" if quote else mark
        else:
            depth += BRACKETS.get(mark, 0)


def _llama_4_call(cursor: Cursor, output: Output) -> Reading[None]:
    """`[name(key=value), ...]`, or JSON as Llama 3 writes it. Which of them depends on the template's wording."""
    yield from cursor.take("[", ",")
    yield from cursor.spaces()
    if (yield from cursor.peek()) == "{":
        return (yield from call_object(cursor, output))
    ends = (*BRACKETS, *QUOTES, ",", "=", " ", "\n")
    name = yield from cursor.before(ends)
    if not (yield from cursor.take("(")):
        raise Malformed
    output.name_call(name)
    output.arguments("{")
    comma = ""
    while not (yield from cursor.word(")")):
        key = yield from cursor.before(ends)
        yield from expect(cursor, "=")
        output.arguments(f"{comma}{_dumps(key)}: ")
        output.arguments(_as_json((yield from _python_literal(cursor))))
        yield from cursor.take(",")
        comma = ", "
    output.arguments("}")


LLAMA_4 = CallSyntax(
    _llama_4_call, ("[", "{"), followers=(",",), closers=("]", ";"), ignored=("<|python_start|>", "<|python_end|>")
)


def _types_of(key: str, tool: Mapping[str, Any]) -> set[str]:
    """The JSON types that a tool's schema allows for one argument. The client's schema may be anything."""
    types: set[str] = set()
    parts = [_member(tool, "properties", key)]
    for _ in range(MOST_SCHEMA_PARTS):
        if parts and isinstance(part := parts.pop(), dict):
            named = part.get("type")
            types.update(name for name in (named if isinstance(named, list) else [named]) if isinstance(name, str))
            if isinstance(options := part.get("enum"), list) and all(isinstance(one, str) for one in options):
                types.add("string")
            parts += [
                one for word in ("anyOf", "oneOf", "allOf") if isinstance(part.get(word), list) for one in part[word]
            ]
            if isinstance(target := part.get("$ref"), str):
                parts.append(_member(tool, *target.split("/")[1:]))
    return types


def _member(node: Any, *path: str) -> Any:
    for name in path:
        node = node.get(name) if isinstance(node, Mapping) else None
    return node


def _tagged_value(cursor: Cursor, output: Output, types: set[str], ends: tuple[str, ...]) -> Reading[None]:
    """Strings stand without quotes, so only the schema tells "12" from 12."""
    if types == {"string"}:
        output.arguments('"')
        yield from cursor.before(ends, lambda text: output.arguments(_dumps(text)[1:-1]))
        last_piece = '"'
    else:
        last_piece = _dumps(text := (yield from cursor.before(ends)))
        with suppress(Malformed):
            value = _as_json(text.strip() or "''")
            if "string" not in types or types & JSON_TYPES.get(value[0], {"number", "integer"}):
                last_piece = value
    if not (yield from cursor.peek()):
        raise Malformed
    output.arguments(last_piece)


def _qwen_coder_call(cursor: Cursor, output: Output) -> Reading[None]:
    def rest_of_tag() -> Reading[str]:
        text = yield from cursor.before((">", "<", "\n"))
        yield from expect(cursor, ">")
        return text.strip()

    # The model sometimes forgets the closing tag.
    ends = ("\n</parameter>", "</parameter>", "\n<parameter=", "\n</function>")
    yield from cursor.take("<tool_call>")
    if not (yield from cursor.word("<function=")):
        return (yield from call_object(cursor, output))
    output.name_call(name := (yield from rest_of_tag()))
    output.arguments("{")
    comma = ""
    while (yield from expect(cursor, "<parameter=", "</function>", "</tool_call>")) == "<parameter=":
        output.arguments(f"{comma}{_dumps(key := (yield from rest_of_tag()))}: ")
        yield from cursor.take("\n")
        yield from _tagged_value(cursor, output, _types_of(key, output.tools.get(name, {})), ends)
        yield from cursor.word("</parameter>")
        comma = ", "
    output.arguments("}")


QWEN_CODER = CallSyntax(
    _qwen_coder_call, ("<tool_call>", "<function="), closers=("</tool_call>",), tokens=("<tool_call>", "</tool_call>")
)
GLM_TOKENS = ("<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")


def _glm_call(cursor: Cursor, output: Output) -> Reading[None]:
    """The name, and then each key and value. GLM 4.5 puts each on a line of its own, and 4.7 doesn't."""
    yield from cursor.take("<tool_call>")
    yield from cursor.spaces()
    name = yield from cursor.before(("<", " ", "\n"))
    mark = yield from expect(cursor, "<arg_key>", "</tool_call>")
    output.name_call(name)
    output.arguments("{")
    comma = ""
    while mark == "<arg_key>":
        key = (yield from cursor.before(("<", "\n"))).strip()
        yield from expect(cursor, "</arg_key>")
        yield from expect(cursor, "<arg_value>")
        output.arguments(f"{comma}{_dumps(key)}: ")
        yield from _tagged_value(cursor, output, _types_of(key, output.tools.get(name, {})), ("</arg_value>",))
        yield from cursor.take("</arg_value>")
        mark, comma = (yield from expect(cursor, "<arg_key>", "</tool_call>")), ", "
    output.arguments("}")


GLM = CallSyntax(_glm_call, ("<tool_call>",), tokens=GLM_TOKENS)
