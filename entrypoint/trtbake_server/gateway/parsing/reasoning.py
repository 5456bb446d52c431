"""Take the reasoning off an answer. It stands first between two tags, or in a channel of its own for gpt-oss."""

import re
from contextlib import suppress

from trtbake_server.gateway.parsing.calls import Malformed
from trtbake_server.gateway.parsing.cursor import Cursor, Reading, Receiver
from trtbake_server.gateway.parsing.json_calls import named_call
from trtbake_server.gateway.parsing.output import Output

START, CHANNEL, CONSTRAIN, MESSAGE = "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>"
MESSAGE_ENDS = ("<|end|>", "<|call|>", "<|return|>")
CHANNEL_TOKENS = (START, CHANNEL, CONSTRAIN, MESSAGE, *MESSAGE_ENDS)


def opening_in(prompt: str, tag: str) -> str:
    """The tag and the spaces after it, if the prompt ends with them."""
    _, found, rest = prompt.rpartition(tag)
    return found + rest if found and not rest.strip() else ""


def _trimmed(receiver: Receiver) -> Receiver:
    """Holds spaces back until more text follows them."""
    held = ""

    def receive(text: str) -> None:
        nonlocal held
        if solid := text.rstrip():
            receiver(held + solid)
            held = ""
        held += text[len(solid) :]

    return receive


def read_tagged(
    cursor: Cursor, output: Output, answer: Receiver, *, tags: tuple[str, str], prompt: str, inline: bool
) -> Reading[None]:
    """Inline reasoning goes out as text, just as it was written, with the tag that the template wrote for it."""
    opening, closing = tags
    if (opened := opening_in(prompt, opening)) or (yield from cursor.word(opening)):
        output.is_reasoning = True
        yield from cursor.spaces()
        markup = opened + cursor.passed()
        output.text(markup if inline else "")
        yield from cursor.stream((closing,), output.text if inline else _trimmed(output.reasoning))
        yield from cursor.take(closing)
        output.is_reasoning = False
        yield from cursor.spaces()
        markup = cursor.passed()
        output.text(markup if inline else "")
    answer(cursor.passed())
    yield from cursor.stream((), answer)


def read_channels(cursor: Cursor, output: Output, answer: Receiver, *, prompt: str) -> Reading[None]:
    """Each message has a header that names its channel, and its recipient if it is a call."""
    header, in_body, _ = prompt.rpartition(START)[2].partition(MESSAGE) if START in prompt else ("", "", "")
    body_ends, used = (*MESSAGE_ENDS, START, CHANNEL), set()
    while not output.stop_string and (yield from cursor.peek()):
        if not in_body:
            yield from cursor.spaces()
            if (yield from cursor.sees(START, CHANNEL, CONSTRAIN, MESSAGE, "to=")):
                header += " " + (yield from cursor.before((MESSAGE,)))
                yield from cursor.take(MESSAGE)
            cursor.passed()
        was_call = False
        if recipient := re.search(r"\bto=(?:functions\.)?([^\s<]+)", header):
            with suppress(Malformed):
                yield from named_call(cursor, output, recipient[1])
            if was_call := output.end_call():
                yield from cursor.spaces()
                cursor.passed()
        output.is_reasoning = f"{CHANNEL}analysis" in header and not was_call
        receiver = output.reasoning if output.is_reasoning else answer
        if (read := cursor.passed()) or ((yield from cursor.peek()) and not (yield from cursor.sees(*body_ends))):
            receiver(("\n" if output.is_reasoning in used else "") + read)
            used.add(output.is_reasoning)
        yield from cursor.stream(body_ends, receiver)
        yield from cursor.take(*MESSAGE_ENDS)
        header, in_body, output.is_reasoning = "", "", False
