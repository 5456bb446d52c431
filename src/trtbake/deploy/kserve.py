"""An InferenceService whose predictor is the image's own container.

A predictor that names a runtime and no storage would be taken for a server of many models. KServe would then
add its agent, which an air-gapped cluster lacks, and through which Knative sends every request.
"""

from collections.abc import Iterator, Sequence

from trtbake.deploy import monitoring, pods
from trtbake.deploy.choices import LONGEST_NAME, Choices
from trtbake.deploy.documents import YamlObject
from trtbake.deploy.kubernetes import companions, instances
from trtbake.deploy.names import Api, Mode
from trtbake.deploy.placement import Placement
from trtbake.deploy.workload import Workload
from trtbake.errors import Refused
from trtbake.image.description import PORTS

# KServe now calls these Standard and Knative. It still reads the older names, and older releases know no others.
MODES = {Mode.RAW: "RawDeployment", Mode.KNATIVE: "Serverless"}
CONTAINER = "kserve-container"
POD_LABEL = "serving.kserve.io/inferenceservice"
# Knative lets a container declare one port, and gives it this name in the pod.
KNATIVE_PORT = "user-port"
# Knative's usual upper limit for a request. It is also the pod's grace period there.
KNATIVE_TIMEOUT_SECONDS = 600
# A ServingRuntime's fields that reach the pod, and those of a predictor's `model` that don't.
RUNTIME_POD_FIELDS = (
    *("containers", "volumes", "imagePullSecrets", "labels", "annotations", "hostIPC", "resourceClaims"),
    *("nodeSelector", "affinity", "tolerations", "schedulerName"),
)
RUNTIME_CHOICE_FIELDS = ("name", "modelFormat", "runtime", "runtimeVersion", "protocolVersion")


def manifests(name: str, workloads: Sequence[Workload], choices: Choices, placement: Placement) -> Iterator[YamlObject]:
    services = instances(name, workloads, LONGEST_NAME - len("-predictor"))
    for instance, workload in services.items():
        labels = {pods.NAME_LABEL: name, pods.INSTANCE_LABEL: instance}
        service = pods.resource("serving.kserve.io/v1beta1", "InferenceService", instance, choices.namespace, labels)
        service["metadata"]["annotations"] = _annotations(workload, choices)
        yield service | {"spec": {"predictor": _predictor(workload, choices, placement)}}
        yield from companions(labels, {POD_LABEL: instance}, workload, choices, placement)
    if choices.monitoring:
        selector = {"matchExpressions": [{"key": POD_LABEL, "operator": "In", "values": list(services)}]}
        only_port = KNATIVE_PORT if choices.mode == Mode.KNATIVE else None
        yield from monitoring.manifests(name, workloads, choices, selector, only_port)


def _pod(workload: Workload, choices: Choices, placement: Placement) -> YamlObject:
    # With a key, Triton's own port is locked, and the gateway passes /v2/ on.
    routed = "openai" if choices.api == Api.OPENAI or choices.api_key_secret else "http"
    ports: list[YamlObject] = [{"containerPort": PORTS[routed], "protocol": "TCP"}]
    if choices.mode == Mode.RAW:
        # The first port becomes port 80 of KServe's Service, and the others keep their numbers.
        order = sorted(PORTS, key=lambda name: name != routed)
        ports = [{"name": name, "containerPort": PORTS[name], "protocol": "TCP"} for name in order]
    # KServe fills in what is missing here with 1 CPU and 2 GiB.
    resources = pods.serving_resources(workload)
    resources["limits"]["cpu"] = str(4 * workload.cores)
    resources["requests"] |= pods.gpu_limit(workload.gpus)
    container = {"name": CONTAINER, "ports": ports, "resources": resources}
    # Only the gateway knows of a stalled engine, but Knative sends probes to the routed port, whichever they name.
    probed = routed if choices.mode == Mode.KNATIVE else "openai"
    pod = pods.serving_pod(workload, choices, placement, container=container, probed_port=probed)
    # KServe reads this to know the paths that a transformer or an inference graph must call.
    pod["containers"][0]["env"] += pods.variables({"PROTOCOL": "v2"})
    if choices.mode == Mode.KNATIVE and choices.any_node:
        pod.pop("tolerations", None)
    return pod


def _annotations(workload: Workload, choices: Choices) -> dict[str, str]:
    mode = {"serving.kserve.io/deploymentMode": MODES[choices.mode]}
    if choices.mode == Mode.RAW:
        return mode
    return mode | {"serving.knative.dev/progress-deadline": f"{workload.rollout_seconds}s"}


def _predictor(workload: Workload, choices: Choices, placement: Placement) -> YamlObject:
    predictor: YamlObject = {
        "minReplicas": choices.replicas,
        "maxReplicas": choices.max_replicas or choices.replicas,
        **pods.NO_CLUSTER_ACCESS,
        "annotations": pods.scrape_annotations(),
        **_pod(workload, choices, placement),
    }
    if choices.mode == Mode.RAW:
        stop = {"terminationGracePeriodSeconds": workload.stop_seconds}
        return predictor | stop | {"deploymentStrategy": pods.replace_in_place()}
    if (over := workload.stop_seconds - KNATIVE_TIMEOUT_SECONDS) > 0:
        fix = f"Add --drain-seconds {workload.drain_seconds - over}, or use --mode raw."
        raise Refused(f"the image drains for {workload.drain_seconds} s, and Knative would not wait that long", fix)
    scale = {"scaleMetric": "concurrency", "scaleTarget": pods.requests_per_replica(workload)}
    return predictor | scale | {"timeout": KNATIVE_TIMEOUT_SECONDS}


def for_the_predictor(patch: YamlObject) -> YamlObject:
    """Earlier releases wrote a ServingRuntime and a `model`. Patches of those change the same pod as they did."""
    if not isinstance(spec := patch.get("spec", {}), dict):
        return patch
    if patch["kind"] == "ServingRuntime":
        pod = {key: spec[key] for key in RUNTIME_POD_FIELDS if key in spec}
        return {"kind": "InferenceService", "metadata": patch.get("metadata", {}), "spec": {"predictor": pod}}
    predictor = spec.get("predictor")
    if not (isinstance(predictor, dict) and isinstance(model := predictor.get("model"), dict)):
        return patch
    container = {"name": CONTAINER} | {key: model[key] for key in model if key not in RUNTIME_CHOICE_FIELDS}
    moved = {"model": None, "containers": [container, *(predictor.get("containers") or ())]}
    return patch | {"spec": spec | {"predictor": predictor | moved}}
