"""The JSON schemas that make a model write tool calls."""

from typing import Any

from trtbake_server.gateway.conversation import Guide, Tools
from trtbake_server.gateway.errors import unsupported

# No model is trained for this form, which a guide needs in order to leave the choice between a call and an answer.
CALLS_OR_ANSWER = (
    'To call tools, reply with {"tool_calls": [{"name": ..., "arguments": {...}}]}. '
    "Otherwise reply with your final answer as JSON."
)


def forced_call(tools: Tools) -> Guide:
    """The arguments of the chosen tool, or else one call or a list of them."""
    if tools.chosen:
        return Guide("json_schema", tools.parameters[tools.chosen], "tool_choice", _parts(tools))
    return Guide(
        "json_schema", _calls(tools) if tools.several else _calls(tools)["items"], "tool_choice", _parts(tools)
    )


def calls_or_answer(tools: Tools, answer: Guide) -> Guide:
    if answer.kind != "json_schema":
        raise unsupported(answer.param, 'it would rule out tool calls. Set `tool_choice` to "none".')
    calls = _object(tool_calls=_calls(tools) | ({} if tools.several else {"maxItems": 1}))
    either = {"anyOf": [calls, _nested(answer.definition, "answer")]}
    return Guide("json_schema", either, answer.param, [answer, *_parts(tools)])


def _parts(tools: Tools) -> list[Guide]:
    used = {name: schema for name, schema in tools.parameters.items() if tools.chosen in (None, name)}
    return [Guide("json_schema", schema, f"tools.{name[:200]}") for name, schema in used.items()]


def _calls(tools: Tools) -> dict[str, Any]:
    options = [
        _object(name={"enum": [name]}, arguments=_nested(schema, f"tool{index}"))
        for index, (name, schema) in enumerate(tools.parameters.items())
    ]
    return {"type": "array", "minItems": 1, "items": {"anyOf": options}}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def _nested(schema: dict[str, Any], name: str) -> dict[str, Any]:
    """With an id of its own, its references go on starting from it, and not from the schema around it."""
    return {**schema, "$id": f"urn:trtbake:{name}"}
