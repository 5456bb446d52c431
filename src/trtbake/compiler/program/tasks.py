"""Questions and small jobs for the base image. Each takes JSON and gives JSON."""

import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from trtbake.compiler.program.calibration import write_samples
from trtbake.compiler.program.llm_api import describe_llm_api, modelopt_configs
from trtbake.errors import Refused, TrtbakeError
from trtbake_server.driver import NoDriver, visible_devices

HELP_SECONDS = 600


def describe(_: None) -> dict[str, Any]:
    """Versions come from package metadata, since importing tensorrt_llm needs a GPU."""
    versions = {
        "triton_release": os.environ.get("NVIDIA_TRITON_SERVER_VERSION"),
        "triton": os.environ.get("TRITON_SERVER_VERSION"),
        "cuda": os.environ.get("CUDA_VERSION"),
        "tensorrt": _version("tensorrt") or os.environ.get("TRT_VERSION"),
        "tensorrt_llm": _version("tensorrt_llm"),
    }
    library = f"libpython{sysconfig.get_python_version()}.so.1.0"
    folders = [str(sysconfig.get_config_var("LIBDIR")), f"{sys.base_prefix}/lib"]
    folders.append(f"{folders[0]}/{sysconfig.get_config_var('MULTIARCH')}")
    return {
        "python": sys.version_info[:2],
        "machine": platform.machine(),
        "glibc": platform.libc_ver()[1],
        "shared_libpython": any(os.access(Path(folder, library), os.R_OK) for folder in folders),
        "versions": {name: version for name, version in versions.items() if version},
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def devices(_: None) -> dict[str, Any]:
    try:
        return {"devices": [asdict(device) for device in visible_devices()]}
    except NoDriver as error:
        return {"devices": [], "reason": str(error)}


def locate(places: list[str]) -> str | None:
    return next((place for place in places if shutil.which(place) or Path(place).is_file()), None)


def read(paths: list[str]) -> list[str | None]:
    return [Path(path).read_text() if Path(path).is_file() else None for path in paths]


def copy(folders: dict[str, str]) -> None:
    for source, target in folders.items():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))


def tool_help(tool: list[str]) -> dict[str, Any]:
    try:
        done = subprocess.run([*tool, "--help"], capture_output=True, timeout=HELP_SECONDS)
    except subprocess.TimeoutExpired:
        return {"status": None, "text": f"no answer in {HELP_SECONDS} s"}
    output = done.stdout if done.returncode == 0 else done.stdout + done.stderr
    return {"status": done.returncode, "text": output.decode(errors="replace")}


def model_types(_: None) -> list[str]:
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    return list(CONFIG_MAPPING_NAMES)


def tokenizer(folder: str) -> None:
    """Load the tokenizer as Triton's preprocessing will, and add tokenizer.json where the model has none."""
    from transformers import AutoTokenizer

    fix = "Check the model's tokenizer files. One saved by a newer transformers may need a newer `triton`."
    try:
        # Without consent the folder has neither code nor an auto_map, so this trusts nothing.
        loaded = AutoTokenizer.from_pretrained(folder, legacy=False, trust_remote_code=True)
    except Exception as error:
        raise Refused(f"the base image's transformers can't load the tokenizer: {error}", fix) from error
    if loaded.eos_token is None:
        raise Refused("the tokenizer has no end token", "Set `eos_token` in tokenizer_config.json.")
    if not (target := Path(folder, "tokenizer.json")).exists():
        if not loaded.is_fast:
            raise Refused("the tokenizer can't be converted to tokenizer.json", "Add that file to the model.")
        loaded.backend_tokenizer.save(str(target))


TASKS: dict[str, Callable[[Any], Any]] = {
    "calibration": write_samples,
    "copy": copy,
    "describe": describe,
    "devices": devices,
    "help": tool_help,
    "llm-api": describe_llm_api,
    "locate": locate,
    "model-types": model_types,
    "modelopt-configs": modelopt_configs,
    "read": read,
    "tokenizer": tokenizer,
}


def answer(task: str) -> None:
    try:
        reply = {"answer": TASKS[task](json.loads(Path("request.json").read_text()))}
    except TrtbakeError as error:
        reply = {"reason": error.reason, "fix": error.fix}
    Path("reply.json").write_text(json.dumps(reply))
