"""Checks and jobs in NVIDIA's image that don't depend on the backend."""

import re
import shutil
from collections.abc import Collection
from platform import machine

from trtbake.compiler.executor import ENTRY_DIR, WORK_DIR
from trtbake.compiler.platform import Platform
from trtbake.compiler.workspace import Workspace
from trtbake.errors import Refused
from trtbake.progress import warn
from trtbake.toolchains.design import EngineDesign, Target
from trtbake.toolchains.nvidia.releases import Release, Version

TRITON = "/opt/tritonserver/bin/tritonserver"
ENTRYPOINT = "/opt/nvidia/nvidia_entrypoint.sh"
CALIBRATION_DIR = f"{WORK_DIR}/calibration"
USE_NVIDIAS = "Use NVIDIA's YY.MM-trtllm-python-py3 image, or an unchanged mirror of it."


def flags(**values: object) -> list[str]:
    """`--name value` for each value that is not None."""
    return [word for name, value in values.items() if value is not None for word in (f"--{name}", str(value))]


def installed_version(release: Release, platform: Platform) -> Version:
    """Of TensorRT-LLM, in a base that proves to be the release."""
    if not (installed := platform.versions.get("tensorrt_llm")):
        raise Refused(f"{platform.name} has no tensorrt_llm package, so it can't build engines", USE_NVIDIAS)
    if (found := platform.versions.get("triton_release", release.name)) != release.name:
        raise Refused(
            f"{platform.name} is Triton {found}, but the plan is for {release.name}",
            f'Set `triton: "{found}"`, or name the {release.name} image.',
        )
    major, minor = map(int, re.findall(r"\d+", f"{installed}.0")[:2])
    if (major, minor) != release.tensorrt_llm:
        warn(f"{platform.name} has TensorRT-LLM {installed}, which is not the one listed for {release.name}")
    return major, minor


def require_target_cpu(target: Target) -> None:
    """An H100 NVL passes for a GH200's GPU, and some builds need no GPU. But an image is for the CPU that built it."""
    if target.gpu.arm and machine() != "aarch64":
        raise Refused(
            f"{target.gpu.name} has an Arm CPU, and an image that is built here is for {machine()}",
            "Build on the target.",
        )


def lacks_own_code(target: Target) -> bool:
    """Without consent the model's own code is left out, which works only if the base has the model."""
    return target.model.has_remote_code and not target.runs_remote_code


def require_model_type(target: Target, known: Collection[str]) -> None:
    if (model_type := target.model.config.get("model_type")) not in known:
        raise Refused(
            f"this model runs code from its repository: the base image's transformers has no `{model_type}`",
            "Read that code, set `trust_remote_code: true`, and pin `revision`. A newer `triton` may not need it.",
        )


def complete_tokenizer(workspace: Workspace) -> None:
    workspace.ask("tokenizer", f"{ENTRY_DIR}/tokenizer", title="Loading the tokenizer as Triton will")


def write_calibration_text(design: EngineDesign, workspace: Workspace, *, least_rows: int = 0) -> None:
    """Into CALIBRATION_DIR. For a tool that needs `least_rows`, the rows are repeated."""
    if not (asked := design.calibration) or not (data := workspace.calibration_file):
        return
    shutil.copyfile(data, workspace.folder / f"samples{data.suffix}")
    request = {
        "input": f"{WORK_DIR}/samples{data.suffix}",
        "output": CALIBRATION_DIR,
        "column": asked.column,
        "samples": asked.samples,
        "at_least": max(asked.samples, least_rows) if least_rows else 0,
    }
    if (rows := workspace.ask("calibration", request)) < asked.samples:
        warn(f"{asked.source} has only {rows} usable rows, and {asked.samples} were asked for")
