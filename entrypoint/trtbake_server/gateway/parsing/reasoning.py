"""Take the reasoning off an answer, where it stands first between two tags."""

from trtbake_server.gateway.parsing.cursor import Cursor, Reading, Receiver
from trtbake_server.gateway.parsing.output import Output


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
