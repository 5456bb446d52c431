"""Read the user's text files, and YAML into plain data that remembers the line of every key.

In a catalogue scalars stay text, and the schema gives them their types. So `25.10` keeps its zero and a commit
such as `1234e56` is not a number.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from trtbake.errors import Problem, ProblemsFound, program

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 20
NULLS = ("", "~", "null", "Null", "NULL")
# The tag of a scalar without quotes or a tag of its own.
UNTYPED = "?"
NOT_ALWAYS_TEXT = (UNTYPED, ":bool", ":int", ":float")

# The parser's own message for these would not help anyone to see them.
PASTING_MISTAKES = (
    (r"```", "this line is a Markdown fence", "Remove it, and the one at the end."),
    (r" *\t\s*\w", "this line is indented with a tab", "Indent with spaces."),
    (r"[\w :-]*\u00a0", "this line has a no-break space, as web pages leave them", "Type its spaces again."),
)

KeyPath = tuple[str | int, ...]


@dataclass
class ParsedYaml:
    path: Path
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def location(self, keys: KeyPath) -> str:
        """`FILE:LINE` of a key, or of the nearest enclosing one that is written out."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return f"{self.path}:{self.lines.get(keys, 1)}"


def refuse_file(place: object, reason: str, fix: str) -> ProblemsFound:
    return ProblemsFound([Problem("", reason, fix, location=str(place))])


def read_text(path: Path, if_missing: str = "") -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        fix = if_missing or f"Check the path. `{program()} init` starts a catalogue."
        raise refuse_file(path, "no such file", fix) from None
    except OSError as error:
        raise refuse_file(path, f"can't be read: {error.strerror}", "Name a readable file.") from None
    if len(content) > MAX_BYTES:
        raise refuse_file(path, "is larger than 1 MB", "Check that it is the right file, or split it.")
    return decode(path, content)


def decode(path: Path, content: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. YAML tells them apart as JSON does."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise refuse_file(f"{path}:{line}", f"is not {error.encoding} text", "Save the file as UTF-8.") from None


def parse(path: Path, text: str) -> ParsedYaml:
    """A file of one document."""
    document = ParsedYaml(path)
    with _reader(path, text) as reader:
        root = reader.compose(text)
    if root is not None:
        document.data = _Flattener(document, str, str).value(root, (), depth=0)
    return document


def parse_all(path: Path, text: str, typed: Callable[[str], Any], key_text: Callable[[Any], str]) -> ParsedYaml:
    """A list of documents, which share the limits. `typed` reads an unquoted scalar, or raises ValueError."""
    document = ParsedYaml(path)
    flattener = _Flattener(document, typed, key_text, characters_left=MAX_BYTES)
    with _reader(path, text) as reader:
        document.data = [flattener.value(root, (), depth=0) for root in reader.compose_all(text)]
    return document


class _Resolver(VersionedResolver):
    """Leaves the type of a scalar open, as the programs that read YAML disagree on it."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and implicit[0] and value not in NULLS:
            return Tag(suffix=UNTYPED)
        return super().resolve(kind, value, implicit)


@contextmanager
def _reader(path: Path, text: str) -> Iterator[YAML]:
    reader = YAML(typ="safe", pure=True)
    reader.Resolver = _Resolver
    try:
        yield reader
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        for number, content in enumerate(text.splitlines()[: line + 1], start=1):
            for pattern, reason, fix in PASTING_MISTAKES:
                if re.match(pattern, content):
                    raise refuse_file(f"{path}:{number}", f"is not valid YAML: {reason}", fix) from None
        raise refuse_file(
            f"{path}:{line}",
            f"is not valid YAML: {' '.join(filter(None, (error.context, error.problem)))}",
            "Indent with plain spaces, put a space after each colon, and quote values that hold `: ` or `#`.",
        ) from None
    except (YAMLError, ValueError, OverflowError) as error:  # The last two are for an escape that is no character.
        reason = f"is not valid YAML: {str(error).splitlines()[0]}"
        raise refuse_file(path, reason, "Remove the character, and save the file as UTF-8.") from None
    except RecursionError:
        raise _too_complex(path) from None


def _too_complex(path: Path) -> ProblemsFound:
    return refuse_file(
        path,
        f"expands to over {MAX_VALUES:,} values or {MAX_DEPTH} levels",
        "Remove the aliases that hold other aliases, or themselves.",
    )


@dataclass
class _Flattener:
    document: ParsedYaml
    typed: Callable[[str], Any]
    key_text: Callable[[Any], str]
    # A catalogue has no such limit, as each of many entries may name one long chat template.
    characters_left: float = math.inf
    values_seen: int = 0

    def value(self, node: Node, keys: KeyPath, depth: int) -> Any:
        self.values_seen += 1
        if self.values_seen > MAX_VALUES or depth > MAX_DEPTH:
            raise _too_complex(self.document.path)
        if isinstance(node, ScalarNode):
            return None if str(node.tag).endswith(":null") else self.scalar(node, keys)
        if isinstance(node, MappingNode):
            return self.mapping(node, keys, depth)
        for index, item in enumerate(node.value):
            self.document.lines[(*keys, index)] = item.start_mark.line + 1
        return [self.value(item, (*keys, index), depth + 1) for index, item in enumerate(node.value)]

    def scalar(self, node: ScalarNode, keys: KeyPath) -> Any:
        self.characters_left -= len(node.value)
        if self.characters_left < 0:
            raise refuse_file(self.document.path, "expands to over 1 MB", "Remove the aliases of long values.")
        if node.style == '"':
            # JSON writes an emoji as two escapes, which the YAML reader leaves apart. Once is enough for an alias.
            node.value, node.style = json.loads(json.dumps(node.value)), "'"
        if not str(node.tag).endswith(NOT_ALWAYS_TEXT):
            return node.value
        try:
            return self.typed(node.value)
        except ValueError as error:
            self.report(keys, node.start_mark.line + 1, str(error), "Put it in quotes if it is text.")
            return node.value

    def mapping(self, node: MappingNode, keys: KeyPath, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        written: dict[str, int] = {}
        # Merged keys go first, so that the mapping's own keys replace their values and lines.
        for key_node, value_node in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, ScalarNode):
                self.report(keys, line, "a key must be plain text", "Remove the brackets or braces.")
            elif (key := self.key_text(self.scalar(key_node, keys))) == "<<":
                sources = [value_node] if isinstance(value_node, MappingNode | ScalarNode) else value_node.value
                for source in reversed(sources):
                    if isinstance(merged := self.value(source, keys, depth + 1), dict):
                        result |= merged
                    else:
                        self.report(keys, line, "`<<` can only merge mappings", "Point it at a mapping.")
            elif key in written:
                reason = f"appears twice; it is first set on line {written[key]}"
                self.report((*keys, key), line, reason, "Remove one of the two.")
            else:
                written[key] = self.document.lines[(*keys, key)] = line
                result[key] = self.value(value_node, (*keys, key), depth + 1)
        return result

    def report(self, keys: KeyPath, line: int, reason: str, fix: str) -> None:
        self.document.problems.append(problem_at(keys, f"{self.document.path}:{line}", reason, fix))


def problem_at(keys: KeyPath, location: str, reason: str, fix: str) -> Problem:
    model = ""
    if len(keys) > 1 and keys[0] == "models":
        model, keys = str(keys[1]), keys[2:]
    return Problem(".".join(map(str, keys)), reason, fix, model=model, location=location)
