"""The ConfigMap and the Job that build one image."""

from collections.abc import Sequence
from dataclasses import replace

from trtbake.deploy import pods
from trtbake.deploy.choices import as_name
from trtbake.deploy.documents import YamlObject
from trtbake.deploy.patch import patch_text
from trtbake.deploy.placement import Placement
from trtbake.deploy.workload import GIB, shared_memory_for
from trtbake.errors import Refused
from trtbake.files import fingerprint
from trtbake.image.source import SOURCE_VARIABLE, source_url
from trtbake.oci.reference import pinned
from trtbake.plan.plan import Plan
from trtbake.plan.resolve import base_images
from trtbake.recipe.pinning import PinResolver
from trtbake.ship.cluster import payload
from trtbake.ship.cluster.choices import ClusterChoices

GIVEN = "/trtbake"
WORK = "/work"
LOGINS = "/run/logins"
CONTAINER = "build"
# It includes the wait for a free GPU.
DEADLINE_SECONDS = 24 * 3600
KEPT_SECONDS = 24 * 3600
# A Job's name must fit in a label of 63 characters, between `build-` and the hash.
NAME_LENGTH = 46
# Besides the model: trtbake's libraries and the image's, and the server that verifies.
FIXED_DISK_BYTES = 4 * GIB
FIXED_MEMORY_BYTES = 4 * GIB


def objects_for(
    plan: Plan, resolver: PinResolver, choices: ClusterChoices, placement: Placement, arguments: Sequence[str]
) -> list[YamlObject]:
    """Their names hash their content, so asking again finds the Job that is already running."""
    target = plan.target
    if not target.recipe.registry:
        fix = "Set `registry` at the top of the catalogue."
        raise Refused(f"a Job pushes its image, and {target.recipe.name} has no registry", fix)
    images = base_images(target.recipe)
    digests = [resolver.image_digest(image) for image in images]
    # The plan's recipe has `auto` replaced, which must not be left to the node.
    config = payload.config_fields(replace(resolver, recipe=target.recipe), choices.claimed)
    build = ["build", target.recipe.name, f"--gpu={target.gpu.name}", "--executor=local", "--push", "--locked"]
    container = _container(plan, pinned(images[0], digests[0]), [*build, *arguments], choices)
    patch = patch_text(choices.patch) if choices.patch and choices.patch.is_file() else None
    scheduling = placement.pod_fields(target.gpu)
    identity = fingerprint([config, container, scheduling, choices.volume, choices.registry_secret, patch])
    name = f"build-{as_name(f'{target.recipe.name}-{target.gpu.name}')[:NAME_LENGTH].rstrip('-')}-{identity[:10]}"

    labels = {pods.NAME_LABEL: "trtbake-build", pods.INSTANCE_LABEL: name}
    pod = pods.pod_around(container, _volumes(name, plan, choices), choices.registry_secret)
    pod |= {**scheduling, **pods.NO_CLUSTER_ACCESS, "restartPolicy": "Never"}
    spec = {
        # A build that failed would fail again. One whose node was taken away is not counted, and starts anew.
        "backoffLimit": 0,
        "podFailurePolicy": {
            "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
        },
        "activeDeadlineSeconds": DEADLINE_SECONDS,
        "ttlSecondsAfterFinished": KEPT_SECONDS,
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return [
        pods.resource("v1", "ConfigMap", name, choices.namespace, labels) | config,
        pods.resource("batch/v1", "Job", name, choices.namespace, labels) | {"spec": spec},
    ]


def _container(plan: Plan, base: str, arguments: Sequence[str], choices: ClusterChoices) -> YamlObject:
    memory = plan.accepted.memory
    # Compiling may take fewer GPUs, but verifying serves the engine on all of its own.
    gpus = plan.target.serving_gpus
    environment = {
        "TRTBAKE_BASE_DIGEST": base.rpartition("@")[2],
        "TRTBAKE_CACHE": f"{WORK}/cache",
        # The pod's user has no entry in the base's passwd.
        "HOME": WORK,
        "USER": "trtbake",
        # NVIDIA's base holds pip to the versions that it ships.
        "PIP_CONSTRAINT": "",
        "PIP_NO_CACHE_DIR": "1",
        **({"DOCKER_CONFIG": LOGINS} if choices.registry_secret else {}),
        # A Job has no checkout to learn this from.
        **({SOURCE_VARIABLE: url} if (url := source_url(plan.target.recipe)) else {}),
    }
    requests = {
        "cpu": str(1 + gpus),
        "memory": pods.quantity(memory.build_host_memory + FIXED_MEMORY_BYTES),
        "ephemeral-storage": pods.quantity(plan.build_disk + FIXED_DISK_BYTES),
    }
    return {
        "name": CONTAINER,
        "image": base,
        "command": ["python3", "-I", f"{GIVEN}/start.py"],
        # Kubernetes would read $(NAME) as one of the container's variables.
        "args": [word.replace("$", "$$") for word in arguments],
        "workingDir": WORK,
        "env": pods.variables(environment),
        **({"envFrom": [{"secretRef": {"name": choices.env_secret}}]} if choices.env_secret else {}),
        "resources": {"requests": requests, **({"limits": pods.gpu_limit(gpus)} if gpus else {})},
    }


def _volumes(name: str, plan: Plan, choices: ClusterChoices) -> pods.Volumes:
    volumes = pods.scratch_volumes(shared_memory_bytes=shared_memory_for(plan.target.ranks))
    volumes["work", WORK] = {"emptyDir": {}}
    volumes["trtbake", GIVEN] = {"configMap": {"name": name}}
    if choices.registry_secret:
        items = [{"key": ".dockerconfigjson", "path": "config.json"}]
        volumes["logins", LOGINS] = {"secret": {"secretName": choices.registry_secret, "items": items}}
    if volume := choices.claimed:
        claim = {"claimName": volume.claim, "readOnly": True}
        volumes["models", str(payload.mount_path(volume))] = {"persistentVolumeClaim": claim}
    return volumes
