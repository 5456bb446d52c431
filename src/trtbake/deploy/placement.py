"""Which nodes a pod may run on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from trtbake.deploy.choices import DNS_LABEL
from trtbake.deploy.documents import YamlObject
from trtbake.errors import Refused, nearest_or_all
from trtbake.recipe.gpus import CPU, GPUS, OTHER_NAMES, Gpu
from trtbake_server.driver import MEMORY_TOLERANCE

GPU_RESOURCE = "nvidia.com/gpu"
AKS_TOLERATION = {"key": "sku", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"}
_WORD = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
NODE_LABEL = re.compile(
    rf"(?:(?P<gpu>[-\w.]+):)?(?P<key>(?:{DNS_LABEL}(?:\.{DNS_LABEL})*/)?{_WORD})=(?P<value>{_WORD})", re.ASCII
)


@dataclass(frozen=True)
class NodeLabel:
    # None for every GPU.
    gpu: str | None
    key: str
    value: str


@dataclass(frozen=True)
class Placement:
    labels: Sequence[NodeLabel] = ()
    any_node: bool = False

    @classmethod
    def parse(cls, texts: Sequence[str], gpus: Sequence[Gpu], *, any_node: bool) -> "Placement":
        if texts and any_node:
            raise Refused("--node-label and --any-node contradict each other", "Give one of them.")
        names = list(dict.fromkeys(gpu.name for gpu in gpus))
        labels = [_parse_label(text, names) for text in texts]
        kinds = [name for name in names if name != CPU.name]
        if len(kinds) > 1 and (any_node or (labels and not any(label.gpu for label in labels))):
            raise Refused(
                f"the images for {', '.join(kinds)} would be sent to the same nodes",
                f"Give each its own, as in --node-label {kinds[0]}:KEY=VALUE, or choose one with --gpu.",
            )
        return cls(labels, any_node)

    def pod_fields(self, gpu: Gpu) -> YamlObject:
        wanted: dict[str, list[str]] = {}
        for label in self.labels:
            if label.gpu in (None, gpu.name):
                wanted.setdefault(label.key, []).append(label.value)
        rules = [_rule(key, "In", *values) for key, values in wanted.items()]
        fields: YamlObject = {}
        if gpu != CPU:
            fields["tolerations"] = [{"key": GPU_RESOURCE, "operator": "Exists"}, AKS_TOLERATION]
            rules = rules or ([] if self.any_node else _discovered_labels(gpu))
        if rules:
            terms = {"nodeSelectorTerms": [{"matchExpressions": rules}]}
            fields["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        return fields


def _parse_label(text: str, gpu_names: Sequence[str]) -> NodeLabel:
    if not (found := NODE_LABEL.fullmatch(text)):
        fix = "Write KEY=VALUE or GPU:KEY=VALUE, as in cloud.google.com/gke-accelerator=nvidia-l4."
        raise Refused(f"--node-label: `{text}` is not a label", fix)
    gpu = found["gpu"] if found["gpu"] in gpu_names else OTHER_NAMES.get(found["gpu"], found["gpu"])
    if gpu and gpu not in gpu_names:
        raise Refused(f"--node-label: there is no image for `{gpu}`", nearest_or_all(gpu, gpu_names))
    return NodeLabel(gpu, found["key"], found["value"])


def _rule(key: str, operator: str, *values: object) -> YamlObject:
    return {"key": key, "operator": operator, "values": [str(value) for value in values]}


def _discovered_labels(gpu: Gpu) -> list[YamlObject]:
    """Rules on the labels of NVIDIA's GPU feature discovery."""
    least, most = (int(gpu.memory_mib * (1 + sign * MEMORY_TOLERANCE)) for sign in (-1, 1))
    rules = [
        _rule(f"{GPU_RESOURCE}.compute.major", "In", gpu.capability[0]),
        _rule(f"{GPU_RESOURCE}.compute.minor", "In", gpu.capability[1]),
        _rule(f"{GPU_RESOURCE}.memory", "Gt", least),
        _rule(f"{GPU_RESOURCE}.memory", "Lt", most),
    ]
    arm = GPUS.get(gpu.name, gpu).arm  # An image's record does not say.
    # No label gives the number of SMs, in which alone an H100 PCIe differs from an SXM one. A card may
    # have names that the table lacks, so the others are ruled out instead of this one being asked for.
    lookalikes = [
        name.replace(" ", "-") + sharing
        for other in GPUS.values()
        if other.capability == gpu.capability and least < other.memory_mib < most
        # An H100 NVL differs from a GH200 only in the CPU beside it.
        if (other.sm_count, other.arm) != (gpu.sm_count, arm)
        for name in other.smi_names
        for sharing in ("", "-SHARED")
    ]
    return [*rules, _rule(f"{GPU_RESOURCE}.product", "NotIn", *lookalikes)] if lookalikes else rules
