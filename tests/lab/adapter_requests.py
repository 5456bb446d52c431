"""What any image with adapters must do for its clients, whichever toolchain built it."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import requests

from lab.adapters import recorded

CHAT, COMPLETIONS, RESPONSES, MESSAGES = ROUTES = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
)
AT_ONCE = 6
SECONDS = 300


def _post(url, route, name, answer, *, stream):
    messages = [{"role": "user", "content": answer.prompt}]
    fields = {
        CHAT: {"messages": messages, "return_token_ids": True},
        COMPLETIONS: {"prompt": list(answer.prompt_tokens), "return_token_ids": True},
        RESPONSES: {"input": messages},
        MESSAGES: {"messages": messages},
    }[route]
    body = {"model": name, "max_tokens": len(answer.tokens), "temperature": 0, "stream": stream, **fields}
    return requests.post(f"{url}{route}", json=body, timeout=SECONDS)


def _said(route, reply, *, stream):
    """The model that the reply names, and its tokens, or else its text and their count."""
    lines = reply.content.decode().split("\n")
    parts = [json.loads(line[6:]) for line in lines if line.startswith("data: {")] if stream else [reply.json()]
    if route in (CHAT, COMPLETIONS):
        (name,) = {part["model"] for part in parts}
        return name, [token for part in parts for token in part["choices"][0]["token_ids"]]
    if route == RESPONSES:
        whole = parts[-1]["response"] if stream else parts[0]
        return whole["model"], (whole["output"][0]["content"][0]["text"], whole["usage"]["output_tokens"])
    if not stream:
        return parts[0]["model"], (parts[0]["content"][0]["text"], parts[0]["usage"]["output_tokens"])
    text = "".join(part["delta"]["text"] for part in parts if part["type"] == "content_block_delta")
    return parts[0]["message"]["model"], (text, parts[-2]["usage"]["output_tokens"])


def mixed_requests_get_their_tokens(url, names):
    """`url` is the gateway's root. `names` maps each served name, the base's too, to a name for `recorded`."""
    answers = {name: recorded(record) for name, record in names.items()}
    assert len({tuple(answer.tokens) for answer in answers.values()}) == len(set(names.values()))
    cards = requests.get(f"{url}/v1/models", timeout=SECONDS).json()["data"]
    base = cards[0]["id"]
    parents = {name: None if record == "base" else base for name, record in names.items()}
    assert {card["id"]: card["parent"] for card in cards} == parents

    def ask(route, name):
        # Each name and each route is asked in both ways, at half the cost of all their combinations.
        answer, stream = answers[name], (ROUTES.index(route) + list(names).index(name)) % 2 == 0
        reply = _post(url, route, name, answer, stream=stream)
        assert reply.status_code == 200, reply.text
        wanted = list(answer.tokens) if route in (CHAT, COMPLETIONS) else (answer.text, len(answer.tokens))
        said = _said(route, reply, stream=stream)
        assert said == (name, wanted), f"{route} gave {said} instead of {(name, wanted)}"

    # Neighbours differ in their name and share their prompt, so a prefix that is reused across adapters would show.
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for asked in [pool.submit(ask, route, name) for route, name in product(ROUTES, names)]:
            asked.result()
    for route in ROUTES:
        reply = _post(url, route, "unknown-adapter", answers[base], stream=False)
        assert reply.status_code == 404, reply.text
        assert all(name in reply.json()["error"]["message"] for name in names)
