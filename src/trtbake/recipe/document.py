"""Read YAML into plain data, remembering the line of every key.

Scalars stay text, and the schema gives them their types. So `25.10` keeps its zero and a commit such as
`1234e56` is not a number.
"""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from trtbake.errors import Problem, ProblemsFound, program

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 20
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)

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


def encoding_of(content: bytes) -> tuple[bytes, str]:
    """The byte order mark that `content` starts with, if any, and its encoding."""
    for mark, encoding in BYTE_ORDER_MARKS:
        if content.startswith(mark):
            return mark, encoding
    if b"\0" in content[:2]:
        return b"", "utf-16-be" if content[0] == 0 else "utf-16-le"
    return b"", "utf-8"


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise refuse_file(path, "no such file", f"Check the path. `{program()} init` starts a catalogue.") from None
    except OSError as error:
        raise refuse_file(path, f"can't be read: {error.strerror}", "Name a readable file.") from None
    if len(content) > MAX_BYTES:
        raise refuse_file(path, "is larger than 1 MB", "Check that it is the right file, or split it.")
    mark, encoding = encoding_of(content)
    try:
        return content[len(mark) :].decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise refuse_file(f"{path}:{line}", f"is not {encoding} text", "Save the file as UTF-8.") from None


def parse(path: Path, text: str) -> ParsedYaml:
    document = ParsedYaml(path)
    try:
        root = YAML(typ="safe", pure=True).compose(text)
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
    except YAMLError as error:
        reason = f"is not valid YAML: {str(error).splitlines()[0]}"
        raise refuse_file(path, reason, "Remove the character, and save the file as UTF-8.") from None
    except RecursionError:
        raise _too_complex(path) from None
    if root is not None:
        document.data = _Flattener(document).value(root, (), depth=0)
    return document


def _too_complex(path: Path) -> ProblemsFound:
    return refuse_file(
        path,
        f"expands to over {MAX_VALUES:,} values or {MAX_DEPTH} levels",
        "Remove the nested aliases. Settings that models share belong under `defaults`.",
    )


class _Flattener:
    def __init__(self, document: ParsedYaml) -> None:
        self.document = document
        self.values_seen = 0

    def value(self, node: Node, keys: KeyPath, depth: int) -> Any:
        self.values_seen += 1
        if self.values_seen > MAX_VALUES or depth > MAX_DEPTH:
            raise _too_complex(self.document.path)
        if isinstance(node, ScalarNode):
            return None if str(node.tag).endswith(":null") else node.value
        if isinstance(node, MappingNode):
            return self.mapping(node, keys, depth)
        for index, item in enumerate(node.value):
            self.document.lines[(*keys, index)] = item.start_mark.line + 1
        return [self.value(item, (*keys, index), depth + 1) for index, item in enumerate(node.value)]

    def mapping(self, node: MappingNode, keys: KeyPath, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        written: dict[str, int] = {}
        # Merged keys go first, so that the mapping's own keys replace their values and lines.
        for key_node, value_node in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, ScalarNode):
                self.report(keys, line, "a key must be plain text", "Remove the brackets or braces.")
            elif (key := key_node.value) == "<<":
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
