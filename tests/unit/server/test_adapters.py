"""A request's `model` chooses an adapter, and nothing else does."""

import logging

import pytest
import requests

from lab.conversing import TEMPLATE, Chat, Messages
from lab.services import wait_for
from lab.tiny_model import tiny_model
from trtbake_server.manifest import AdapterRecord, adapter_id
from unit.server.answers import BODIES, HI, post, with_template
from unit.server.rig import gateway

ADAPTERS = [AdapterRecord(name, adapter_id(name), "./tuned", None, None, 8, "") for name in ("sql", "org/poems")]
PARENTS = {"model": None, "org/alias": None, "sql": "model", "org/poems": "model"}
COUNTED = {"/v1/messages/count_tokens": {"messages": HI}, "/tokenize": {"prompt": "Hi"}, "/detokenize": {"tokens": [1]}}


@pytest.fixture(scope="module")
def running_thinker(tmp_path_factory):
    folder = with_template(tiny_model(tmp_path_factory.mktemp("model"), weights=False), TEMPLATE)
    with gateway(folder, adapters=ADAPTERS) as api:
        yield api


def test_both_official_clients_list_the_adapters_with_their_parent(thinker):
    for client in (Chat(thinker.url, "", stream=False).openai(), Messages(thinker.url, "", stream=False).anthropic()):
        assert {card.id: card.parent for card in client.models.list()} == PARENTS
        assert client.models.retrieve("org/poems").parent == "model"
    assert requests.get(f"{thinker.url}/v1/models/poems").status_code == 404


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", BODIES)
def test_the_name_becomes_the_id_and_is_in_the_reply(thinker, route, stream):
    for name in (*PARENTS, None):
        reply = post(thinker, route, model=name, stream=stream)
        assert f'"model":"{name or "model"}"' in reply.text
        assert thinker.triton.requests[-1].get("lora_task_id") == ([adapter_id(name)] if PARENTS.get(name) else None)


def test_every_choice_gets_the_adapter_and_the_log_names_it(thinker, caplog):
    caplog.set_level(logging.INFO)
    post(thinker, "/v1/completions", model="sql", prompt=["a", "b"], n=2)
    assert [request["lora_task_id"] for request in thinker.triton.requests] == [[adapter_id("sql")]] * 4
    wait_for(lambda: any(r.name == "access" and r.fields.get("model") == "sql" for r in caplog.records), "the log", 10)


@pytest.mark.parametrize("route", [*BODIES, *COUNTED])
def test_an_unknown_name_or_an_id_gets_404_with_the_names(thinker, route):
    for name in ("SQL", "", str(adapter_id("sql")), "./tuned"):
        reply = post(thinker, route, model=name, **COUNTED.get(route, {}))
        assert (reply.status_code, thinker.triton.requests) == (404, [])
        assert "Use: model, org/alias, sql, org/poems." in reply.json()["error"]["message"]
    assert post(thinker, route, model="sql", **COUNTED.get(route, {})).ok


@pytest.mark.parametrize("route", BODIES)
def test_other_servers_ways_to_choose_one_are_refused(thinker, route):
    ways = {"lora_request": {"lora_path": "./tuned"}, "lora_path": "./tuned", "lora_task_id": 1, "adapter_id": "sql"}
    for field, value in ways.items():
        reply = post(thinker, route, **{field: value})
        assert (reply.status_code, thinker.triton.requests) == (400, [])
        assert f"`{field}` can't be honoured" in reply.text and "an adapter's name as `model`" in reply.text
