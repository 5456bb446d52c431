"""The parts of a message's content. Only text reaches the model, so any other part is refused by its name."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator

# The types that OpenAI's, Anthropic's and vLLM's clients give to such parts.
MEDIA = re.compile(r"(input_|output_)?(image|audio|video|file|document)(_url|_embeds)?|container_upload")
# Keys with which a chat message holds media beside its content.
MEDIA_KEYS = ("images", "audio")
SEND_TEXT = 'Send only text, as a string or as parts like {"type": "text", "text": "..."}.'
UNUSED_SIGHT = "The model itself could see images, but this server doesn't pass them."


class NotText(ValueError):
    def __init__(self, kind: object, *place: int | str) -> None:
        """`place` leads from the field that is being read to the part."""
        super().__init__(kind)
        self.kind, self.place = kind, place

    def reason(self, *, multimodal: bool) -> str:
        if not _is_media(self.kind) and self.kind not in MEDIA_KEYS:
            return f"this part has no `text`. {SEND_TEXT}"
        refusal = f"this image serves text only, so it takes no `{self.kind}` part."
        return " ".join([refusal, *([UNUSED_SIGHT] if multimodal else []), SEND_TEXT])


def _is_media(kind: object) -> bool:
    return isinstance(kind, str) and bool(MEDIA.fullmatch(kind))


def _joined_text(content: Any) -> Any:
    def texts() -> Iterator[str]:
        for place, part in enumerate(content):
            fields = part if isinstance(part, dict) else {}
            kind, text = fields.get("type"), fields.get("text", fields.get("refusal"))
            if not isinstance(text, str) or _is_media(kind):
                raise NotText(kind, place)
            yield text

    return "\n".join(texts()) if isinstance(content, list) else content


def _without_media(part: Any) -> Any:
    if isinstance(part, dict):
        if _is_media(kind := part.get("type")):
            raise NotText(kind)
        if key := next(filter(part.get, MEDIA_KEYS), None):
            raise NotText(key, key)
    return part


JoinedText = Annotated[str, BeforeValidator(_joined_text)]
# For an item of a list of messages or blocks.
NO_MEDIA = BeforeValidator(_without_media)
