"""Guides in the stand-in: the real xgrammar compiles one, and the answer is the shortest text that fits it.

As a program it reads a line of JSON for each guide, with texts to try, and answers with the error or their verdicts.
"""

import json
import sys
from functools import cache
from re import _parser

BYTES = [bytes([byte]) for byte in range(1, 256)]


@cache
def _compiler():
    import xgrammar_bindings as xgrammar

    vocabulary = xgrammar.TokenizerInfo([*BYTES, b"</s>"], 0, None, [len(BYTES)], False)
    return xgrammar.GrammarCompiler(vocabulary, 1, False, -1)


def compile_guide(kind, guide):
    """With the defaults of the C++ calls that the executor makes. It raises RuntimeError where they throw."""
    if kind == "regex":
        return _compiler().compile_regex(guide)
    # Later versions can limit white space.
    later = [None] if "max_whitespace_cnt" in _compiler().compile_json_schema.__doc__ else []
    return _compiler().compile_json_schema(guide, True, None, None, True, *later)


def _accepts(compiled, text):
    import xgrammar_bindings as xgrammar

    matcher = xgrammar.GrammarMatcher(compiled, None, False, 0)
    return all(matcher.accept_token(token, False) for token in [*(byte - 1 for byte in text.encode()), len(BYTES)])


def shortest_text(kind, guide):
    if kind == "regex":
        return _shortest_match(_parser.parse(guide))
    return json.dumps(_smallest_instance(json.loads(guide), json.loads(guide)))


def _shortest_match(pieces):
    text = ""
    for kind, value in pieces:
        match kind.name:
            case "LITERAL":
                text += chr(value)
            case "RANGE":
                text += chr(value[0])
            case "IN":
                text += _shortest_match(value[:1])
            case "BRANCH":
                text += _shortest_match(value[1][0])
            case "SUBPATTERN":
                text += _shortest_match(value[3])
            case "MAX_REPEAT":
                text += _shortest_match(value[2]) * value[0]
            case _:
                text += "~"
    return text


def _smallest_instance(schema, root):
    if schema is True:
        return None
    if "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        return _smallest_instance(root[section][name], root)
    if "anyOf" in schema or "enum" in schema:
        return schema["enum"][0] if "enum" in schema else _smallest_instance(schema["anyOf"][0], root)
    match schema.get("type"):
        case "object":
            return {name: _smallest_instance(schema["properties"][name], root) for name in schema.get("required", [])}
        case "array":
            first = schema.get("prefixItems", [])
            others = [schema["items"]] * (schema.get("minItems", 0) - len(first))
            return [_smallest_instance(item, root) for item in [*first, *others]]
        case "string":
            return shortest_text("regex", schema.get("pattern", "a" * schema.get("minLength", 0)))
        case "integer" | "number":
            return schema.get("minimum", schema.get("maximum", 0))
    return False if schema.get("type") == "boolean" else None


if __name__ == "__main__":
    for line in sys.stdin:
        kind, guide, texts = json.loads(line)
        try:
            compiled = compile_guide(kind, guide)
            print(json.dumps([_accepts(compiled, text) for text in texts]), flush=True)
        except RuntimeError as error:
            print(json.dumps(str(error)), flush=True)
