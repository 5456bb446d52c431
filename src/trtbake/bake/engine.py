"""Take a plan through the probe, the download and the compiler, into the engine cache."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from trtbake.bake import host, staging
from trtbake.bake.inputs import Watch, calibration_file, pinned_files
from trtbake.bake.libraries import libraries_for
from trtbake.cache import entry_path, exclusively, existing, publish
from trtbake.compiler.executor import COMPILE_FORMAT, Executor, Step
from trtbake.compiler.workspace import Workspace, platform_of
from trtbake.errors import TrtbakeError
from trtbake.files import fresh_folder, json_text, make_world_readable, write_atomically
from trtbake.model.draft import DRAFT_FOLDER
from trtbake.plan.plan import Plan
from trtbake.progress import say, warn
from trtbake_server.driver import Device


def preflight(plan: Plan, executor: Executor) -> tuple[Workspace, Sequence[Step], list[Device]]:
    """All that can be refused before a byte of the weights is downloaded."""
    target = plan.target
    toolchain = target.toolchain
    staging.check_source(target)
    workspace = Workspace(executor, entry_path("work", plan.engine_key), gpu=target.build_gpus > 0)
    write_atomically(workspace.folder / "job.json", json_text({"name": target.recipe.name}))
    devices = host.claim_gpus(plan, workspace) if workspace.gpu else []
    toolchain.check_platform(target.settings, platform := platform_of(executor))
    if folder := toolchain.compiling_libraries:
        workspace.libraries = libraries_for(toolchain, platform) / folder
    steps = toolchain.probe(target, plan.accepted, workspace)
    host.check_room(plan, workspace)
    return workspace, steps, devices


def engine_for(plan: Plan, executor: Executor) -> Path:
    """The cache entry for the plan's engine key, compiled now if it is missing or damaged."""
    key = plan.engine_key
    with exclusively("engines", key):
        if found := existing("engines", key):
            say(f"Using the cached engine {key[:12]}")
            return found
        workspace, steps, devices = preflight(plan, executor)
        watch = Watch(pinned_files(plan))
        try:
            _compile(plan, steps, workspace, watch)
        except (TrtbakeError, OSError):
            if not (touched := watch.touched()):
                raise
            warn(f"{touched} was touched during the build. If it still has its pinned content, the step is repeated.")
            _compile(plan, steps, workspace, Watch(pinned_files(plan)))
        record = {
            "format": COMPILE_FORMAT,
            "name": plan.target.recipe.name,
            "engine_key": key,
            "versions": platform_of(executor).versions,
            # An engine's own config.json doesn't say which GPU timed its kernels.
            "built_on": {**asdict(devices[0]), "uuid": ""} if devices else None,
        }
        (workspace.entry / "entry.json").write_text(json_text(record))
        make_world_readable(workspace.entry)
        entry = publish(workspace.entry, "engines", key)
        shutil.rmtree(workspace.folder, ignore_errors=True)
        return entry


def _compile(plan: Plan, steps: Sequence[Step], workspace: Workspace, watch: Watch) -> None:
    workspace.check_inputs = watch.require_untouched
    workspace.model = staging.stage(plan.target, workspace.folder / "staged")
    staging.copy_small_files(workspace.model, workspace.entry)
    if draft := plan.target.draft:
        files = draft.staged(fresh_folder(workspace.folder / "staged-draft"))
        workspace.model = workspace.model | {f"{DRAFT_FOLDER}/{name}": path for name, path in files.items()}
    workspace.calibration_file = calibration_file(plan)
    plan.target.toolchain.compile(plan.target, plan.accepted, steps, workspace)
    watch.require_untouched()
