"""Calls whose arguments are JSON: those of Hermes and Qwen, Llama 3, Mistral and DeepSeek, and guided ones."""

import json
from contextlib import suppress
from typing import Any

from trtbake_server.gateway.parsing.calls import CallSyntax, Malformed, expect, read_calls
from trtbake_server.gateway.parsing.cursor import Cursor, Reading, Receiver
from trtbake_server.gateway.parsing.output import Output

# Outside a string these can only be markup, so a call that lacks a bracket doesn't swallow the next one.
MARKUP = ("<", "[TOOL_CALLS]", "```")
CLOSING = {"{": "}", "[": "]"}


def _string(cursor: Cursor, receiver: Receiver) -> Reading[None]:
    receiver((yield from expect(cursor, '"')))
    while True:
        yield from cursor.before(('"', "\\", "\n"), receiver)
        if not (mark := (yield from cursor.take('"', "\\"))):
            raise Malformed
        receiver(mark)
        if mark == '"':
            return
        receiver((yield from cursor.character()))


def json_text(cursor: Cursor, receiver: Receiver) -> Reading[None]:
    """Pass on one JSON value. Only its end is found here; whether it is valid shows afterwards."""
    yield from cursor.spaces()
    if (first := (yield from cursor.peek())) == '"':
        yield from _string(cursor, receiver)
    elif first not in CLOSING:
        yield from cursor.before((",", "}", "\n", *MARKUP), receiver)
    else:
        depth, marks = 0, ('"', first, CLOSING[first], *MARKUP)
        while True:
            yield from cursor.before(marks, receiver)
            if (mark := (yield from cursor.sees(*marks))) == '"':
                yield from _string(cursor, receiver)
                continue
            if not mark or mark in MARKUP:
                raise Malformed
            receiver((yield from cursor.character()))
            if not (depth := depth + (1 if mark == first else -1)):
                return


def _value(cursor: Cursor) -> Reading[Any]:
    pieces: list[str] = []
    yield from json_text(cursor, pieces.append)
    try:
        return json.loads("".join(pieces))
    except (ValueError, RecursionError):
        raise Malformed from None


def call_object(cursor: Cursor, output: Output) -> Reading[None]:
    """`{"name": ..., "arguments": ...}` in any order, also as the first of a list."""
    if (yield from expect(cursor, "[", "{")) == "[":
        yield from expect(cursor, "{")
    has_arguments, mark = False, ","
    while mark == ",":
        yield from cursor.spaces()
        if (yield from cursor.peek()) != '"':
            raise Malformed
        key = yield from _value(cursor)
        yield from expect(cursor, ":")
        yield from cursor.spaces()
        if key == "name":
            output.name_call((yield from _value(cursor)))
        elif key not in ("arguments", "parameters") or has_arguments:
            yield from _value(cursor)
        elif (yield from cursor.peek()) == "{":
            has_arguments = True
            yield from json_text(cursor, output.arguments)
        elif given := (yield from _value(cursor)):
            has_arguments = True
            output.arguments(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))
        mark = yield from expect(cursor, ",", "}")
    if not has_arguments:
        output.arguments("{}")


def _after(*openers: str, closers: tuple[str, ...] = ()) -> CallSyntax:
    """Objects or a list of them, after one of `openers`."""
    tokens = tuple(mark for mark in (*openers, *closers) if mark.startswith("<"))

    def read(cursor: Cursor, output: Output) -> Reading[None]:
        yield from cursor.take(*tokens)
        yield from call_object(cursor, output)

    return CallSyntax(read, openers, followers=("{",), closers=(*closers, ",", "]"), tokens=tokens)


HERMES = _after("<tool_call>", closers=("</tool_call>",))
LLAMA_3 = _after("<|python_tag|>", "[", "{", closers=(";",))
GUIDED_CALLS = _after("[", "{", closers=("}",))
MISTRAL_TOKENS = ("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]")


def _mistral_call(cursor: Cursor, output: Output) -> Reading[None]:
    """Earlier tokenizers write one JSON list, and later ones each name followed by its arguments."""
    yield from cursor.take("[TOOL_CALLS]")
    yield from cursor.spaces()
    if (yield from cursor.sees("[", "{", "[TOOL_CALLS]")) in CLOSING:
        return (yield from call_object(cursor, output))
    ends = (*MISTRAL_TOKENS, "{", "\n", " ")
    name = yield from cursor.before(ends)
    if (yield from cursor.take("[CALL_ID]")):
        yield from cursor.before(ends)
    yield from cursor.take("[ARGS]")
    yield from named_call(cursor, output, name)


def named_call(cursor: Cursor, output: Output, name: str) -> Reading[None]:
    """The arguments of a call whose name stood before them."""
    yield from cursor.spaces()
    if (yield from cursor.peek()) != "{":
        raise Malformed
    output.name_call(name)
    yield from json_text(cursor, output.arguments)


MISTRAL = CallSyntax(_mistral_call, ("[TOOL_CALLS]",), followers=("{",), closers=(",", "]"), tokens=MISTRAL_TOKENS)

# DeepSeek spells its marks with a full-width bar, and with SentencePiece's sign for a space.
DEEPSEEK_TOKENS = CALLS_BEGIN, CALL_BEGIN, SEPARATOR, CALL_END, CALLS_END = tuple(
    f"<\uff5ctool {words}\uff5c>".replace(" ", "\u2581")
    for words in ("calls begin", "call begin", "sep", "call end", "calls end")
)


def _deepseek_call(cursor: Cursor, output: Output) -> Reading[None]:
    """V3.1 writes the name and then the arguments. V3 and R1 write `function`, the name and a fenced block."""
    yield from cursor.take(CALLS_BEGIN)
    yield from expect(cursor, CALL_BEGIN)
    ends = (*DEEPSEEK_TOKENS, "\n", "```")
    name = yield from cursor.before(ends)
    yield from expect(cursor, SEPARATOR)
    yield from cursor.spaces()
    if (yield from cursor.peek()) != "{":
        name = yield from cursor.before(ends)
    fence = yield from cursor.word("```json", "```")
    yield from named_call(cursor, output, name.strip())
    if fence:
        yield from cursor.word("```")


DEEPSEEK = CallSyntax(_deepseek_call, (CALLS_BEGIN, CALL_BEGIN), closers=(CALL_END, CALLS_END), tokens=DEEPSEEK_TOKENS)


def read_arguments(cursor: Cursor, output: Output, name: str) -> Reading[None]:
    """An answer that a guide held to the arguments of one tool."""
    output.name_call(name)
    yield from cursor.before((), output.arguments)
    output.text("" if output.end_call() else cursor.passed())


def read_calls_or_text(cursor: Cursor, output: Output) -> Reading[None]:
    """An answer that a guide held to either `{"tool_calls": [...]}` or the format that the client asked for."""
    with suppress(Malformed):
        for mark in ("{", '"tool_calls"', ":"):
            yield from expect(cursor, mark)
        return (yield from read_calls(cursor, output, GUIDED_CALLS))
    output.text(cursor.passed())
    yield from cursor.stream((), output.text)
