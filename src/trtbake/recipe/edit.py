"""Start and extend models.yaml. An entry is added as text, so every comment and habit of the file stays."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from trtbake.errors import ProblemsFound, Refused
from trtbake.files import write_atomically
from trtbake.recipe import catalogue, document
from trtbake.recipe.catalogue import Catalogue
from trtbake.recipe.turns import editing

SCHEMA_FILE = "models.schema.json"
STARTER = f"""\
# yaml-language-server: $schema={SCHEMA_FILE}
version: 1
# registry: ghcr.io/org

defaults:
  triton: "25.08"

models:
  # Needs no GPU.
  smollm2-cpu:
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    gpu: cpu

  # The same model as a TensorRT engine, for this host's GPU.
  smollm2-trt:
    source: HuggingFaceTB/SmolLM2-135M-Instruct
    gpu: auto
"""


def _scalar(value: object) -> str:
    plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z./][\w./-]*", value) and value.lower() != "null"
    return str(value) if plain else json.dumps(value, ensure_ascii=False)


def _indent_of(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def with_entry(path: Path, text: str, name: str, settings: Mapping[str, object]) -> tuple[str, Catalogue]:
    """The file's text with one more model at the end of `models`, and what that text loads as."""
    before, parsed = catalogue.from_text(path, text), document.parse(path, text)
    if name in before.recipes:
        raise Refused(f"{path} already has a model named `{name}`", "Choose another name with --name.")
    newline = "\r\n" if "\r\n" in text else "\n"
    lines = text.rstrip("\r\n").split(newline) if text.strip() else []
    if (start := parsed.lines.get(("models",))) is None:
        lines.append("models:")
        start = len(lines)
    lines[start - 1] = re.sub(r":\s*\{\s*\}", ":", lines[start - 1])
    outer = _indent_of(lines[start - 1])
    later_keys = [line for keys, line in parsed.lines.items() if len(keys) == 1 and line > start]
    end = min(later_keys, default=len(lines) + 1) - 1
    # Blank lines and comments at the outer level introduce what follows.
    while end > start and (not lines[end - 1].strip() or _indent_of(lines[end - 1]) <= outer):
        end -= 1
    first = next((parsed.lines["models", other] for other in before.recipes if ("models", other) in parsed.lines), 0)
    step = max(_indent_of(lines[first - 1]) - outer, 1) if first else 2
    entry = [f"{' ' * (outer + step)}{_scalar(name)}:"]
    for key, value in settings.items():
        entry.append(f"{' ' * (outer + 2 * step)}{key}: {'' if value is None else _scalar(value)}".rstrip())
    changed = newline.join([*lines[:end], *([""] if first else []), *entry, *lines[end:], ""])
    try:
        after = catalogue.from_text(path, changed)
    except ProblemsFound as error:
        if any(problem.model == name for problem in error.problems):
            raise
        after = before
    if name not in after.recipes or any(
        after.recipes[key].settings != old.settings for key, old in before.recipes.items()
    ):
        raise Refused(
            f"an entry can't be appended to the layout of {path}",
            "Add this under `models`:\n" + "\n".join(entry),
        )
    return changed, after


def text_of(path: Path) -> str:
    return document.read_text(path) if path.exists() else "version: 1\n"


def append(path: Path, name: str, settings: Mapping[str, object]) -> None:
    """Add an entry to the file as it is now, since another command may have added one meanwhile."""
    with editing(path):
        changed, _ = with_entry(path, text_of(path), name, settings)
        save(path, changed)


def save(path: Path, text: str) -> None:
    """Write the text in the encoding that the file has."""
    write_atomically(path, text.encode(json.detect_encoding(path.read_bytes()) if path.exists() else "utf-8"))
