"""Records of images that were never built, with the sizes of real models."""

import hashlib
import re
import subprocess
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


def environment_of(container, inherited=()):
    """As the kubelet makes it: $(NAME) is an earlier variable, if there is one, and $$ is one $."""
    variables = dict(inherited)

    def expanded(found):
        return variables.get(found[1], found[0]) if found[1] else "$"

    for one in container["env"]:
        variables[one["name"]] = re.sub(r"\$\$|\$\(([^)]+)\)", expanded, one.get("value", ""))
    return variables


def words_given(program, script, shell="bash"):
    """The arguments that a script gives to `program`, which is not run."""
    stub = f'{program}() {{ printf "%s\\0" "$@"; }}\n'
    printed = subprocess.run([shell], input=(stub + script).encode(), capture_output=True, check=True)
    assert not printed.stderr
    return printed.stdout.decode(errors="surrogateescape").split("\0")[:-1]


def header_command(text):
    """The arguments of the command in a file's header."""
    lines = text.split("\n")
    return words_given("trtbake", lines[lines.index("# This command makes it again:") + 1].removeprefix("#"))


def size_of(quantity):
    return int(quantity[:-2]) << {"Mi": 20, "Gi": 30}[quantity[-2:]]
