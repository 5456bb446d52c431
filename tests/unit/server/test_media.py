"""No route passes anything but text to the model, and none drops such a part silently."""

from dataclasses import replace

import pytest

from lab.manifests import MANIFEST
from unit.server.answers import HI, post
from unit.server.rig import gateway

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
TEXT, SIGHT = {"type": "text", "text": "What is this?"}, "could see images"


def said(role, *parts, **more):
    return {"role": role, "content": [TEXT, *parts], **more}


def result_of(part):
    return {"type": "tool_result", "tool_use_id": "a", "content": [part]}


# Where a part may stand: the route, the request around the part, and the place that the error names.
PLACES = [
    (CHAT, lambda part: {"messages": [said("user", part)]}, "messages.0.content.1"),
    (CHAT, lambda part: {"messages": [*HI, said("tool", part, tool_call_id="a")]}, "messages.1.content.1"),
    ("/tokenize", lambda part: {"messages": [said("user", part)]}, "messages.0.content.1"),
    (RESPONSES, lambda part: {"input": [said("user", part)]}, "input.0.message.content.1"),
    (RESPONSES, lambda part: {"input": [*HI, part]}, "input.1"),
    (
        RESPONSES,
        lambda part: {"input": [{"type": "function_call_output", "call_id": "a", "output": [part]}]},
        "input.0.function_call_output.output.0",
    ),
    (MESSAGES, lambda part: {"messages": [said("user", part)]}, "messages.0.content.1"),
    (MESSAGES, lambda part: {"system": [part]}, "system.0"),
    (
        MESSAGES,
        lambda part: {"messages": [said("user", result_of(part))]},
        "messages.0.content.1.tool_result.content.0",
    ),
    (f"{MESSAGES}/count_tokens", lambda part: {"messages": [said("user", part)]}, "messages.0.content.1"),
]
KINDS = ("image_url", "input_audio", "video_url", "file", "input_image", "input_file", "image", "document")


def refusal(api, route, fields):
    reply = post(api, route, **fields)
    assert (reply.status_code, api.triton.requests) == (400, [])
    return reply.json()["error"]["message"]


@pytest.mark.parametrize(("route", "around", "place"), PLACES)
def test_the_part_and_its_place_are_named(thinker, route, around, place):
    for part in [*({"type": kind} for kind in KINDS), {"type": "image", "text": "A caption."}]:
        message = refusal(thinker, route, around(part))
        assert message.startswith(f"`{place}`: this image serves text only, so it takes no `{part['type']}` part.")
        assert SIGHT not in message


def test_a_multimodal_model_says_that_the_limit_is_the_servers(folder):
    with gateway(folder, model=replace(MANIFEST.model, multimodal=True)) as api:
        for route, around, _ in PLACES:
            assert SIGHT in refusal(api, route, around({"type": "image"}))
        assert SIGHT not in refusal(api, CHAT, {"messages": [said("user", {"type": "text"})]})


@pytest.mark.parametrize(("key", "value"), [("images", ["aGk="]), ("audio", {"id": "audio_1"})])
def test_media_beside_a_messages_content_is_refused_too(thinker, key, value):
    assert f"`messages.0.{key}`: this image serves" in refusal(thinker, CHAT, {"messages": [HI[0] | {key: value}]})
    assert post(thinker, CHAT, messages=[HI[0] | {key: None}]).ok


@pytest.mark.parametrize("part", [1, {"type": ["image"]}, {"image_url": {}}, {"type": "text", "text": 1}])
def test_any_other_part_without_text_is_named(thinker, part):
    message = refusal(thinker, CHAT, {"messages": [said("user", part)]})
    assert message.startswith("`messages.0.content.1`: this part has no `text`.")
