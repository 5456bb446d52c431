"""The tokens of a model's tokenizer for which its embedding has no row."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, RootModel, ValidationError

from trtbake.model import selection
from trtbake.model.snapshot import BadModel

Parsed = TypeVar("Parsed", bound=BaseModel)
FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "generation_config.json",
)
TEMPLATE_SOURCES = (selection.TOKENIZER_CONFIG, *selection.TEMPLATE_FILES)


class StrayTokens(BaseModel):
    # The highest id among those that any text may be cut into.
    last_ordinary: int | None = None
    added: list[str] = []
    # Those of `added` that the tokenizer puts around every prompt.
    automatic: list[str] = []
    # What it takes to tell which of them a chat is written with.
    template: str | None = None
    template_defect: str | None = None
    special_tokens: dict[str, str] = {}


class _Token(BaseModel):
    content: str


class _NumberedToken(_Token):
    id: int


class _Vocabulary(BaseModel):
    # A unigram model lists its tokens with their scores.
    vocab: dict[str, int] | list[tuple[str, float]]


class _Tokenizer(BaseModel):
    model: _Vocabulary
    added_tokens: list[_NumberedToken] = []
    post_processor: dict[str, Any] | None = None


class _Settings(BaseModel):
    added_tokens_decoder: dict[int, _Token] = {}
    add_bos_token: bool | None = None


def _parsed(kind: type[Parsed], name: str, document: object) -> Parsed:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        detail = error.errors()[0]
        reason = f"{name} is damaged at `{'.'.join(map(str, detail['loc']))}`: {detail['msg']}"
        raise BadModel(reason, "Download or export the tokenizer again.") from None


def _put_around_prompts(processor: Mapping[str, Any] | None) -> list[str]:
    steps = (processor or {}).get("processors") or [processor or {}]
    return [text for step in steps for text in step.get("special_tokens") or ()]


def _unreadable(error: Exception) -> BadModel:
    return BadModel(f"the chat template can't be read ({error})", "Save it again, as UTF-8 text.")


def chat_template(folder: Path) -> str:
    """The one for a chat without tools. It is empty where there is none."""
    from trtbake_server import chat_templates

    try:
        return str(chat_templates.template_sources(folder).get("default", ""))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise _unreadable(error) from None


def stray_tokens(paths: Mapping[str, Path], rows: int) -> StrayTokens:
    """It also refuses a file that the server could not read."""
    # Jinja is slow to import, and this answer is remembered.
    from jinja2 import TemplateSyntaxError

    from trtbake_server import chat_templates

    documents = {
        name: selection.parse_json(name, path.read_bytes()) for name, path in paths.items() if name.endswith(".json")
    }
    settings = _parsed(_Settings, "tokenizer_config.json", documents.get("tokenizer_config.json", {}))
    added = _parsed(RootModel[dict[str, int]], "added_tokens.json", documents.get("added_tokens.json", {})).root
    added |= {token.content: number for number, token in settings.added_tokens_decoder.items()}
    ordinary: dict[str, int] = {}
    automatic: list[str] = []
    if "tokenizer.json" in documents:
        tokenizer = _parsed(_Tokenizer, "tokenizer.json", documents["tokenizer.json"])
        added |= {token.content: token.id for token in tokenizer.added_tokens}
        listed = tokenizer.model.vocab
        ordinary = listed if isinstance(listed, dict) else {text: number for number, (text, _) in enumerate(listed)}
        automatic = _put_around_prompts(tokenizer.post_processor)
    folder = next(iter(paths.values())).parent
    template, defect = chat_template(folder), None
    try:
        chat_templates.sandbox().parse(template)
    except TemplateSyntaxError as error:
        defect = f"line {error.lineno}: {error.message}"
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise _unreadable(error) from None
    special = chat_templates.special_tokens(folder)
    if settings.add_bos_token and "bos_token" in special:
        automatic.append(special["bos_token"])
    return StrayTokens(
        last_ordinary=max((n for text, n in ordinary.items() if n >= rows and text not in added), default=None),
        added=[text for text, number in added.items() if number >= rows],
        automatic=[text for text in automatic if added.get(text, 0) >= rows],
        template=template,
        template_defect=defect,
        special_tokens=special,
    )
