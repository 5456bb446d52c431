"""The stand-in base of a release: filler layers, the shared root, libraries, and a thin layer of doubles."""

import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from standin import flags, xgrammar
from standin.libraries import libraries_layer
from standin.root import SITE, VENV, root_layer
from standin.templates import templates_of
from trtbake import assets
from trtbake.toolchains.cpu import apt_base
from trtbake.toolchains.nvidia.releases import RELEASES

HERE = Path(__file__).parent
REPOSITORY = "localhost/standin-tritonserver"
# As many as NVIDIA's image is assumed to have. They count towards the most that Docker runs.
LAYERS = 75
TRITON_VERSIONS = {"25.01": "2.54.0", "25.08": "2.60.0", "26.07": "2.71.0"}
OCI = "application/vnd.oci.image"
CREATED = "2025-01-01T00:00:00Z"


@dataclass(frozen=True)
class Blob:
    sha256: str
    content: bytes | Path

    @classmethod
    def of(cls, content):
        return cls(hashlib.sha256(content).hexdigest(), content)

    @property
    def digest(self):
        return f"sha256:{self.sha256}"

    @property
    def name(self):
        return f"blobs/sha256/{self.sha256}"

    def descriptor(self, kind):
        size = len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size
        return {"mediaType": f"{OCI}.{kind}", "digest": self.digest, "size": size}


def _json(document):
    return json.dumps(document).encode()


def _layer(files):
    """The same bytes for the same files. Scripts are executable."""
    folders = {str(folder) for name in files for folder in Path(name).parents[:-1]}
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name in sorted({*files, *folders}):
            member, content = tarfile.TarInfo(name), files.get(name, "")
            content = content.encode() if isinstance(content, str) else content
            member.type, member.size = tarfile.DIRTYPE if name in folders else tarfile.REGTYPE, len(content)
            member.mode = 0o755 if name in folders or content.startswith(b"#!") else 0o644
            archive.addfile(member, io.BytesIO(content))
    return Blob.of(buffer.getvalue())


def _llm_files():
    """The double of `LLM`, which the releases before TensorRT-LLM 1.2 don't get."""
    folder = HERE / "doubles/llm"
    files = {f"{SITE}/{path.relative_to(folder)}": path.read_text() for path in folder.glob("**/*.py")}
    files[f"{SITE}/tensorrt_llm/llmapi/arguments.py"] = (HERE / "llmapi.py").read_text()
    files[f"{SITE}/flashinfer_python-0.6.4.dist-info/METADATA"] = "Name: flashinfer-python\nVersion: 0.6.4\n"
    return files


def _release_files(release):
    def script(module, call):
        return f"#!/usr/bin/env python3\nfrom tensorrt_llm import {module}\n{module}.{call}\n"

    copies = {
        **{f"{SITE}/tensorrt_llm/{path.name}": path for path in (HERE / "doubles/tensorrt_llm").glob("*.py")},
        **{f"{SITE}/tensorrt_llm/{name}.py": HERE / f"{name}.py" for name in ("flags", "guides", "lookahead", "lora")},
        f"{SITE}/standin_cpu/convert.py": assets.PACKAGE / "compiler/cpu_convert.py",
        "opt/tritonserver/backends/tensorrtllm/model.py": HERE / "backend.py",
        "opt/nvidia/nvidia_entrypoint.sh": HERE / "nvidia_entrypoint.sh",
    }
    files = {name: path.read_text() for name, path in copies.items()}
    # The text comes from the CPU engine, under a name that the product's own copy can't shadow.
    for name in ("cpu/engine.py", "models/generation.py", "cpu/steering.py", "models/tensors.py"):
        source = (assets.SERVER_PACKAGE / name).read_text()
        files[f"{SITE}/standin_cpu/{Path(name).name}"] = re.sub(r"trtbake_server\.(cpu|models)", "standin_cpu", source)
    if version := xgrammar.VERSIONS.get(release.contract):
        files |= {f"{SITE}/{path.name}": path.read_bytes() for path in xgrammar.bindings(version, "3.12").glob("*.so")}
    files[f"{SITE}/tensorrt_llm/contract"] = release.contract
    files |= _llm_files() if release.tensorrt_llm >= (1, 2) else {}
    patch = int(release.name >= "26.04")
    versions = {"tensorrt_llm": "{}.{}.{}".format(*release.tensorrt_llm, patch), "tensorrt": release.tensorrt}
    for package, version in versions.items():
        files[f"{SITE}/{package}-{version}.dist-info/METADATA"] = f"Name: {package}\nVersion: {version}\n"
    for family in flags.FAMILIES:
        path = f"{release.converters.lstrip('/')}/{family}/convert_checkpoint.py"
        files[path] = script("convert", f"converter({family!r})")
    files["app/examples/quantization/quantize.py"] = script("convert", "quantize()")
    files[f"{VENV}/bin/trtllm-build"] = script("build", "main()")
    if release.name >= "25.05":
        files["app/examples/generate_xgrammar_tokenizer_info.py"] = script("grammar", "main()")
    for model, template in templates_of(release.contract).items():
        folder, code = f"app/all_models/inflight_batcher_llm/{model}", HERE / "models" / model / "model.py"
        files[f"{folder}/config.pbtxt"] = template
        files |= {f"{folder}/1/model.py": code.read_text()} if code.exists() else {f"{folder}/1/.tmp": ""}
    return files


def _settings(release):
    variables = {
        "NVIDIA_TRITON_SERVER_VERSION": release.name,
        "TRITON_SERVER_VERSION": TRITON_VERSIONS[release.contract],
        "CUDA_VERSION": f"{release.cuda}.0",
        # Otherwise every MPI_Init spends a second looking for network fabrics.
        "OMPI_MCA_pml": "ob1",
        # Spawned workers reach their parent only by TCP, and Open MPI passes over the loopback interface. So with no
        # network they fail as "Unreachable", unless mpirun is given OMPI_MCA_btl_tcp_if_include=lo.
        "OMPI_MCA_btl": "self,vader,tcp" if release.tensorrt_llm >= (1, 2) else "self,vader",
        # Each worker takes seconds to start. The tests of the gateway ask for several.
        "TRTBAKE_WORKERS": "1",
        "PATH": f"/opt/tritonserver/bin:/{VENV}/bin:{apt_base.PATH}",
    }
    return {
        "Env": [f"{name}={value}" for name, value in variables.items()],
        "WorkingDir": "/opt/tritonserver",
        "Entrypoint": ["/opt/nvidia/nvidia_entrypoint.sh"],
    }


def _archive_files(name, layers, settings):
    """An OCI layout for the containerd store, with the manifest.json that the classic store reads."""
    document = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "created": CREATED,
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [layer.digest for layer in layers]},
        "history": [{"created": CREATED, "created_by": f"stand-in layer {n + 1}"} for n in range(len(layers))],
    }
    config = Blob.of(_json(document))
    parts = {
        "config": config.descriptor("config.v1+json"),
        "layers": [one.descriptor("layer.v1.tar") for one in layers],
    }
    manifest = Blob.of(_json({"schemaVersion": 2, "mediaType": f"{OCI}.manifest.v1+json", **parts}))
    listed = manifest.descriptor("manifest.v1+json") | {"annotations": {"io.containerd.image.name": name}}
    return {
        "oci-layout": _json({"imageLayoutVersion": "1.0.0"}),
        "index.json": _json({"schemaVersion": 2, "manifests": [listed]}),
        "manifest.json": _json([{"Config": config.name, "RepoTags": [name], "Layers": [one.name for one in layers]}]),
        **{blob.name: blob.content for blob in (manifest, config, *layers)},
    }


def _load(docker, files):
    """Stream the archive, so that the root layer is not copied on disk first."""
    program = shutil.which("docker", path=docker.environment["PATH"])
    with tempfile.TemporaryFile("w+") as log:
        streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        with (
            subprocess.Popen([program, "load"], env=docker.environment, **streams) as loading,
            tarfile.open(fileobj=loading.stdin, mode="w|", bufsize=1 << 20, copybufsize=1 << 20) as archive,
        ):
            for name, content in files.items():
                with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
                    member = tarfile.TarInfo(name)
                    member.size = file.seek(0, io.SEEK_END)
                    file.seek(0)
                    archive.addfile(member, file)
        log.seek(0)
        # The containerd store reports a layer that it can't unpack, and exits 0.
        assert "error" not in (said := log.read()).lower() and loading.returncode == 0, said


def _loaded(docker):
    """The layers of each stand-in that the daemon has, by its name."""
    names = docker("image", "ls", "--format={{.Repository}}:{{.Tag}}", REPOSITORY).split()
    return {name: docker.inspect(name)["RootFS"]["Layers"] for name in names if not name.endswith(":<none>")}


def _libraries(release, with_torch):
    if release.tensorrt_llm < (1, 2):
        assert not with_torch, f"{release.name} has no PyTorch backend in the stand-in"
        return _layer({"var/standin/libraries": ""})
    path, sha256 = libraries_layer(with_torch)
    return Blob(sha256, path)


def build_standin(docker, release="25.08", *, with_torch=False):
    """Give the daemon this release's stand-in unless it has it, and return its name."""
    name, settings = f"{REPOSITORY}:{release}{'-torch' * with_torch}", _settings(RELEASES[release])
    path, sha256 = root_layer()
    # The fillers come first, so that a file is found without a search through all of them.
    shared = [*(_layer({f"var/standin/{n}": ""}) for n in range(LAYERS - 3)), Blob(sha256, path)]
    # With the settings in a layer, the layers alone tell whether a loaded image is this one.
    doubles = _layer({**_release_files(RELEASES[release]), "var/standin/settings": json.dumps(settings)})
    layers = [*shared, _libraries(RELEASES[release], with_torch), doubles]
    digests = [layer.digest for layer in layers]
    with FileLock(docker.folder / "standin.lock"):
        loaded = _loaded(docker)
        if loaded.get(name) != digests:
            common = max(n for n in range(LAYERS) if not n or any(one[:n] == digests[:n] for one in loaded.values()))
            present = {layer.name for layer in layers[:common]}
            files = _archive_files(name, layers, settings)
            _load(docker, {key: value for key, value in files.items() if key not in present})
    return name
