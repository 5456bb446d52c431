"""The image's real entrypoint and Triton, as local processes, with the benchmark's backend for an engine."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import standin
from lab.manifests import MANIFEST
from lab.planning import plan_of, published
from standin import gpu
from trtbake import assets
from trtbake.bake.libraries import libraries_for
from trtbake.compiler.platform import Platform
from trtbake.compiler.program.tasks import describe
from trtbake.serve.endpoint import free_ports
from trtbake.toolchains.cpu.toolchain import CpuToolchain
from trtbake.toolchains.templates import fill_all
from trtbake_server.manifest import ServerRecord

NAME = "countdown"
BATCH = 256
# At this pace a full batch gets the 28,000 tokens/s of an H100.
STEP_MICROSECONDS = 9143
# The tokens before it are single bytes. From it on they are the words " 0", " 1" and so on.
FIRST_WORD = 256
# Llama 3.1's context. Together with one long token, it keeps a prompt's size alone from showing that it is too long.
CONTEXT, LONG_TOKEN = 131072, "=" * 128
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"


@dataclass(frozen=True)
class Server:
    ports: dict[str, int]
    worker: psutil.Process
    triton: psutil.Process


def _write_tokenizer(folder: Path) -> None:
    words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(f"Ġ{number}" for number in range(1000)), LONG_TOKEN]
    tokenizer = Tokenizer(models.BPE({word: token for token, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def write_native_model(root: Path) -> ServerRecord:
    config = (assets.SERVER_PACKAGE / "cpu/templates/tensorrt_llm/config.pbtxt").read_text()
    for old, new in {'"python"': f'"{NAME}"', "${triton_max_batch_size}": BATCH, "${decoupled_mode}": "true"}.items():
        config = config.replace(old, str(new))
    (root / "repository/tensorrt_llm/config.pbtxt").write_text(config)
    (folder := root / "backends" / NAME).mkdir(parents=True)
    library, source = folder / f"libtriton_{NAME}.so", Path(__file__).with_name("backend.cc")
    constants = [f"-DFIRST_WORD={FIRST_WORD}", f"-DSTEP_MICROSECONDS={STEP_MICROSECONDS}"]
    subprocess.run(["c++", "-O2", "-shared", "-fPIC", "-Wl,-z,nodelete", *constants, "-o", library, source], check=True)
    return ServerRecord([CpuToolchain.server.command[0], "--backend-directory={root}/backends"], {}, None)


def write_pytorch_model(root: Path) -> ServerRecord:
    """With the values of a real plan, on the CPU toolchain's Triton, over a double of `LLM` and of the driver."""
    plan = plan_of(published("Llama-3.1-8B-Instruct"), backend="pytorch", max_batch_size=BATCH, max_seq_len=CONTEXT)
    folder = root / "repository/tensorrt_llm"
    shutil.copytree(assets.SERVER_PACKAGE / "pytorch/templates/tensorrt_llm", folder, dirs_exist_ok=True)
    template = {"model": (folder / "config.pbtxt").read_text()}
    (folder / "config.pbtxt").write_text(fill_all(template, plan.accepted.triton_parameters)["model"])
    variables = {**CpuToolchain.server.environment, "PACED_FIRST_WORD": str(FIRST_WORD)}
    variables["PACED_STEP_MICROSECONDS"] = str(STEP_MICROSECONDS)
    variables["TRTBAKE_MODEL_PATH"] += f":{Path(standin.__file__).with_name('paced')}"
    variables["LD_LIBRARY_PATH"] += f":{gpu.install(root / 'driver')}"
    return replace(CpuToolchain.server, environment=variables)


def _write_bundle(root: Path, write_model: Callable[[Path], ServerRecord]) -> None:
    (root / "lib").symlink_to(libraries_for(CpuToolchain(), Platform.from_answer("this machine", describe(None))))
    for folder in ("entrypoint", "tokenizer", "repository/tensorrt_llm/1"):
        (root / folder).mkdir(parents=True)
    (root / "entrypoint/trtbake_server").symlink_to(assets.SERVER_PACKAGE)
    _write_tokenizer(root / "tokenizer")
    limits = {"max_batch_size": BATCH, "max_seq_len": CONTEXT, "max_prompt_tokens": CONTEXT - 1}
    manifest = replace(MANIFEST, served_names=[NAME], gpu=None, server=write_model(root), **limits)
    (root / "manifest.json").write_text(json.dumps(asdict(manifest)))


@contextmanager
def running(write_model: Callable[[Path], ServerRecord] = write_native_model) -> Iterator[Server]:
    """With one worker, and otherwise the default settings, access log included."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        _write_bundle(root := Path(folder), write_model)
        ports = free_ports()
        variables = {f"TRTBAKE_{name.upper()}_PORT": str(port) for name, port in ports.items()}
        variables |= {"TRTBAKE_HOST": "127.0.0.1", "TRTBAKE_WORKERS": "1"}
        command = [sys.executable, "-B", root / "entrypoint/trtbake_server"]
        with subprocess.Popen(command, env=os.environ | variables, stderr=log) as process:
            try:
                while "is ready" not in (text := Path(log.name).read_text()):
                    if process.poll() is not None:
                        raise SystemExit(text)
                    time.sleep(0.1)
                children = psutil.Process(process.pid).children()
                yield Server(ports, *sorted(children, key=lambda child: child.name() == "tritonserver"))
            finally:
                process.terminate()
