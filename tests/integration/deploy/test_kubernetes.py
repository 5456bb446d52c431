"""A real API server takes the manifests, and their containers do their job in Docker."""

import json

import pytest
import requests

from integration.deploy.node import running_pod
from lab import scenarios
from lab.services import wait_for
from trtbake.deploy.names import Api, Mode, ServiceType
from unit.deploy.records import GB, documents, of_kind, record, text_for

EVERYTHING = {"namespace": "models", "pull_secret": "logins", "api_key_secret": "key", "replicas": 2, "pre_pull": True}
LARGE = [record(gpu, ranks=4, engine=140 * GB, split=True) for gpu in ("h100", "a100")]
CASES = {
    "cpu": ("kubernetes", [record("cpu")], {}),
    "everything": ("kubernetes", LARGE, {**EVERYTHING, "max_replicas": 4, "service_type": ServiceType.LOAD_BALANCER}),
    "managed": ("kubernetes", [record()], {"node_label": ("example.com/gpu=h100",), "name": "n" * 63}),
    "raw": ("kserve", LARGE, EVERYTHING),
    "knative": ("kserve", LARGE, {**EVERYTHING, "mode": Mode.KNATIVE, "api": Api.OPENAI, "max_replicas": 4}),
}
KSERVE_TUTORIAL = {"text_input": "What is machine learning?", "max_tokens": 20}


@pytest.fixture(scope="module")
def kserve(reference, cluster):
    """The cluster with KServe's own definitions."""
    cluster.run("create", "--filename", reference / "kserve-crds")
    wait_for(lambda: not cluster.run("get", "inferenceservices,servingruntimes", check=False).returncode, "the CRDs")
    return cluster


def kserve_pod(text):
    """The runtime's pod with the predictor's fields on top, which is how KServe's controller makes it."""
    (runtime,), (service,) = of_kind(text, "ServingRuntime")[:1], of_kind(text, "InferenceService")[:1]
    predictor, shared = service["spec"]["predictor"], ("volumes", "affinity", "tolerations", "imagePullSecrets")
    pod = {key: runtime["spec"][key] for key in shared if key in runtime["spec"]}
    return pod | {"containers": [runtime["spec"]["containers"][0] | {"resources": predictor["model"]["resources"]}]}


def try_pod(cluster, spec, check=True):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
    return cluster.apply(json.dumps(pod), "--dry-run=server", check=check)


@pytest.mark.parametrize("case", CASES)
def test_the_api_server_takes_every_object(request, case):
    target, records, choices = CASES[case]
    cluster = request.getfixturevalue("kserve" if target == "kserve" else "cluster")
    text = text_for(target, *records, **choices)
    assert len(cluster.apply(text, "--dry-run=server").stdout.splitlines()) == len(documents(text))


def test_kserves_definitions_are_as_strict_as_that_needs(kserve):
    misspelt = text_for("kserve").replace("minReplicas", "minReplica")
    assert "minReplica" in kserve.apply(misspelt, "--dry-run=server", check=False).stderr


@pytest.mark.parametrize("case", ["raw", "knative"])
def test_an_inference_services_pod_is_admitted_but_would_not_be_as_root(cluster, case):
    target, records, choices = CASES[case]
    text = text_for(target, *records, **choices)
    try_pod(cluster, kserve_pod(text))
    as_root = kserve_pod(text.replace("runAsNonRoot: true", "runAsNonRoot: false"))
    assert "forbidden: violates PodSecurity" in try_pod(cluster, as_root, check=False).stderr


@pytest.mark.slow
def test_the_inference_services_pod_answers_the_tutorials_request(project, cpu_image, docker, tmp_path):
    done = project.run("deploy", cpu_image, "--to", "kserve", "--mode", "knative")
    assert "never pushed" in done.stderr
    pod = kserve_pod(done.stdout)
    with running_pod(pod, docker, None, tmp_path) as server:
        server.wait_for_probes(pod["containers"][0])
        (routed,) = pod["containers"][0]["ports"]
        url = f"{server.url(routed['containerPort'])}/v2/models/ensemble/generate"
        # To this bare question the model's greedy answer is its end token, so another prompt shows the text.
        assert requests.post(url, data=json.dumps(KSERVE_TUTORIAL)).json()["text_output"] == ""
        prompt, answer = next(iter(scenarios.RECORDED["smollm2"].items()))
        assert scenarios.generate(server, prompt) == answer
