"""A lone, plain token takes a short cut to its client. Nobody may be able to tell."""

import http.client
import json
import re
import threading
import time
from contextlib import closing

import pytest
import requests

from trtbake_server.gateway.relay import Relay
from trtbake_server.gateway.rpc import Connection
from unit.server.rig import gateway

# Each character comes twice, since a token's text must have been seen before.
TEXT = 'ab ab "%s" "%s" \\\\\n\n é停👋 é停👋 ab STOP ab'
NAME = "100%b%s"
CHAT = ("chat/completions", {"messages": [{"role": "user", "content": "Hi"}]})
COMPLETION = ("completions", {"prompt": "Hi"})


@pytest.fixture
def short_cuts(monkeypatch):
    """The tokens that took it. Every response arrives alone, as at a GPU's pace."""
    taken, take_plain, whole = [], Relay.take_plain, Connection.data_received

    def noting(self, token):
        if took := take_plain(self, token):
            taken.append(token)
        return took

    monkeypatch.setattr(Relay, "take_plain", noting)
    monkeypatch.setattr(Connection, "data_received", lambda self, data: [whole(self, bytes([byte])) for byte in data])
    return taken


def streamed(api, route, body, version="1.1"):
    """The engine waits after its first token, or the rest would pile up while the headers are sent."""
    api.will_say(TEXT)
    api.triton.script.insert(1, headers_are_out := threading.Event())
    api.triton.script += [api.vocabulary.end_tokens[:1], api.vocabulary.encode("a")]
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"), timeout=10)
    connection._http_vsn_str = f"HTTP/{version}"
    usual = {"model": NAME, "stream": True, "stream_options": {"include_usage": True}}
    connection.request("POST", f"/v1/{route}", json.dumps(usual | body))
    with closing(connection), connection.getresponse() as reply:
        headers_are_out.set()
        return re.sub(rb'"id":"[^"]+"|"created":\d+', b"", reply.read())


@pytest.mark.parametrize("version", ["1.0", "1.1"])
@pytest.mark.parametrize(("route", "body"), [CHAT, COMPLETION], ids=["chat", "completion"])
@pytest.mark.parametrize(
    ("more", "is_taken"),
    [
        ({}, True),
        ({"min_tokens": 500}, True),
        # Its text is known by the time that it ends the answer.
        ({"stop_token_ids": [64], "min_tokens": 10}, True),
        ({"stop": "STOP"}, False),
        ({"return_token_ids": True}, False),
    ],
    ids=str,
)
def test_the_bytes_are_the_same_without_it(folder, short_cuts, monkeypatch, version, route, body, more, is_taken):
    with gateway(folder, served_names=[NAME]) as api:
        usual = streamed(api, route, body | more, version)
        assert bool(short_cuts) == is_taken
        monkeypatch.setattr(Relay, "take_plain", lambda self, token: False)
        assert usual == streamed(api, route, body | more, version)
    assert usual.endswith(b"data: [DONE]\n\n")


def test_its_tokens_are_in_the_metrics(folder, short_cuts):
    with gateway(folder, served_names=[NAME]) as api:
        streamed(api, *COMPLETION)
        lines, count = requests.get(f"{api.url}/metrics").text.splitlines(), len(TEXT.encode())
    assert short_cuts
    assert f"trtbake_completion_tokens_total {count}.0" in lines
    assert f"trtbake_time_between_tokens_seconds_count {count - 1}.0" in lines


def test_it_is_closed_to_a_client_that_lags(folder, short_cuts):
    with gateway(folder) as api:
        api.vocabulary.tokenizer.add_tokens([word := "x" * 100_000])
        api.triton.script = [[258], headers_are_out := threading.Event(), *[[258]] * 299]
        asked = {"model": "model", "prompt": "Hi", "stream": True}
        with requests.post(f"{api.url}/v1/completions", json=asked, stream=True) as reply:
            headers_are_out.set()
            time.sleep(0.5)
            assert len(short_cuts) < 150
            assert reply.content.count(word.encode()) == 300
