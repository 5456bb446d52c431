"""Records of images that were never built, with the sizes of real models."""

import hashlib
from dataclasses import replace

from ruamel.yaml import YAML

from lab.manifests import MANIFEST
from trtbake.deploy.choices import Choices
from trtbake.deploy.names import Destination
from trtbake.deploy.render import render
from trtbake.image.record import ImageRecord
from trtbake.recipe import gpus
from trtbake_server.manifest import GpuRecord, ModelRecord, ServerRecord

GB = 10**9


def record(gpu="h100", *, name="llama3.1-8b", ranks=1, engine=16 * GB, split=False, registry="ghcr.io/org"):
    found = gpus.find(gpu, {})
    built_for = GpuRecord(found.name, list(found.capability), found.sm_count, found.memory_mib)
    manifest = replace(
        MANIFEST,
        name=name,
        served_names=[name],
        toolchain="cpu" if gpu == "cpu" else "trtllm",
        versions={},
        engine_key="key",
        model=ModelRecord("org/model", None, None, "LlamaForCausalLM", engine // 2),
        gpu=None if gpu == "cpu" else built_for,
        ranks=ranks,
        max_batch_size=64,
        default_max_tokens=256,
        guided_decoding=False,
        weights_bytes_per_gpu=engine // ranks,
        runtime_bytes_per_gpu=2 * GB,
        server=ServerRecord([], {}, None),
    )
    reference = f"{registry}/{name}:25.08-{found.name}-example"
    digest = f"sha256:{hashlib.sha256(reference.encode()).hexdigest()}"
    return ImageRecord(reference, digest, manifest, 20 * GB + engine, engine if split else 0)


def text_for(target, *records, **choices):
    return render(Destination(target), records or [record()], Choices(**choices))


def documents(text):
    """As kubectl and cloud-init read them."""
    reader = YAML(typ="safe", pure=True)
    reader.version = (1, 1)
    return list(reader.load_all(text))


def of_kind(text, kind):
    return [one for one in documents(text) if one["kind"] == kind]


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def size_of(quantity):
    return int(quantity[:-2]) << {"Mi": 20, "Gi": 30}[quantity[-2:]]
