"""gpt-oss's format. An answer is a row of messages, and each one's header names its channel and any recipient."""

import re
from contextlib import suppress

from trtbake_server.gateway.parsing.calls import Malformed
from trtbake_server.gateway.parsing.cursor import Cursor, Reading, Receiver
from trtbake_server.gateway.parsing.json_calls import named_call
from trtbake_server.gateway.parsing.output import Output

START, CHANNEL, CONSTRAIN, MESSAGE, END = "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"
ANSWER_ENDS = ("<|call|>", "<|return|>")
MESSAGE_ENDS = (END, *ANSWER_ENDS)
TOKENS = (START, CHANNEL, CONSTRAIN, MESSAGE, *MESSAGE_ENDS)
# How a prompt ends that leaves the channel to the model.
TURN = f"{START}assistant"
# The model knows only low, medium and high, and its template writes down whatever it is given.
EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}
# The template has no switch for reasoning. After this, the model still chooses between a call and an answer.
NO_THOUGHT = f"{CHANNEL}analysis{MESSAGE}{END}{TURN}"


def header_for(tool: str | None) -> str:
    """The rest of the header before a tool's arguments, or else before the answer."""
    channel = f"commentary to=functions.{tool} {CONSTRAIN}json" if tool else "final"
    return f"{CHANNEL}{channel}{MESSAGE}"


def read_channels(cursor: Cursor, output: Output, answer: Receiver, *, prompt: str) -> Reading[None]:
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
        if recipients := re.findall(r"\bto=(?:functions\.)?([^\s<]+)", header):
            with suppress(Malformed):
                yield from named_call(cursor, output, recipients[-1])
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
