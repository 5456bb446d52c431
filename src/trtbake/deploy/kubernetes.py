"""A Deployment for each GPU behind one Service, and what may go with them."""

from collections.abc import Iterator, Sequence

from trtbake.deploy import monitoring, pods
from trtbake.deploy.choices import LONGEST_NAME, Choices, as_name, check_name
from trtbake.deploy.documents import YamlObject
from trtbake.deploy.names import ServiceType
from trtbake.deploy.placement import Placement
from trtbake.deploy.workload import Workload
from trtbake.image.description import PORTS

RUNNING_REQUESTS = "trtbake_requests_running"
# Nodes go on sending requests to a pod for a moment after it is told to stop.
UNROUTE_SECONDS = 5


def instances(name: str, workloads: Sequence[Workload], longest: int = LONGEST_NAME) -> dict[str, Workload]:
    """Each image by the name of its own objects."""
    suffixes = [f"-{as_name(workload.gpu.name)}" if len(workloads) > 1 else "" for workload in workloads]
    check_name(name, longest - max(map(len, suffixes)))
    return {name + suffix: workload for suffix, workload in zip(suffixes, workloads, strict=True)}


def manifests(name: str, workloads: Sequence[Workload], choices: Choices, placement: Placement) -> Iterator[YamlObject]:
    for instance, workload in instances(name, workloads).items():
        labels = {pods.NAME_LABEL: name, pods.INSTANCE_LABEL: instance}
        yield _deployment(labels, workload, choices, placement)
        if choices.max_replicas:
            yield _autoscaler(labels, workload, choices)
        yield from companions(labels, labels, workload, choices, placement)
    yield _service(name, choices)
    if choices.monitoring:
        yield from monitoring.manifests(name, workloads, choices, {"matchLabels": {pods.NAME_LABEL: name}})


def companions(
    labels: dict[str, str], selector: dict[str, str], workload: Workload, choices: Choices, placement: Placement
) -> Iterator[YamlObject]:
    """`selector` matches the serving pods."""
    if (choices.max_replicas or choices.replicas) > 1:
        # A pod that never got ready must not hold up a node's drain.
        spec = {"selector": {"matchLabels": selector}, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
        yield _resource("policy/v1", "PodDisruptionBudget", labels, choices, spec)
    if choices.pre_pull:
        yield _pre_pull(labels, workload, choices, placement)


def _resource(api_version: str, kind: str, labels: dict[str, str], choices: Choices, spec: YamlObject) -> YamlObject:
    return pods.resource(api_version, kind, labels[pods.INSTANCE_LABEL], choices.namespace, labels) | {"spec": spec}


def _deployment(labels: dict[str, str], workload: Workload, choices: Choices, placement: Placement) -> YamlObject:
    container = {
        "name": "server",
        "ports": [{"name": name, "containerPort": port} for name, port in PORTS.items()],
        "resources": pods.serving_resources(workload),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(UNROUTE_SECONDS)]}}},
    }
    pod = pods.serving_pod(workload, choices, placement, container=container, probed_port="openai")
    pod |= {**pods.NO_CLUSTER_ACCESS, "terminationGracePeriodSeconds": workload.stop_seconds + UNROUTE_SECONDS}
    spec = {
        # With an autoscaler, applying a number would undo its work.
        **({} if choices.max_replicas else {"replicas": choices.replicas}),
        "selector": {"matchLabels": labels},
        "strategy": pods.replace_in_place(),
        "progressDeadlineSeconds": workload.rollout_seconds,
        "template": {"metadata": {"labels": labels, "annotations": pods.scrape_annotations()}, "spec": pod},
    }
    return _resource("apps/v1", "Deployment", labels, choices, spec)


def _service(name: str, choices: Choices) -> YamlObject:
    ports = [{"name": port, "port": number, "targetPort": port} for port, number in PORTS.items()]
    if choices.service_type != ServiceType.CLUSTER_IP:
        ports = [port for port in ports if port["name"] != "metrics"]
    spec = {"type": choices.service_type.value, "selector": {pods.NAME_LABEL: name}, "ports": ports}
    return pods.resource("v1", "Service", name, choices.namespace, {pods.NAME_LABEL: name}) | {"spec": spec}


def _autoscaler(labels: dict[str, str], workload: Workload, choices: Choices) -> YamlObject:
    target = {"type": "AverageValue", "averageValue": str(pods.requests_per_replica(workload))}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": labels[pods.INSTANCE_LABEL]},
        "minReplicas": choices.replicas,
        "maxReplicas": choices.max_replicas,
        "metrics": [{"type": "Pods", "pods": {"metric": {"name": RUNNING_REQUESTS}, "target": target}}],
        # A replica is kept for at least as long as it would take to get it back. An hour is the API's limit.
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": min(workload.rollout_seconds, 3600)}},
    }
    return _resource("autoscaling/v2", "HorizontalPodAutoscaler", labels, choices, spec)


def _pre_pull(labels: dict[str, str], workload: Workload, choices: Choices, placement: Placement) -> YamlObject:
    """A container that only waits. While it runs, the kubelet does not collect the image."""
    container = {
        "name": "hold",
        "image": workload.image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sleep", "infinity"],
        # NVIDIA's base asks for every GPU, and a node whose default runtime is NVIDIA's would grant that.
        "env": pods.variables({"NVIDIA_VISIBLE_DEVICES": "void"}),
        "resources": {"requests": {"cpu": "1m", "memory": "16Mi"}, "limits": {"memory": "64Mi"}},
    }
    pod = pods.pod_around(container, {}, choices.pull_secret) | placement.pod_fields(workload.gpu)
    pod |= {**pods.NO_CLUSTER_ACCESS, "terminationGracePeriodSeconds": 1}
    # Labels of its own, so that no Service or budget counts these pods.
    own = {"dev.trtbake/pre-pull": labels[pods.INSTANCE_LABEL]}
    spec = {
        "selector": {"matchLabels": own},
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "100%"}},
        "template": {"metadata": {"labels": own}, "spec": pod},
    }
    return _resource("apps/v1", "DaemonSet", labels, choices, spec)
