"""From image records and the user's choices to the text for one platform."""

import re
from collections.abc import Iterator, Sequence

from trtbake.deploy import cloud_init, compose, docker_run, kserve, kubernetes
from trtbake.deploy.choices import Choices, as_name, check_name
from trtbake.deploy.documents import yaml_text
from trtbake.deploy.environment import misspelt, parse_variables
from trtbake.deploy.header import header
from trtbake.deploy.names import CLUSTERS, Destination, Mode, ServiceType
from trtbake.deploy.patch import patched
from trtbake.deploy.placement import Placement
from trtbake.deploy.workload import Workload
from trtbake.errors import Refused, program
from trtbake.files import size_text
from trtbake.image.record import ImageRecord
from trtbake.progress import say, warn


def render(target: Destination, records: Sequence[ImageRecord], choices: Choices, entry: Sequence[str] = ()) -> str:
    """The whole text, or a refusal. What the user should know besides goes to stderr.

    `entry` is the start of a command line that finds the records in a catalogue. Without it, the header names the
    image by its digest, since its tag may move.
    """
    choices.check(target)
    variables = parse_variables(choices.env, target)
    workloads = [Workload(record, choices.drain_seconds, variables) for record in records]
    for workload in workloads:
        # Docker would take a leading hyphen for a flag, and Compose a dollar sign for a variable.
        if not re.fullmatch(r"[\w\[][\w./:@\[\]-]*", workload.image, re.ASCII):
            raise Refused(f"{workload.image!r} is not an image's name", "Write it as REGISTRY/REPOSITORY:TAG.")
    name = check_name(choices.name or as_name(records[0].manifest.name))
    images = [workload.image for workload in workloads]
    comment = header(images, [*(entry or ["deploy", *images]), "--to", target, *choices.arguments()])
    if target in CLUSTERS:
        text = comment + _for_cluster(target, name, workloads, choices)
    else:
        text = _for_host(target, name, workloads, choices, comment)
    for message in (*_warnings(workloads, choices), *misspelt(variables)):
        warn(message)
    for workload in workloads:
        say(f"A host needs about {size_text(workload.disk_bytes)} of free disk for {workload.record.reference}")
    return text


def _for_host(target: Destination, name: str, workloads: Sequence[Workload], choices: Choices, comment: str) -> str:
    if len(workloads) > 1:
        names = ", ".join(workload.gpu.name for workload in workloads)
        raise Refused(f"{name} has an image for each of {names}, and a host runs one", "Choose it with --gpu.")
    if target == Destination.COMPOSE:
        return comment + yaml_text([compose.project(name, workloads[0], choices)])
    if target == Destination.DOCKER:
        return comment + docker_run.command_text(name, workloads[0], choices)
    return cloud_init.user_data(name, workloads[0], choices, comment)


def _for_cluster(target: Destination, name: str, workloads: Sequence[Workload], choices: Choices) -> str:
    placement = Placement.parse(choices.node_label, [one.gpu for one in workloads], any_node=choices.any_node)
    platform = kserve if target == Destination.KSERVE else kubernetes
    objects = list(platform.manifests(name, workloads, choices, placement))
    restate = kserve.for_the_predictor if target == Destination.KSERVE else dict
    return yaml_text(patched(objects, choices.patch, restate) if choices.patch else objects)


def _warnings(workloads: Sequence[Workload], choices: Choices) -> Iterator[str]:
    for record in (workload.record for workload in workloads if not workload.record.digest):
        yield (
            f"{record.reference} was never pushed, so it is named by its tag, and only this host has it. "
            f"`{program()} build --push` gives it a digest."
        )
    if choices.service_type != ServiceType.CLUSTER_IP and not choices.api_key_secret:
        yield f"anyone who reaches the {choices.service_type} can use the model; --api-key-secret requires a key"
    if choices.mode == Mode.KNATIVE and not choices.any_node and (workloads[0].gpus or choices.node_label):
        yield (
            "Knative needs kubernetes.podspec-affinity and kubernetes.podspec-tolerations enabled in its "
            "config-features; --any-node leaves both fields out"
        )
