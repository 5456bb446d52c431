"""Small bundles and bases that have the real layout, and need no compiler and no Docker."""

import gzip
import io
import json
import random
import tarfile
from dataclasses import asdict, replace

import zstandard

from lab import manifests
from trtbake.cache import SEAL
from trtbake.image.description import LABEL, MANIFEST_LABEL
from trtbake.image.pack.packer import Packer
from trtbake.oci import formats
from trtbake.oci.folder import Folder
from trtbake.oci.image import read_image
from trtbake.oci.location import Location
from trtbake.plan.parts import PARTS
from trtbake_server import manifest

MB = 1_000_000
MANIFEST = replace(
    manifests.MANIFEST,
    name="sample",
    served_names=["sample"],
    toolchain="cpu",
    release="24.10",
    versions={},
    engine_key="e" * 64,
    model=manifest.ModelRecord("org/sample", None, "mit", "LlamaForCausalLM", 1),
    gpu=None,
    dtype="float32",
    max_batch_size=2,
    max_seq_len=64,
    max_num_tokens=64,
    max_prompt_tokens=63,
    default_max_tokens=16,
    guided_decoding=False,
    weights_bytes_per_gpu=1,
    runtime_bytes_per_gpu=0,
    kv_bytes_per_token=1,
    server=manifest.ServerRecord([], {}, None),
)
LABELS = {f"{LABEL}.toolchain": "cpu", MANIFEST_LABEL: json.dumps(asdict(MANIFEST))}


def sample_bundle(folder, *, engine_bytes=5 * MB + 3, seed=0):
    files = {
        "engine/rank0.engine": random.Random(seed).randbytes(engine_bytes),
        "engine/config.json": b"{}",
        "tokenizer/tokenizer.json": b"{}",
        "compiled/entry.json": b"{}",
        "compiled/templates/ensemble/config.pbtxt": b"${batch}",
        "licenses/LICENSE": b"Do as you like.",
        "lib/tool": b"#!/bin/sh\n",
        "lib/sample-1.2.dist-info/METADATA": b"Name: Sample\nVersion: 1.2\nLicense-Expression: MIT\n",
        f"lib/{'long-name-' * 15}/é.py": b"",
        "manifest.json": LABELS[MANIFEST_LABEL].encode(),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "lib/tool").chmod(0o700)
    for part in PARTS[:-1]:
        (folder / part).mkdir(exist_ok=True)
    return folder


def sample_base(path, *, size=100_000, seed=1):
    archive, member = io.BytesIO(), tarfile.TarInfo("system")
    with tarfile.open(fileobj=archive, mode="w") as writer:
        member.size = size
        writer.addfile(member, io.BytesIO(random.Random(seed).randbytes(size)))
    (folder := Folder(path)).check_writable()
    layer = folder.write(
        "application/vnd.docker.image.rootfs.diff.tar.gzip", gzip.compress(archive.getvalue(), mtime=0)
    )
    settings = {"Env": ["PATH=/bin", "A=b=c"], "Cmd": ["sh"], "WorkingDir": "/srv"}
    rootfs = {"type": "layers", "diff_ids": [formats.digest_of(archive.getvalue())]}
    config = folder.write(
        formats.CONFIG, formats.encode({"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs})
    )
    folder.put_manifest(
        formats.OciManifest.of(formats.DOCKER_MANIFEST, config=config.as_json(), layers=[layer.as_json()]), "base"
    )
    return read_image(Location(folder, "base"))


def packed(bundle, base, *, limit=2 * MB, **options):
    return Packer(bundle, base, LABELS, limit=limit, **options)


def unpack(packer, root):
    """Apply the added layers as a runtime would, and give the bundle's folder."""
    for layer in packer.layers:
        content = b"".join(layer.content())
        if layer.compressed:
            content = zstandard.decompress(content)
        assert formats.digest_of(content) == layer.digests.diff_id
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            archive.extractall(root, filter="fully_trusted")
    return root / manifest.ROOT.lstrip("/")


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != SEAL)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
