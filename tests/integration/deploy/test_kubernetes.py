"""A real API server takes the manifests, and their containers do their job in Docker."""

import json

import pytest
import requests

from integration.deploy.node import running_pod
from lab import scenarios
from lab.services import wait_for
from trtbake.deploy.names import Api, Mode, ServiceType
from unit.deploy.records import GB, documents, of_kind, record, text_for
from unit.deploy.test_manifests import RUNTIME_AND_MODEL_PATCH
from unit.deploy.test_patch_files import KUBECTL_READS, patch_of_every_scalar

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
    """The fields of the first predictor that KServe's controller makes its pod of."""
    predictor = of_kind(text, "InferenceService")[0]["spec"]["predictor"]
    fields = ("containers", "volumes", "affinity", "tolerations", "imagePullSecrets")
    return {key: predictor[key] for key in fields if key in predictor}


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


def test_kserve_takes_what_a_patch_of_a_runtime_gives(kserve, tmp_path):
    (tmp_path / "patch.yaml").write_text(RUNTIME_AND_MODEL_PATCH)
    taken = kserve.apply(text_for("kserve", patch=tmp_path / "patch.yaml"), "--dry-run=server", "--output=json")
    assert json.loads(taken.stdout)["spec"]["predictor"]["nodeSelector"] == {"pool": "large"}


def test_applying_over_a_service_that_names_a_runtime_drops_its_model(kserve):
    (service,) = documents(text := text_for("kserve", name="upgraded"))
    model = {"modelFormat": {"name": "trtbake"}, "runtime": "upgraded"}
    for version in (json.dumps(service | {"spec": {"predictor": {"model": model}}}), text):
        kserve.run("apply", "--filename=-", given=version)
    predictor = kserve.get("inferenceservice", "upgraded")["spec"]["predictor"]
    assert "model" not in predictor and predictor["containers"][0]["name"] == "kserve-container"


def test_kubectl_reads_a_patch_and_what_is_made_of_it_alike(cluster, tmp_path):
    def values_in(text):
        done = cluster.run("annotate", "--local", "--filename=-", "--output=json", "read=yes", given=text)
        return json.loads(done.stdout)["values"]

    (tmp_path / "patch.yaml").write_text(patch := patch_of_every_scalar())
    deployment, _ = text_for("kubernetes", patch=tmp_path / "patch.yaml").split("\n---\n")
    assert values_in(f"{patch}apiVersion: apps/v1\nmetadata: {{name: a}}") == list(KUBECTL_READS.values())
    assert values_in(deployment) == list(KUBECTL_READS.values())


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
