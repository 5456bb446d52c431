"""A ServingRuntime that is the image, and an InferenceService on it."""

from collections.abc import Iterator, Sequence

from trtbake.deploy import pods
from trtbake.deploy.choices import LONGEST_NAME, Choices
from trtbake.deploy.documents import YamlObject
from trtbake.deploy.kubernetes import companions, instances
from trtbake.deploy.names import Api, Mode
from trtbake.deploy.placement import Placement
from trtbake.deploy.workload import Workload
from trtbake.image.description import PORTS

# KServe now calls these Standard and Knative. It still reads the older names, and older releases know no others.
MODES = {Mode.RAW: "RawDeployment", Mode.KNATIVE: "Serverless"}
# A format of our own, so that no other InferenceService is given this runtime, whose model is fixed.
MODEL_FORMAT = "trtbake"
POD_LABEL = "serving.kserve.io/inferenceservice"
# Knative's usual upper limit for a request. It is also the pod's grace period there.
KNATIVE_TIMEOUT_SECONDS = 600


def manifests(name: str, workloads: Sequence[Workload], choices: Choices, placement: Placement) -> Iterator[YamlObject]:
    for instance, workload in instances(name, workloads, LONGEST_NAME - len("-predictor")).items():
        labels = {pods.NAME_LABEL: name, pods.INSTANCE_LABEL: instance}
        runtime = pods.resource("serving.kserve.io/v1alpha1", "ServingRuntime", instance, choices.namespace, labels)
        yield runtime | {"spec": _runtime(workload, choices, placement)}
        service = pods.resource("serving.kserve.io/v1beta1", "InferenceService", instance, choices.namespace, labels)
        service["metadata"]["annotations"] = _annotations(workload, choices)
        yield service | {"spec": {"predictor": _predictor(instance, workload, choices)}}
        yield from companions(labels, {POD_LABEL: instance}, workload, choices, placement)


def _runtime(workload: Workload, choices: Choices, placement: Placement) -> YamlObject:
    # With a key, Triton's own port is locked, and the gateway passes /v2/ on.
    routed = "openai" if choices.api == Api.OPENAI or choices.api_key_secret else "http"
    ports: list[YamlObject] = [{"containerPort": PORTS[routed], "protocol": "TCP"}]
    if choices.mode == Mode.RAW:
        # The first port becomes port 80 of KServe's Service, and the others keep their numbers.
        order = sorted(PORTS, key=lambda name: name != routed)
        ports = [{"name": name, "containerPort": PORTS[name], "protocol": "TCP"} for name in order]
    container = {"name": "kserve-container", "ports": ports}
    # Knative sends its probes to the routed port, whichever they name.
    pod = pods.serving_pod(workload, choices, placement, container=container, probed_port=routed)
    if choices.mode == Mode.KNATIVE and choices.any_node:
        pod.pop("tolerations", None)
    return {
        "supportedModelFormats": [{"name": MODEL_FORMAT, "autoSelect": False}],
        "protocolVersions": ["v2"],
        "annotations": pods.scrape_annotations(),
        **pod,
    }


def _annotations(workload: Workload, choices: Choices) -> dict[str, str]:
    mode = {"serving.kserve.io/deploymentMode": MODES[choices.mode]}
    if choices.mode == Mode.RAW:
        return mode
    return mode | {"serving.knative.dev/progress-deadline": f"{workload.rollout_seconds}s"}


def _predictor(runtime: str, workload: Workload, choices: Choices) -> YamlObject:
    # Here and not in the runtime: KServe fills in what is missing here with 1 CPU and 2 GiB, and those would win.
    resources = pods.serving_resources(workload)
    resources["limits"]["cpu"] = str(4 * workload.cores)
    resources["requests"] |= pods.gpu_limit(workload.gpus)
    predictor: YamlObject = {
        "minReplicas": choices.replicas,
        "maxReplicas": choices.max_replicas or choices.replicas,
        **pods.NO_CLUSTER_ACCESS,
        "model": {"modelFormat": {"name": MODEL_FORMAT}, "runtime": runtime, "resources": resources},
    }
    if choices.mode == Mode.RAW:
        stop = {"terminationGracePeriodSeconds": workload.stop_seconds}
        return predictor | stop | {"deploymentStrategy": pods.replace_in_place()}
    scale = {"scaleMetric": "concurrency", "scaleTarget": pods.requests_per_replica(workload)}
    return predictor | scale | {"timeout": KNATIVE_TIMEOUT_SECONDS}
