"""`verify`'s and `bench`'s requests, put to the real gateway of an image with adapters or speculation."""

import json
import socket
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from lab.conversing import TEMPLATE
from lab.manifests import MANIFEST
from trtbake.errors import Refused
from trtbake.serve.adapters import model_to_ask
from trtbake.serve.bench.aiperf import Load
from trtbake.serve.bench.result import RequestLengths
from trtbake.serve.client import Client
from trtbake.serve.verify import load_checks, text_checks
from trtbake.serve.verify.report import Failed
from trtbake_server.gateway.speculation import FEATURES
from trtbake_server.manifest import AdapterRecord, SpeculationRecord
from unit.server.answers import GPU_INPUTS, post, with_template
from unit.server.rig import gateway

ADAPTERS = [AdapterRecord(name, number, "./tuned", None, None, 8, "") for number, name in ((7, "sql"), (9, "poems"))]
CHECKS = [{"prompt": "Hi", "contains": "Hello"}, {"prompt": "Count", "contains": "SELECT", "adapter": "sql"}]


def as_verified(api, **manifest_changes):
    client = Client(lambda: socket.create_connection(("127.0.0.1", urlsplit(api.url).port)), "model")
    return SimpleNamespace(manifest=replace(MANIFEST, **manifest_changes), client=client)


def test_each_check_goes_to_its_own_adapter_and_one_without_any_is_asked_too(folder):
    with gateway(with_template(folder, TEMPLATE), adapters=ADAPTERS) as api:
        running = as_verified(api, adapters=ADAPTERS, checks=CHECKS)
        api.will_say("Hello")
        assert text_checks.answers(running) == "the model's `checks` hold (1)"
        with pytest.raises(Failed, match="lacks 'SELECT'"):
            text_checks.adapter_answers(running, "sql")
        api.will_say("SELECT")
        assert text_checks.adapter_answers(running, "sql") == "its `checks` hold (1)"
        assert text_checks.adapter_answers(running, "poems") == "it has no `checks`, and answers 'SELECT'"
        api.will_say("!" * 40)
        with pytest.raises(Failed, match="has no word"):
            text_checks.adapter_answers(running, "poems")
        assert [request.get("lora_task_id") for request in api.triton.requests] == [None, [7], [7], [9], [9]]


def test_an_image_that_lacks_everything_takes_these_requests(folder):
    speculation = SpeculationRecord("mtp", 3, lacks=list(FEATURES))
    with gateway(with_template(folder, TEMPLATE), inputs=GPU_INPUTS, speculation=speculation) as api:
        api.triton.script = [api.vocabulary.encode(text) for text in ("H", "ello", " world")]
        running = as_verified(api, checks=CHECKS[:1])
        for check in (text_checks.answers, text_checks.no_echo, text_checks.chat_ends, load_checks.full_batch):
            assert check(running)
        for length in (200, None):
            load = Load(api.url, "model", folder, RequestLengths(input_tokens=length, output_tokens=8))
            (extra,) = [word.partition("=")[2] for word in load.arguments(1, 1, folder) if "extra-inputs" in word]
            assert post(api, "/v1/completions", **json.loads(extra)).ok


@pytest.mark.parametrize(("adapters", "fix"), [(ADAPTERS, "Name one of: sql, poems."), ([], "Drop --adapter")])
def test_an_adapter_that_the_image_lacks_is_refused_before_it_starts(adapters, fix):
    with pytest.raises(Refused, match="has no adapter `other`") as refusal:
        model_to_ask(replace(MANIFEST, adapters=adapters), "other")
    assert fix in refusal.value.fix
