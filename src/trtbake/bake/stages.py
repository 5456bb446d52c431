"""The `weights` and `engine` stages."""

import argparse
import json
from pathlib import Path

from trtbake.bake import host
from trtbake.bake.compilation import Compilation, compiled_by
from trtbake.bake.engine import preflight
from trtbake.bake.inputs import pinned_files, pinned_in
from trtbake.bake.libraries import libraries_for
from trtbake.cache import link_tree
from trtbake.compiler.local import LocalExecutor
from trtbake.compiler.workspace import Workspace, platform_of
from trtbake.files import cache_root, fresh_folder
from trtbake.plan.notes import note_plan
from trtbake.plan.plan import Plan
from trtbake.plan.resolve import accepted_plans
from trtbake.recipe import catalogue, lock
from trtbake.recipe.gpus import AUTO
from trtbake.recipe.pinning import PinResolver
from trtbake.toolchains.choice import toolchain_for

NO_GPU_FIX = (
    "Plain `docker build` gives its steps no GPU. Use trtbake's `build {name}`, which compiles in a container "
    "that has one, or `buildah build --device nvidia.com/gpu=all`."
)


def _prepare(recipe_file: str, gpu: str, base: str) -> tuple[Plan, LocalExecutor]:
    loaded = catalogue.load(Path(recipe_file))
    (recipe,) = loaded.recipes.values()
    identity = base.rpartition("@")[2]
    executor = LocalExecutor(name=base, identity=identity, no_gpu_fix=NO_GPU_FIX.format(name=recipe.name))
    if toolchain_for(recipe.changed({"gpu": gpu})).build_gpus(recipe.for_gpu(gpu).settings):
        host.visible_gpus(Workspace(executor, fresh_folder(cache_root() / "tmp" / "gpu")))
    pins = lock.read(loaded.lock_path)[recipe.name]
    resolver = PinResolver(recipe, pins, thorough=True, writer=lock.Writer(loaded.lock_path))
    (plan,) = accepted_plans(resolver, None if gpu == AUTO else gpu)
    note_plan(plan)
    return compiled_by(plan, executor), executor


def fetch(recipe_file: str, gpu: str, base: str) -> None:
    """Get all that compiling needs, so that the next stage needs no network and no secret."""
    plan, executor = _prepare(recipe_file, gpu, base)
    preflight(plan, executor)
    libraries_for(plan.target.toolchain, platform_of(executor))
    pinned_files(plan)
    pinned_in(plan.target.adapter_files.values())
    (cache_root() / "arguments.json").write_text(json.dumps([recipe_file, gpu, base]))


def compile_bundle(output: Path) -> None:
    plan, executor = _prepare(*json.loads((cache_root() / "arguments.json").read_text()))
    link_tree(Compilation(plan, executor).bundle_to_serve_there(), output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    stages = parser.add_subparsers(dest="stage", required=True)
    fetching = stages.add_parser("fetch")
    fetching.add_argument("recipe")
    fetching.add_argument("--gpu", required=True)
    fetching.add_argument("--base", required=True)
    stages.add_parser("compile").add_argument("output", type=Path)
    arguments = parser.parse_args()
    if arguments.stage == "fetch":
        fetch(arguments.recipe, arguments.gpu, arguments.base)
    else:
        compile_bundle(arguments.output)
