"""Find a model's chat templates, and give them the sandbox and helpers that transformers does.

The builder uses this too, so it needs no library but Jinja.
"""

import json
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


def read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


class GenerationTag(Extension):
    """Templates mark the assistant's text with `{% generation %}` for training. It renders as its body."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares it so

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def sandbox() -> ImmutableSandboxedEnvironment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    return environment


def _text(path: Path) -> str:
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content))


def template_sources(folder: Path) -> dict[str, str]:
    """Templates by name. A Jinja file comes first: it is the newer place, and where models.yaml's own goes."""
    if (main := folder / "chat_template.jinja").exists():
        others = {path.stem: _text(path) for path in folder.glob("additional_chat_templates/*.jinja")}
        return {**others, "default": _text(main)}
    for name in ("tokenizer_config.json", "chat_template.json"):
        if found := read_json(folder / name).get("chat_template"):
            if isinstance(found, list):
                return {entry["name"]: entry["template"] for entry in found}
            return {"default": found} if isinstance(found, str) else dict(found)
    return {}


def special_tokens(folder: Path) -> dict[str, str]:
    """The text of `bos_token`, `eos_token` and their like, which templates have as variables."""
    return _named(read_json(folder / "special_tokens_map.json")) | _named(read_json(folder / "tokenizer_config.json"))


def _named(settings: Mapping[str, Any]) -> dict[str, str]:
    named = {key: value for key, value in settings.items() if key.endswith("_token")}
    texts = {key: value.get("content") if isinstance(value, dict) else value for key, value in named.items()}
    return {key: text for key, text in texts.items() if isinstance(text, str)}
