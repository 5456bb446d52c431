"""A real Prometheus scrapes the CPU image under load, as each platform's PodMonitor would have it do."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests

from integration.deploy.node import running_pod
from integration.deploy.prometheus import discovered, jobs_of, running_prometheus, write_rules
from lab.services import wait_for
from unit.deploy.records import documents, of_kind, pod_of
from unit.deploy.test_monitoring import dashboard_of, queries_of, rules_of

pytestmark = pytest.mark.slow

PLATFORMS = {
    "plain": ("--to=kubernetes",),
    "raw": ("--to=kserve",),
    "knative": ("--to=kserve", "--mode=knative"),
}
KEY = "right-key"
# Each keeps asking, and is answered or not.
CLIENTS = [
    *[("/v1/completions", {"model": "smollm2-cpu", "prompt": "1, 2, 3,", "temperature": 0}, True)] * 2,
    ("/v2/models/ensemble/generate", {"text_input": "1, 2, 3,"}, True),
    ("/v2/models/ensemble/generate", {"text_input": "too long " * 2000}, False),
]
COUNTERS = (
    "trtbake_requests_total",
    *(f'nv_inference_request_{outcome}{{model="ensemble"}}' for outcome in ("success", "failure")),
)


def targets_of(name, text, address):
    """Of the pod that the platform's controller makes."""
    made = documents(text)[0]
    if made["kind"] == "Deployment":
        labels, (container,) = made["spec"]["template"]["metadata"]["labels"], pod_of(made)["containers"]
    else:
        labels, (container,) = {"serving.kserve.io/inferenceservice": name}, made["spec"]["predictor"]["containers"]
        container["ports"] = [{"name": "user-port"} | port for port in container["ports"]]
    return discovered(f"{name}-0", address, "models", labels, container)


@contextmanager
def load_on(server):
    ended, url = threading.Event(), server.url(9000)

    def client(path, question, is_answered):
        while not ended.is_set():
            reply = requests.post(url + path, json=question | {"max_tokens": 4}, headers={"x-api-key": KEY})
            assert reply.ok == is_answered, reply.text
            ended.wait(0 if is_answered else 0.2)

    with ThreadPoolExecutor(len(CLIENTS)) as pool:
        clients = [pool.submit(client, *one) for one in CLIENTS]
        try:
            yield
        finally:
            ended.set()
    for one in clients:
        one.result()


@pytest.fixture(scope="module")
def texts(new_project, cpu_image):
    options = ("--monitoring", "--namespace=models")
    run = new_project().run
    return {name: run("deploy", cpu_image, *to, f"--name={name}", *options).stdout for name, to in PLATFORMS.items()}


@pytest.fixture(scope="module")
def server(texts, current_docker, tmp_path_factory):
    """It wants a key, and gets no more memory than it requests."""
    pod = pod_of(documents(texts["plain"])[0])
    (container,) = pod["containers"]
    container["env"].append({"name": "TRTBAKE_API_KEY", "value": KEY})
    container["resources"]["limits"]["memory"] = container["resources"]["requests"]["memory"]
    with running_pod(pod, current_docker, None, tmp_path_factory.mktemp("pod")) as running:
        running.wait_for_probes(container)
        running.first_scrape = requests.get(f"{running.url(9000)}/metrics").text
        yield running


@pytest.fixture(scope="module")
def prometheus(texts, server, tmp_path_factory):
    """The one container stands for the pod of each platform. Each monitor is offered the pods of all."""
    folder, address = tmp_path_factory.mktemp("prometheus"), server.details["NetworkSettings"]["Networks"]["bridge"]
    targets = [one for name, text in texts.items() for one in targets_of(name, text, address["IPAddress"])]
    jobs = [job for text in texts.values() for job in jobs_of(of_kind(text, "PodMonitor")[0], targets)]
    rules = [write_rules(text, folder / f"{name}.yml") for name, text in texts.items()]
    with running_prometheus(folder, jobs, rules) as running:
        with load_on(server):
            for metric in COUNTERS:
                rising = f"sum by (trtbake_service) (rate({metric}[5m])) > 0"
                wait_for(lambda rising=rising: len(running.query(rising)) == len(texts), rising)
        yield running


@pytest.mark.parametrize("name", PLATFORMS)
def test_both_ports_of_the_services_own_pod_are_scraped_without_the_key(prometheus, name):
    found = prometheus.query(f'max_over_time(up{{trtbake_service="{name}"}}[5m])')
    scraped = [(one["pod"], one["trtbake_port"], one["instance"].partition(":")[2], up) for one, up in found]
    assert sorted(scraped) == [(f"{name}-0", "gateway", "9000", 1), (f"{name}-0", "triton", "8002", 1)]
    assert prometheus.query(f'last_over_time(trtbake_requests_total{{pod="{name}-0", endpoint="/v1/completions"}}[5m])')


@pytest.mark.parametrize("name", PLATFORMS)
def test_every_query_of_the_dashboard_returns_data(prometheus, texts, name):
    _, variable = dashboard_of(texts[name])["templating"]["list"]
    selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
    (namespace,) = prometheus.ask(f"label/{label}/values", **{"match[]": selector})
    queries = [
        one.replace("$namespace", namespace).replace("$__rate_interval", "5m") for one in queries_of(texts[name])
    ]
    assert queries
    for query in queries:
        wait_for(lambda query=query: prometheus.query(query), query)


@pytest.mark.parametrize("name", PLATFORMS)
def test_every_alert_has_a_figure_to_compare_with_its_threshold(prometheus, texts, name):
    figures = {}
    for alert, rule in rules_of(texts[name]).items():
        measure, comparison, threshold = rule["expr"].rsplit(" ", 2)
        if comparison == "<":  # One scrape may time out on a busy machine, but the server is up.
            measure += f" >= {threshold}"
        ((labels, figures[alert]),) = wait_for(lambda measure=measure: prometheus.query(measure), alert)
        assert (labels["namespace"], labels["trtbake_service"]) == ("models", name)
    assert [figures[f"Trtbake{alert}"] for alert in ("Restarted", "Errors", "QueueFull")] == [0, 0, 0]
    assert 0 < figures["TrtbakeTritonFailures"] < 1


def test_each_selector_of_the_alerts_matches_a_real_series(prometheus, texts):
    """A fallback to 0 would hide one that never can."""
    for rule in rules_of(texts["plain"]).values():
        for selector in re.findall(r"\w+\{[^}]*\}", rule["expr"]):
            assert prometheus.query(f"last_over_time({selector}[5m])"), selector


def test_prometheus_evaluates_the_rules(prometheus, texts):
    def health():
        return [rule["health"] for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]

    wait_for(lambda: health() == ["ok"] * sum(len(rules_of(text)) for text in texts.values()), health)


def test_a_pods_first_error_will_count(server):
    assert 'trtbake_requests_total{endpoint="/v1/chat/completions",status="500"} 0.0' in server.first_scrape
