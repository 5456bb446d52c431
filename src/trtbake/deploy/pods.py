"""The parts of a pod that the Deployment, the InferenceService and the build Job share."""

from math import ceil

from trtbake.deploy.choices import Choices
from trtbake.deploy.documents import YamlObject
from trtbake.deploy.placement import GPU_RESOURCE, Placement
from trtbake.deploy.workload import JOIN_FOLDER, KEY_FOLDER, KEY_NAME, MIB, TEMPORARY_BYTES, Workload
from trtbake.image.description import PORTS, USER

NAME_LABEL = "app.kubernetes.io/name"
INSTANCE_LABEL = "app.kubernetes.io/instance"
MANAGED_BY = {"app.kubernetes.io/managed-by": "trtbake"}
PROBE_SECONDS = 5
HEALTH_PATHS = {"http": "/v2/health", "openai": "/health"}
# The token is of no use to these pods. A Service named trtbake would set variables that look like our own.
NO_CLUSTER_ACCESS = {"automountServiceAccountToken": False, "enableServiceLinks": False}

# A volume's source, by its name and the place where it is mounted.
Volumes = dict[tuple[str, str], YamlObject]


def quantity(size: int) -> str:
    mebibytes = ceil(size / MIB)
    return f"{mebibytes}Mi" if mebibytes % 1024 else f"{mebibytes // 1024}Gi"


def resource(api_version: str, kind: str, name: str, namespace: str | None, labels: dict[str, str]) -> YamlObject:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": labels | MANAGED_BY}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def restricted() -> YamlObject:
    """The restricted Pod Security profile. It is set on the container, as Knative refuses it on the pod."""
    user, group = map(int, USER.split(":"))
    return {
        "runAsNonRoot": True,
        "runAsUser": user,
        "runAsGroup": group,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def scratch_volumes(*, shared_memory_bytes: int) -> Volumes:
    return {
        ("shm", "/dev/shm"): {"emptyDir": {"medium": "Memory", "sizeLimit": quantity(shared_memory_bytes)}},
        ("tmp", "/tmp"): {"emptyDir": {}},
    }


def pod_around(container: YamlObject, volumes: Volumes, pull_secret: str | None) -> YamlObject:
    mounts = [
        {"name": name, "mountPath": path, **({} if "emptyDir" in source else {"readOnly": True})}
        for (name, path), source in volumes.items()
    ]
    common = {"securityContext": restricted(), "terminationMessagePolicy": "FallbackToLogsOnError"}
    return {
        "containers": [{**container, **common, **({"volumeMounts": mounts} if mounts else {})}],
        **({"volumes": [{"name": name, **source} for (name, _), source in volumes.items()]} if volumes else {}),
        **({"imagePullSecrets": [{"name": pull_secret}]} if pull_secret else {}),
    }


def variables(values: dict[str, str]) -> list[YamlObject]:
    """The kubelet would replace $(NAME) in a value, and makes one $ of two."""
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in values.items()]


def gpu_limit(count: int) -> dict[str, str]:
    return {GPU_RESOURCE: str(count)} if count else {}


def serving_resources(workload: Workload) -> YamlObject:
    return {
        "requests": {
            "cpu": str(workload.cores),
            "memory": quantity(workload.memory_request_bytes),
            "ephemeral-storage": quantity(TEMPORARY_BYTES + workload.join_bytes),
        },
        "limits": {"memory": quantity(workload.memory_limit_bytes), **gpu_limit(workload.gpus)},
    }


def _probes(workload: Workload, port: str) -> YamlObject:
    def probe(state: str, seconds_of_failure: int) -> YamlObject:
        return {
            "httpGet": {"path": f"{HEALTH_PATHS[port]}/{state}", "port": PORTS[port]},
            "periodSeconds": PROBE_SECONDS,
            "timeoutSeconds": PROBE_SECONDS,
            "successThreshold": 1,
            "failureThreshold": ceil(seconds_of_failure / PROBE_SECONDS),
        }

    return {
        "startupProbe": probe("ready", workload.start_seconds),
        "readinessProbe": probe("ready", 15),
        "livenessProbe": probe("live", 60),
    }


def serving_pod(
    workload: Workload, choices: Choices, placement: Placement, *, container: YamlObject, probed_port: str
) -> YamlObject:
    """`container` has what differs between platforms, such as its name and ports."""
    volumes = scratch_volumes(shared_memory_bytes=workload.shared_memory_bytes)
    if workload.join_bytes:
        volumes["join", JOIN_FOLDER] = {"emptyDir": {"sizeLimit": quantity(workload.join_bytes)}}
    if choices.api_key_secret:
        items = [{"key": KEY_NAME, "path": KEY_NAME}]
        volumes[KEY_NAME, KEY_FOLDER] = {"secret": {"secretName": choices.api_key_secret, "items": items}}
    container = {
        **container,
        "image": workload.image,
        # For `latest` the default is Always, which fails for an image that was loaded into the node.
        "imagePullPolicy": "IfNotPresent",
        "env": variables(workload.environment(with_key=bool(choices.api_key_secret))),
        **({"envFrom": [{"secretRef": {"name": choices.env_secret}}]} if choices.env_secret else {}),
        **_probes(workload, probed_port),
    }
    return pod_around(container, volumes, choices.pull_secret) | placement.pod_fields(workload.gpu)


def scrape_annotations() -> dict[str, str]:
    return {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(PORTS["openai"]),
        "prometheus.io/path": "/metrics",
    }


def replace_in_place() -> YamlObject:
    """The usual roll-out starts a new pod first, and would wait for ever where no GPU is spare."""
    return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}


def requests_per_replica(workload: Workload) -> int:
    """Where to scale: before the batch is full, as a new replica takes minutes."""
    return max(1, workload.manifest.max_batch_size * 3 // 4)
