"""Find the tool calls in an answer. Whatever stands beside them, or only looks like one, stays text."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from trtbake_server.gateway.parsing.cursor import Cursor, Reading
from trtbake_server.gateway.parsing.output import Output


class Malformed(Exception):
    """What comes next can't go on with the call."""


@dataclass(frozen=True)
class CallSyntax:
    # Reads one call, from before its opener or follower.
    read: Callable[[Cursor, Output], Reading[None]]
    # What may start a call anywhere, and what may start one right after another.
    openers: tuple[str, ...]
    followers: tuple[str, ...] = ()
    # What is markup right after a call, and what is markup anywhere.
    closers: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    # Those that some tokenizers have as special tokens, which the decoder must not drop.
    tokens: tuple[str, ...] = ()


def expect(cursor: Cursor, *marks: str) -> Reading[str]:
    if not (mark := (yield from cursor.word(*marks))):
        raise Malformed
    return mark


def read_calls(cursor: Cursor, output: Output, syntax: CallSyntax) -> Reading[None]:
    starts, was_call = (*syntax.openers, *syntax.ignored), False
    followers: tuple[str, ...] = ()
    while True:
        if (yield from cursor.word(*syntax.ignored)):
            cursor.passed()
        elif (yield from cursor.sees(*syntax.openers, *followers)):
            with suppress(Malformed):
                yield from syntax.read(cursor, output)
            was_call, followers = output.end_call(), syntax.followers
            while True:
                markup = cursor.passed()
                output.text("" if was_call else markup)
                if not (yield from cursor.word(*syntax.closers)):
                    break
        else:
            # After a call, spaces are kept only where they part two texts.
            spaces, goes_on = cursor.passed(), (yield from cursor.peek())
            output.text(spaces if not was_call or (goes_on and output.has_text) else "")
            if not goes_on:
                return
            was_call, followers = False, ()
            yield from cursor.stream(starts, output.text)
