"""promtool plays an hour of a service's life to the alert rules, and says which of them fire."""

import json
import subprocess

import pytest

from integration.deploy.host import check
from integration.deploy.prometheus import program, write_rules
from unit.deploy.records import text_for
from unit.deploy.test_monitoring import rules_of

SERVICE = {"namespace": "models", "trtbake_service": "chat"}
GATEWAY, TRITON = 'up{trtbake_port="gateway",', 'up{trtbake_port="triton",'
ANSWERED, FAILED, REFUSED, STOPPING, MISTAKEN = (
    f'trtbake_requests_total{{status="{status}",' for status in (200, 500, 429, 503, 400)
)
PROMPTS, WAITING = "trtbake_prompt_tokens_total{", "trtbake_requests_waiting{"
CACHE = "trtbake_kv_cache_usage_ratio{"
GENERATED = 'nv_inference_request_success{model="ensemble",'
BROKEN, CANCELLED = (
    f'nv_inference_request_failure{{model="ensemble",reason="{why}",' for why in ("BACKEND", "CANCELED")
)
WITHIN_10, WITHIN_30, AT_ALL = (
    f'trtbake_time_to_first_token_seconds_bucket{{le="{edge}",' for edge in ("10.0", "30.0", "+Inf")
)
# One value a minute, where `a+bxN` is a and then N more, each greater by b. The alerts are read at the last minute.
MINUTES = 60
BUSY = {GATEWAY: "1x60", TRITON: "1x60", WAITING: "10x60", CACHE: "0.5x60", BROKEN: "0x60"}
BUSY |= dict.fromkeys((ANSWERED, PROMPTS, GENERATED, WITHIN_10, WITHIN_30, AT_ALL), "0+100x60")
IDLE = {series: "1x60" if series in (GATEWAY, TRITON) else "0x60" for series in BUSY}
LOADING = {GATEWAY: "1x60", TRITON: "0x60"}
# Each story has its pods, and the alerts that fire, with the pod that they name if any.
STORIES = {
    "busy": ({"a": BUSY}, {}),
    "idle": ({"a": IDLE}, {}),
    "no pod at all": ({}, {"Down": None}),
    "the only pod is gone": ({"a": {GATEWAY: "1x45 stale", TRITON: "1x45 stale"}}, {"Down": None}),
    "a short gap": ({"a": IDLE | {TRITON: "1x57 0x2"}}, {}),
    "the only pod never loads": ({"a": LOADING}, {"Down": None, "PodDown": "a"}),
    "one of two never loads": ({"a": BUSY, "b": LOADING}, {"PodDown": "b"}),
    "one of two is rolled out": ({"a": BUSY, "b": {GATEWAY: "_x40 0x20", TRITON: "_x40 0x20"}}, {}),
    "a port is blocked": ({"a": {GATEWAY: "0x60", TRITON: "1x60"}}, {"PodDown": "a"}),
    "a restart": ({"a": BUSY | {PROMPTS: "0+100x50 0+100x9"}}, {"Restarted": "a"}),
    "a restart long ago": ({"a": BUSY | {PROMPTS: "0+100x10 0+100x49"}}, {}),
    "errors": ({"a": BUSY | {FAILED: "0+10x60"}}, {"Errors": None}),
    "nothing but errors": ({"a": IDLE | {STOPPING: "0+10x60"}}, {"Errors": None}),
    "a few errors": ({"a": BUSY | {FAILED: "0+3x60"}}, {}),
    "errors that have just begun": ({"a": BUSY | {FAILED: "0x57 100+100x2"}}, {}),
    "clients' mistakes": ({"a": BUSY | {MISTAKEN: "0+100x60"}}, {}),
    "a full queue": ({"a": BUSY | {REFUSED: "0+2x60"}}, {"QueueFull": None}),
    "a queue that was full": ({"a": BUSY | {REFUSED: "0+50x40 2000x19"}}, {}),
    "Triton fails": ({"a": BUSY | {BROKEN: "0+20x60"}}, {"TritonFailures": None}),
    "Triton seldom fails": ({"a": BUSY | {BROKEN: "0+5x60"}}, {}),
    "clients leave": ({"a": BUSY | {CANCELLED: "0+100x60"}}, {}),
    "a backlog": ({"a": BUSY, "b": BUSY | {WAITING: "65x60"}}, {"Backlog": "b"}),
    "one batch waits": ({"a": BUSY | {WAITING: "64x60"}}, {}),
    "a burst": ({"a": BUSY | {WAITING: "0x55 500x4"}}, {}),
    "slow first tokens": ({"a": BUSY | {WITHIN_10: "0+90x60"}}, {"SlowFirstToken": None}),
    "a few slow first tokens": ({"a": BUSY | {WITHIN_10: "0+97x60"}}, {}),
    "a full cache": ({"a": BUSY | {CACHE: "0.95x60"}}, {"KvCacheFull": "a"}),
    "a cache that has just filled": ({"a": BUSY | {CACHE: "0.5x50 0.95x9"}}, {}),
}
ALL_WRONG = BUSY | {GATEWAY: "0x60", PROMPTS: "0+1x50 0x9", WAITING: "999x60", CACHE: "1x60", WITHIN_10: "0x60"}
ALL_WRONG |= dict.fromkeys((FAILED, REFUSED, BROKEN), "0+999x60")


def labels_text(labels):
    return ",".join(f'{name}="{value}"' for name, value in labels.items())


def story(name, pods, firing, rules):
    """Its neighbours are in trouble and have a model loaded, neither of which is its own affair."""
    places = [(SERVICE | {"pod": pod}, series) for pod, series in pods.items()]
    places += [(SERVICE | {label: "other", "pod": "c"}, ALL_WRONG) for label in SERVICE]
    given = [
        {"series": f"{start}{labels_text(labels)}}}", "values": values}
        for labels, series in places
        for start, values in series.items()
    ]
    expected = [
        SERVICE | rules[f"Trtbake{alert}"]["labels"] | {"alertname": f"Trtbake{alert}"} | ({"pod": pod} if pod else {})
        for alert, pod in firing.items()
    ]
    samples = [{"labels": f'ALERTS{{alertstate="firing",{labels_text(one)}}}', "value": 1} for one in expected]
    question = {"expr": 'ALERTS{alertstate="firing"}', "eval_time": f"{MINUTES}m", "exp_samples": samples}
    return {"name": name, "interval": "1m", "input_series": given, "promql_expr_test": [question]}


@pytest.fixture
def text():
    return text_for("kubernetes", name="chat", namespace="models", monitoring=True)


def promtool_test(text, folder, stories):
    tests = {"rule_files": [str(write_rules(text, folder / "rules.yml"))], "tests": stories}
    (folder / "tests.yml").write_text(json.dumps(tests))
    return subprocess.run([program("promtool"), "test", "rules", folder / "tests.yml"], capture_output=True, text=True)


@pytest.mark.parametrize("namespace", ["models", None])
def test_the_rules_are_valid(namespace, tmp_path):
    text = text_for("kubernetes", namespace=namespace, monitoring=True)
    said = check(program("promtool"), "check", "rules", "--lint-fatal", write_rules(text, tmp_path / "rules.yml"))
    assert f"{len(rules_of(text))} rules found" in said


def test_each_alert_fires_when_it_should_and_only_then(text, tmp_path):
    rules = rules_of(text)
    assert {f"Trtbake{alert}" for _, firing in STORIES.values() for alert in firing} == rules.keys()
    done = promtool_test(text, tmp_path, [story(name, *told, rules) for name, told in STORIES.items()])
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_would_notice_an_alert_that_nobody_expected(text, tmp_path):
    done = promtool_test(text, tmp_path, [story("unexpected", {}, {}, rules_of(text))])
    assert done.returncode == 1 and "TrtbakeDown" in done.stdout + done.stderr


def test_an_alerts_text_names_the_pod_and_the_figure(text, tmp_path):
    rules = rules_of(text)
    told = story("text", *STORIES["a full cache"], rules)
    texts = rules["TrtbakeKvCacheFull"]["annotations"] | {"summary": "95% of the KV cache on a is in use."}
    alert = {"exp_labels": SERVICE | {"pod": "a", "severity": "warning"}, "exp_annotations": texts}
    told["alert_rule_test"] = [{"alertname": "TrtbakeKvCacheFull", "eval_time": f"{MINUTES}m", "exp_alerts": [alert]}]
    done = promtool_test(text, tmp_path, [told])
    assert done.returncode == 0, done.stdout + done.stderr
