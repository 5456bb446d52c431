"""The tokenizer and the chat template against the embedding."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from trtbake.errors import Problem
from trtbake.model.model import Model
from trtbake.model.quoting import some_of

RESIZE = "or call `resize_token_embeddings(len(tokenizer))`, train the new rows and save the model again"
# Some templates refuse a system message.
CHATS = (("user",), ("user", "assistant", "user"), ("system", "user"))


def token_problems(model: Model, own_template: str | None) -> Iterator[Problem]:
    if not (stray := model.stray_tokens):
        return
    if stray.template_defect and not own_template:
        reason = f"the model's chat template is not valid Jinja ({stray.template_defect}), so every chat would fail"
        yield Problem("source", reason, "Correct it, or set `chat_template`.", severity="warning")
    if not (stray.last_ordinary or stray.added):
        return
    beyond = f"beyond the model's `vocab_size` of {model.shape.vocabulary}"
    if stray.last_ordinary:
        reason = f"the tokenizer's ids go up to {stray.last_ordinary}, {beyond}"
        yield Problem("source", reason, f"Use the tokenizer that the model was trained with, {RESIZE}.")
        return
    chats = _sample_chats(own_template or stray.template or "", stray.special_tokens)
    if stray.automatic:
        reason = f"the tokenizer puts {some_of(stray.automatic)} into every prompt, {beyond}"
        yield Problem("source", reason, f"Use the tokenizer that the model was trained with, {RESIZE}.")
    elif written := [text for text in stray.added if text in chats]:
        yield Problem(
            "chat_template" if own_template else "source",
            f"the chat template writes {some_of(written)}, with ids {beyond}, so every chat would fail",
            f"Use the tokenizer and `chat_template` that the model was trained with, {RESIZE}.",
        )
    else:
        yield Problem(
            "source",
            f"the tokenizer has {some_of(stray.added)}, with ids {beyond}; a prompt that holds one will fail",
            "That is harmless for a token such as a pad. Otherwise resize the embedding, and train the new rows.",
            severity="warning",
        )


def _sample_chats(template: str, special_tokens: Mapping[str, str]) -> str:
    """It is rendered, since it may join a token from pieces, or write one only for images."""
    from trtbake_server.chat_templates import sandbox

    text = ""
    for roles in CHATS:
        messages = [{"role": role, "content": "?"} for role in roles]
        with suppress(Exception):  # The template is the model's code, and may fail in any way.
            variables = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
            text += sandbox().from_string(template).render({**special_tokens, **variables})
    return text
