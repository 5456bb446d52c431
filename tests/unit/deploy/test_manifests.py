from dataclasses import replace

import pytest

from trtbake.deploy.names import Api, Mode, ServiceType
from trtbake.errors import Refused
from trtbake.recipe.gpus import GPUS
from unit.deploy.records import GB, documents, of_kind, pod_of, record, size_of, text_for

GKE = "cloud.google.com/gke-accelerator"
OPERATORS = {
    "In": lambda found, values: found in values,
    "NotIn": lambda found, values: found not in values,
    "Gt": lambda found, values: found is not None and int(found) > int(values[0]),
    "Lt": lambda found, values: found is not None and int(found) < int(values[0]),
}


def fits(pod, labels):
    (term,) = pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return all(
        OPERATORS[rule["operator"]](labels.get(rule["key"]), rule["values"]) for rule in term["matchExpressions"]
    )


def discovered(gpu):
    labels = {"compute.major": gpu.capability[0], "compute.minor": gpu.capability[1], "memory": gpu.memory_mib}
    labels["product"] = gpu.smi_names[0].replace(" ", "-")
    return {f"nvidia.com/gpu.{key}": str(value) for key, value in labels.items()}


def deployment(*records, **choices):
    (found,) = of_kind(text_for("kubernetes", *records, **choices), "Deployment")
    return found


def predictor(**choices):
    (service,) = of_kind(text_for("kserve", **choices), "InferenceService")
    return service["spec"]["predictor"]


def selects(selector, workload):
    return selector.items() <= workload["spec"]["template"]["metadata"]["labels"].items()


@pytest.mark.parametrize("gpu", GPUS.values(), ids=GPUS)
def test_a_pod_fits_its_own_gpu_and_none_that_differs_in_capability_or_sms(gpu):
    pod = pod_of(deployment(record(gpu.name)))
    fitting = [other for other in GPUS.values() if fits(pod, discovered(other))]
    assert gpu in fitting
    assert {other.arm for other in fitting} == {gpu.arm}
    assert {(other.capability, other.sm_count) for other in fitting} == {(gpu.capability, gpu.sm_count)}


@pytest.mark.parametrize("gpu", GPUS.values(), ids=GPUS)
def test_sharing_a_gpu_changes_nothing_about_which_pods_fit_it(gpu):
    pod = pod_of(deployment(record(gpu.name)))
    for labels in map(discovered, GPUS.values()):
        shared = labels | {"nvidia.com/gpu.product": labels["nvidia.com/gpu.product"] + "-SHARED"}
        assert fits(pod, shared) == fits(pod, labels)


def test_gpu_pods_tolerate_the_taints_of_gpu_nodes_and_no_other():
    def tolerates(pod, key, value):
        alike = (
            one for one in pod["tolerations"] if (one["key"], one.get("effect", "NoSchedule")) == (key, "NoSchedule")
        )
        return any(one["operator"] == "Exists" or one["value"] == value for one in alike)

    (holder,) = of_kind(text_for("kubernetes", pre_pull=True), "DaemonSet")
    for pod in (pod_of(deployment()), pod_of(holder), predictor()):
        assert tolerates(pod, "nvidia.com/gpu", "present") and tolerates(pod, "sku", "gpu")
        assert not tolerates(pod, "sku", "database")


def test_a_list_of_gpus_gives_a_deployment_each_behind_one_service():
    labels = (f"l4:{GKE}=nvidia-l4", f"h100:{GKE}=nvidia-h100-80gb", f"h100:{GKE}=nvidia-h100-mega-80gb")
    text = text_for("kubernetes", record("h100"), record("l4"), node_label=labels, pre_pull=True)
    (service,), (h100, l4) = of_kind(text, "Service"), of_kind(text, "Deployment")
    assert service["metadata"]["name"] == "llama3-1-8b" and service["spec"]["type"] == "ClusterIP"
    assert selects(service["spec"]["selector"], h100) and selects(service["spec"]["selector"], l4)
    assert not selects(h100["spec"]["selector"]["matchLabels"], l4)
    assert not any(selects(service["spec"]["selector"], holder) for holder in of_kind(text, "DaemonSet"))
    assert fits(pod_of(l4), {GKE: "nvidia-l4"}) and not fits(pod_of(h100), {GKE: "nvidia-l4"})
    assert fits(pod_of(h100), {GKE: "nvidia-h100-mega-80gb"})


def test_deadlines_grow_with_the_image_and_each_covers_the_one_inside_it():
    def deadlines(engine):
        found = deployment(record(engine=engine), drain_seconds=90)
        (container,) = pod_of(found)["containers"]
        variables = {one["name"]: one["value"] for one in container["env"]}
        assert pod_of(found)["terminationGracePeriodSeconds"] > int(variables["TRTBAKE_DRAIN_SECONDS"]) + 15 + 5
        probe = container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"]
        return [int(variables["TRTBAKE_LOAD_TIMEOUT_SECONDS"]), probe, found["spec"]["progressDeadlineSeconds"]]

    small, large = deadlines(GB), deadlines(70 * GB)
    assert large == sorted(set(large)) and all(map(int.__lt__, small, large))


def test_room_for_joining_is_requested_and_gpus_are_limited():
    pod = pod_of(deployment(record(ranks=4, engine=140 * GB, split=True)))
    resources, volumes = pod["containers"][0]["resources"], {one["name"]: one["emptyDir"] for one in pod["volumes"]}
    assert size_of(resources["requests"]["ephemeral-storage"]) > size_of(volumes["join"]["sizeLimit"]) > 140 * GB
    assert resources["limits"]["nvidia.com/gpu"] == "4"
    assert volumes["shm"] == {"medium": "Memory", "sizeLimit": "2Gi"}


def memory_of(image, target="kubernetes"):
    (made, *_) = documents(text_for(target, image))
    (container,) = (made["spec"].get("predictor") or pod_of(made))["containers"]
    return [size_of(container["resources"][kind]["memory"]) / 2**30 for kind in ("requests", "limits")]


@pytest.mark.parametrize("target", ["kubernetes", "kserve"])
@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("warm_up", [None, "done"], ids=["engine", "pytorch"])
@pytest.mark.parametrize(("ranks", "expected"), [(1, [74.25, 80.5]), (4, [82, 96])])
def test_the_memory_request_covers_all_ranks_loading_at_once(target, split, warm_up, ranks, expected):
    image = record(ranks=ranks, engine=68 << 30, split=split)
    assert memory_of(replace(image, manifest=replace(image.manifest, warm_up=warm_up)), target) == expected


def test_a_cpu_image_asks_for_its_engine_and_the_cache_of_a_full_batch():
    image = record("cpu", engine=3 << 30)
    sizes = {"max_batch_size": 16, "max_seq_len": 2048, "kv_bytes_per_token": 1 << 17, "runtime_bytes_per_gpu": 0}
    assert memory_of(replace(image, manifest=replace(image.manifest, **sizes))) == [2.25 + 3 + 4, 21.5]


def test_a_roll_out_needs_no_spare_gpu():
    for strategy in (deployment()["spec"]["strategy"], predictor()["deploymentStrategy"]):
        assert strategy["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}


def test_more_objects_come_only_on_request():
    def kinds(**choices):
        return {one["kind"] for one in documents(text_for("kubernetes", **choices))} - {"Deployment", "Service"}

    assert kinds() == set()
    assert kinds(replicas=2) == {"PodDisruptionBudget"}
    assert kinds(max_replicas=3, pre_pull=True) == {"PodDisruptionBudget", "HorizontalPodAutoscaler", "DaemonSet"}
    assert "replicas" not in deployment(max_replicas=3)["spec"]


def test_an_open_service_without_a_key_gets_a_warning(capsys):
    text_for("kubernetes", service_type=ServiceType.LOAD_BALANCER, api_key_secret="key")
    assert "anyone" not in capsys.readouterr().err
    text_for("kubernetes", service_type=ServiceType.LOAD_BALANCER)
    assert "anyone who reaches the LoadBalancer" in capsys.readouterr().err


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize(
    ("choices", "port"), [({}, 8000), ({"api": Api.OPENAI}, 9000), ({"api_key_secret": "key"}, 9000)]
)
def test_kserve_routes_the_chosen_api_and_probes_the_gateway_where_it_can(mode, choices, port):
    (container,) = predictor(mode=mode, **choices)["containers"]
    assert container["ports"][0]["containerPort"] == port
    assert len(container["ports"]) == (1 if mode == Mode.KNATIVE else 4)
    probed = {container[f"{kind}Probe"]["httpGet"]["port"] for kind in ("startup", "readiness", "liveness")}
    assert probed == {port if mode == Mode.KNATIVE else 9000}


def test_knative_gets_no_field_that_it_refuses():
    (service,) = documents(text_for("kserve", mode=Mode.KNATIVE, any_node=True))
    fields = {*service["spec"]["predictor"]["containers"][0], *service["spec"]["predictor"]}
    assert not fields & {"affinity", "tolerations", "lifecycle", "terminationGracePeriodSeconds", "deploymentStrategy"}
    assert service["spec"]["predictor"]["minReplicas"] == 1
    assert "serving.knative.dev/progress-deadline" in service["metadata"]["annotations"]


def test_kserves_small_defaults_are_all_overridden():
    resources = predictor()["containers"][0]["resources"]
    assert {"cpu", "memory"} <= resources["limits"].keys() & resources["requests"].keys()


@pytest.mark.parametrize("mode", Mode)
def test_kserve_has_no_reason_to_add_its_agent(mode):
    """It does for a logger, a batcher, a `model` without storage, and a container that asks for it."""
    (service,) = documents(text_for("kserve", mode=mode))
    (container,) = service["spec"]["predictor"]["containers"]
    variables = {one["name"]: one["value"] for one in container["env"]}
    assert not service["spec"]["predictor"].keys() & {"model", "logger", "batcher"}
    assert container["name"] == "kserve-container" and container["image"].startswith("ghcr.io/org/llama3.1-8b")
    assert variables["PROTOCOL"] == "v2" and "MULTI_MODEL_SERVER" not in variables


RUNTIME_AND_MODEL_PATCH = """
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
spec:
  disabled: false
  nodeSelector: {pool: large}
  containers: [{name: kserve-container, env: [{name: EXTRA, value: "1"}]}]
---
kind: InferenceService
spec:
  predictor:
    serviceAccountName: models
    model: {protocolVersion: v2, resources: {limits: {cpu: "32"}}}
"""


def test_patches_of_a_runtime_and_a_model_still_reach_the_pod(tmp_path):
    (tmp_path / "patch.yaml").write_text(RUNTIME_AND_MODEL_PATCH)
    expected = predictor() | {"nodeSelector": {"pool": "large"}, "serviceAccountName": "models"}
    expected["containers"][0]["env"].append({"name": "EXTRA", "value": "1"})
    expected["containers"][0]["resources"]["limits"]["cpu"] = "32"
    assert predictor(patch=tmp_path / "patch.yaml") == expected


def test_a_patch_merges_by_name_and_removes_with_null(tmp_path):
    (tmp_path / "patch.yaml").write_text("""
kind: Deployment
spec:
  template:
    spec:
      affinity: null
      runtimeClassName: nvidia
      containers:
        - name: server
          env: [{name: TRTBAKE_DRAIN_SECONDS, value: "5"}, {name: EXTRA, value: "yes"}]
---
kind: Service
metadata: {name: llama3-1-8b, annotations: {internal: "true"}}
""")
    patched, service = documents(text_for("kubernetes", patch=tmp_path / "patch.yaml"))
    pod = pod_of(patched)
    variables = {one["name"]: one["value"] for one in pod["containers"][0]["env"]}
    assert "affinity" not in pod and pod["runtimeClassName"] == "nvidia" and pod["containers"][0]["image"]
    assert (variables["TRTBAKE_DRAIN_SECONDS"], variables["EXTRA"], len(variables)) == ("5", "yes", 3)
    assert service["metadata"]["annotations"] == {"internal": "true"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        ("", "is not a patch"),
        ("- a", "is not a patch"),
        ("kind: [", "is not valid YAML"),
        ("kind: Service\nmetadata: 1", "must be a mapping"),
        ("kind: Ingress", "there is no Ingress"),
        ("kind: Service\nmetadata: {name: other}", "there is no Service/other"),
    ],
)
def test_a_bad_patch_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "patch.yaml").write_text(content)
    with pytest.raises(Refused, match=message):
        text_for("kubernetes", patch=tmp_path / "patch.yaml")


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        *(({"name": name}, "not a valid Kubernetes name") for name in ("A", "a.b", "8b", "a-", "a" * 64, "", "a\n")),
        ({"name": "a" * 60}, "up to 49"),
        ({"namespace": "a_b"}, "--namespace"),
        ({"pull_secret": "a b"}, "--pull-secret"),
        ({"replicas": 2, "max_replicas": 2}, "above --replicas"),
        ({"node_label": ("nonsense",)}, "is not a label"),
        ({"node_label": ("a10:a=b",)}, "no image for `a10-24gb`"),
        ({"node_label": ("a=b",)}, "the same nodes"),
        ({"any_node": True}, "the same nodes"),
    ],
)
def test_refusals(choices, message):
    with pytest.raises(Refused, match=message):
        text_for("kubernetes", record("h100"), record("l4"), **choices)
