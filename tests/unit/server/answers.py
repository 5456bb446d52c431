"""Ask the gateway, and see what reached the engine."""

import json

import jsonschema
import requests

from standin.templates import templates_of
from unit.server.rig import inputs_of

GPU_INPUTS = inputs_of(templates_of("25.08")["tensorrt_llm"])
HI = [{"role": "user", "content": "Hi"}]
# The least that each route takes.
BODIES = {
    "/v1/chat/completions": {"messages": HI},
    "/v1/completions": {"prompt": "Hi"},
    "/v1/responses": {"input": "Hi"},
    "/v1/messages": {"messages": HI},
}


def call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def with_template(folder, template):
    (folder / "chat_template.jinja").write_text(template)
    return folder


def post(api, route, **fields):
    return requests.post(f"{api.url}{route}", json={"model": "model", **BODIES.get(route, {}), **fields})


def events_of(reply):
    lines = reply.text.splitlines()
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]


def last_prompt(api):
    return api.vocabulary.tokenizer.decode(api.triton.requests[-1]["input_ids"], skip_special_tokens=False)


def allowed(api, *texts):
    """Whether the latest guide allows each of them."""
    guide = jsonschema.Draft202012Validator(json.loads(api.triton.requests[-1]["guided_decoding_guide"][0]))
    return [guide.is_valid(json.loads(text)) for text in texts]
