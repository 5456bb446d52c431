import json
import re
from dataclasses import replace

import pytest

from lab.tools import CHECKOUT
from trtbake.deploy.names import HOSTS
from trtbake.errors import Refused
from unit.deploy.records import documents, of_kind, record, text_for


def rules_of(text):
    ((group,),) = (one["spec"]["groups"] for one in of_kind(text, "PrometheusRule"))
    return {rule["alert"]: rule for rule in group["rules"]}


def dashboard_of(text):
    ((content,),) = (one["data"].values() for one in of_kind(text, "ConfigMap"))
    return json.loads(content)


def queries_of(text):
    return [target["expr"] for panel in dashboard_of(text)["panels"] for target in panel["targets"]]


def monitored(image=None, **changes):
    image = image or record()
    return text_for("kubernetes", replace(image, manifest=replace(image.manifest, **changes)), monitoring=True)


@pytest.mark.parametrize("target", ["kubernetes", "kserve"])
def test_a_list_of_gpus_gets_one_of_each_object_and_nothing_else_changes(target):
    images, choices = (record("h100"), record("l4")), {"namespace": "models", "api_key_secret": "key"}
    *others, monitor, rules, board = documents(text_for(target, *images, monitoring=True, **choices))
    assert others == documents(text_for(target, *images, **choices))
    assert [one["kind"] for one in (monitor, rules, board)] == ["PodMonitor", "PrometheusRule", "ConfigMap"]
    assert {one["metadata"]["namespace"] for one in (monitor, rules, board)} == {"models"}
    assert board["metadata"]["labels"]["grafana_dashboard"] == "1"
    if target == "kserve":
        (rule,) = monitor["spec"]["selector"]["matchExpressions"]
        assert rule["values"] == [one["metadata"]["name"] for one in others]
    else:
        assert monitor["spec"]["selector"]["matchLabels"] == others[-1]["spec"]["selector"]


@pytest.mark.parametrize("target", HOSTS)
def test_a_host_is_told_which_ports_to_scrape(target):
    with pytest.raises(Refused, match=r"kubernetes, kserve\. .* scrape ports 9010 and 8012"):
        text_for(target, monitoring=True, port_offset=10)


def test_nothing_is_asked_of_an_image_that_cant_answer():
    full = monitored()
    assert all(word in full for word in ("nv_gpu_", "kv_cache_usage", "SlowFirstToken"))
    assert "nv_gpu_" not in monitored(record("cpu"))
    assert "kv_cache_usage" not in monitored(warm_up="done")
    assert "SlowFirstToken" not in monitored(streaming=False)


def test_dashboards_of_two_services_dont_replace_each_other():
    choices = [{"name": "a" * 62 + "b"}, {"name": "a" * 63}, {"name": "a" * 63, "namespace": "staging"}]
    boards = [dashboard_of(text_for("kubernetes", monitoring=True, **one)) for one in choices]
    assert len({board["uid"] for board in boards}) == len({board["title"] for board in boards}) == 3
    assert all(len(board["uid"]) <= 40 for board in boards)


def test_the_dashboard_defines_each_variable_that_it_uses():
    board = dashboard_of(monitored())
    used = set(re.findall(r"\$\{?(\w+)", json.dumps(board))) - {"__rate_interval"}
    assert used == {variable["name"] for variable in board["templating"]["list"]}


def test_the_manual_explains_each_alert():
    explained = re.findall(r"^\| `(Trtbake\w+)`", (CHECKOUT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert explained == list(rules_of(monitored()))
