"""Whether the machine that compiles is up to it: its GPU, its disk and its memory."""

import os
import shutil
from pathlib import Path

from trtbake.cache import scratch_folder
from trtbake.compiler.executor import Executor
from trtbake.compiler.workspace import Workspace
from trtbake.errors import Refused, TrtbakeError, disk_full
from trtbake.files import size_text
from trtbake.oci.docker import GPU_FIX
from trtbake.plan.plan import Plan
from trtbake.progress import warn
from trtbake.recipe import gpus
from trtbake.recipe.gpu_choice import host_devices
from trtbake.toolchains.design import Target
from trtbake_server.driver import Device, showing_only

WITHOUT_WARM_UP = "`build --no-warm-up` does without that, and each start then compiles the kernels."
# Set for a command that came through --ssh, to what the user called this machine.
DESTINATION_VARIABLE = "TRTBAKE_SSH_DESTINATION"
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"


def _has_nvidia_card() -> bool:
    """The bus lists a card whose driver is missing. Under WSL only the driver tells of one."""
    return bool(host_devices()) or any(
        (device / "vendor").read_text().startswith(NVIDIA_VENDOR)
        and (device / "class").read_text().startswith(DISPLAY_CLASS)
        for device in PCI_DEVICES.glob("*")
    )


def advice_without_gpu() -> str | None:
    """For a machine that no driver would help."""
    if _has_nvidia_card():
        return None
    if destination := os.environ.get(DESTINATION_VARIABLE):
        return f"{destination} has no NVIDIA GPU. Name a machine that has one with --ssh."
    return "This host has no NVIDIA GPU. Add --ssh USER@HOST to use a machine that has one."


def for_this_host(error: TrtbakeError) -> TrtbakeError:
    """The same failure, without the advice to install a driver for a card that is not there."""
    if GPU_FIX in error.fix and (advice := advice_without_gpu()):
        error.fix = error.fix.replace(GPU_FIX, f"{advice} An entry with `gpu: cpu` needs none.")
    return error


def visible_gpus(workspace: Workspace, target: Target | None = None) -> list[Device]:
    try:
        answer = workspace.ask("devices", None)
    except Refused as error:
        raise for_this_host(error) from None
    if not answer["devices"]:
        reason = answer.get("reason", "the driver lists none")
        fix = workspace.executor.no_gpu_fix
        if target and not target.toolchain.build_gpus(target.recipe.changed({"warm_up": False}).settings):
            fix += f" Only the warm-up needs one. {WITHOUT_WARM_UP}"
        raise for_this_host(Refused(f"compiling needs a GPU, and none is visible: {reason}", fix))
    return [Device.from_json(row) for row in answer["devices"]]


def claim_gpus(plan: Plan, workspace: Workspace) -> list[Device]:
    """The visible GPUs that are of the target's kind. The others are hidden from the compiler."""
    target, visible = plan.target, visible_gpus(workspace, plan.target)
    if not (suitable := [device for device in visible if target.gpu.is_like(device)]):
        found = gpus.identify(visible[0], target.recipe.described_gpus)
        raise Refused(
            f"the target is {target.gpu}, but the build GPU is {visible[0]}; an engine runs only on the kind "
            "of GPU that compiled it",
            f"Build on the target, or set `gpu: {found.name if found.smi_names else gpus.AUTO}`.",
        )
    if len(suitable) < target.build_gpus:
        needs = f"{target.build_gpus} x {target.gpu.name}"
        raise Refused(f"the warm-up loads the model on {needs}, and this host has {len(suitable)}", WITHOUT_WARM_UP)
    if len(suitable) < len(visible):
        workspace.environment |= showing_only(suitable)
    total = sum(device.memory_bytes for device in suitable)
    if plan.accepted.calibration and total < 2 * target.shape.parameters:
        warn(
            f"calibration runs the unquantized model of {size_text(2 * target.shape.parameters)}, and the GPUs "
            f"here have {size_text(total)}; it may be slow or fail"
        )
    return suitable


def require_serving_gpus(target: Target, executor: Executor, fix: str, *, must_compile: bool) -> None:
    """Compiling may take fewer GPUs. This refuses, before that, a host on which the result could not be started."""
    if not target.serving_gpus:
        return
    compiles_on_gpu = must_compile and target.build_gpus > 0
    try:
        with scratch_folder() as folder:
            count = sum(map(target.gpu.is_like, visible_gpus(Workspace(executor, Path(folder), gpu=True))))
    except Refused:
        if compiles_on_gpu:
            raise
        count = 0
    # With none that suits, compiling is what can't be done, and it has the better advice.
    if count < target.serving_gpus and (count or not compiles_on_gpu):
        needs = f"{target.serving_gpus} x {target.gpu.name}"
        if not count and (advice := advice_without_gpu()):
            fix = f"{fix} {advice}"
        raise Refused(f"verifying {target.recipe.name} needs {needs}, and this host has {count}", fix)


def check_room(plan: Plan, workspace: Workspace) -> None:
    memory = plan.accepted.memory
    written = sum(path.lstat().st_size for path in workspace.folder.rglob("*"))
    # Each of them writes about the engine's size: the checkpoint, and then the engine itself.
    needed = memory.engine_all_ranks * sum(step.writes_weights for step in plan.accepted.steps) - written
    if (free := shutil.disk_usage(workspace.folder).free) < needed:
        raise disk_full(f"{workspace.folder} has {size_text(free)} free, and compiling needs {size_text(needed)}")
    if (present := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")) < memory.build_host_memory:
        warn(
            f"this host has {size_text(present)} of memory, and the build may need "
            f"{size_text(memory.build_host_memory)}; add swap if it is killed"
        )
