"""Put together the folder that becomes /opt/trtbake."""

import json
import shutil
from dataclasses import asdict
from functools import cache
from pathlib import Path

from trtbake import assets
from trtbake.bake.adapters import adapter_records, add_adapters
from trtbake.bake.libraries import libraries_for, libraries_key
from trtbake.bake.shards import reshard
from trtbake.cache import SEAL, get_or_make, link_file, link_tree
from trtbake.compiler.executor import Executor
from trtbake.compiler.platform import Platform
from trtbake.errors import TrtbakeError
from trtbake.files import fingerprint, json_text, make_world_readable, write_atomically
from trtbake.image.description import IMAGE_FORMAT, licence_of, snapshots_of
from trtbake.model.draft import DRAFT_FOLDER
from trtbake.oci.formats import digest_of
from trtbake.plan.layers import limit_of
from trtbake.plan.parts import COMPILED, ENGINE, ENTRY_PARTS, room_in
from trtbake.plan.plan import Plan
from trtbake.recipe.inputs import BASE_MODEL, SOURCE, public_source
from trtbake.toolchains import templates
from trtbake.toolchains.interface import Serving, Toolchain
from trtbake_server import manifest

CHAT_TEMPLATE = "tokenizer/chat_template.jinja"
# The model's own file where `chat_template` has replaced it, and empty if it had none.
REPLACED_TEMPLATE = "replaced_chat_template.jinja"
# Settings that reach the bundle without passing through the design.
SERVING_SETTINGS = {
    "reasoning",
    "chat_template",
    "default_max_tokens",
    "served_names",
    "license",
    "checks",
    "streaming",
}


@cache
def _entrypoint_files() -> dict[str, str]:
    """They are copied into the bundle, and the lists of its libraries are among them."""
    return _digests_in(assets.SERVER_PACKAGE)


def _digests_in(folder: Path) -> dict[str, str]:
    return {str(path.relative_to(folder)): digest_of(path.read_bytes()) for path in assets.source_files(folder)}


def bundle_key(plan: Plan, runtime_identity: object) -> str:
    """A hash of what enters the bundle. It is known before anything is compiled."""
    target, design = plan.target, plan.accepted
    return fingerprint(
        {
            "engine": plan.engine_key,
            "runtime": runtime_identity,
            "format": IMAGE_FORMAT,
            "entrypoint": _entrypoint_files(),
            "server": asdict(target.toolchain.server),
            "name": target.recipe.name,
            "model": asdict(_model_record(plan)),
            "adapters": list(map(asdict, adapter_records(plan))),
            "speculation": design.speculation and asdict(design.speculation),
            "settings": target.settings.model_dump(include=SERVING_SETTINGS),
            "design": [asdict(design.limits), asdict(design.memory), design.triton_parameters],
            "shards": design.shards and [limit_of(target.recipe).size, design.runs_on],
        }
    )


def bundle_for(plan: Plan, entry: Path, executor: Executor, platform: Platform, key: str) -> Path:
    """The cached bundle around the engine in `entry`. Large files are links, so it takes almost no space."""

    def make(folder: Path) -> None:
        link_tree(libraries_for(plan.target.toolchain, platform), folder / "lib")
        add_adapters(folder, plan, executor)
        fill_bundle(folder, plan, entry, platform)

    return get_or_make("bundles", key, make)


def fill_bundle(folder: Path, plan: Plan, entry: Path, platform: Platform) -> None:
    """With all but the libraries and the adapters."""
    serving = plan.target.toolchain.serving(plan.target, plan.accepted, entry)
    for item in (item for item in entry.iterdir() if SEAL not in item.name):
        target = folder / item.name if item.name in ENTRY_PARTS else folder / COMPILED / item.name
        (link_tree if item.is_dir() else link_file)(item, target)
    for weights in (folder / ENGINE, folder / ENGINE / DRAFT_FOLDER) if plan.accepted.shards else ():
        reshard(weights, room_in(limit_of(plan.target.recipe).size))
    if template := plan.target.settings.chat_template:
        own = entry / CHAT_TEMPLATE
        (folder / COMPILED / REPLACED_TEMPLATE).write_bytes(own.read_bytes() if own.exists() else b"")
        write_atomically(folder / CHAT_TEMPLATE, template)
    _copy(assets.SERVER_PACKAGE, entrypoint := folder / "entrypoint" / assets.SERVER_PACKAGE.name)
    if _digests_in(entrypoint) != _entrypoint_files():
        raise TrtbakeError(f"{assets.SERVER_PACKAGE} changed during the build", "Build again. The engine is kept.")
    _write_repository(plan, serving, folder / "repository")
    versions = json.loads((entry / "entry.json").read_text())["versions"]
    (folder / "manifest.json").write_text(json_text(asdict(_manifest(plan, serving, versions, platform))))
    make_world_readable(folder)


def libraries_record(toolchain: Toolchain, platform: Platform) -> manifest.LibrariesRecord:
    key = fingerprint([libraries_key(toolchain, platform), IMAGE_FORMAT])
    return manifest.LibrariesRecord(key, [*platform.python], platform.machine, [*platform.glibc])


def restore_entry(folder: Path) -> None:
    """Turn a bundle's ENTRY_PARTS and COMPILED back into the cache entry that they came from."""
    if (replaced := folder / COMPILED / REPLACED_TEMPLATE).exists():
        replaced.replace(folder / CHAT_TEMPLATE)
        if not (folder / CHAT_TEMPLATE).stat().st_size:
            (folder / CHAT_TEMPLATE).unlink()
    for item in list((folder / COMPILED).iterdir()):
        item.rename(folder / item.name)
    (folder / COMPILED).rmdir()


def _copy(source: Path, target: Path) -> None:
    for path in assets.source_files(source):
        (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / path.relative_to(source))


def _write_repository(plan: Plan, serving: Serving, folder: Path) -> None:
    for models in serving.templates:
        _copy(models, folder)
    configs = {path.parent.name: path for path in sorted(folder.glob("*/config.pbtxt"))}
    texts = {model: path.read_text() for model, path in configs.items()}
    filled = templates.fill_all(texts, serving.triton_parameters, plan.target.settings.triton_parameters)
    for model, path in configs.items():
        path.write_text(filled[model])
        # Triton wants a version folder even where there is nothing to put in it.
        (path.parent / "1").mkdir(exist_ok=True)


def _model_record(plan: Plan) -> manifest.ModelRecord:
    target, snapshots = plan.target, snapshots_of(plan.target)
    base = snapshots.get(BASE_MODEL)
    return manifest.ModelRecord(
        source=target.recipe.public_source,
        commit=snapshots[SOURCE].commit,
        license=licence_of(target.recipe, snapshots),
        architecture=target.shape.architecture,
        parameters=target.shape.parameters,
        multimodal=target.shape.multimodal,
        base=public_source(base.source, target.model.folder) if base else None,
        base_commit=base.commit if base else None,
    )


def _manifest(plan: Plan, serving: Serving, versions: dict[str, str], platform: Platform) -> manifest.Manifest:
    target, memory = plan.target, plan.accepted.memory
    gpu, settings, toolchain = target.gpu, target.settings, target.toolchain
    card = manifest.GpuRecord(gpu.name, [*gpu.capability], gpu.sm_count, gpu.memory_mib, [*plan.accepted.runs_on])
    return manifest.Manifest(
        name=target.recipe.name,
        served_names=list(settings.served_names or [target.recipe.name]),
        toolchain=toolchain.name,
        release=target.release,
        versions=versions,
        engine_key=plan.engine_key,
        model=_model_record(plan),
        gpu=card if toolchain.serves_on_gpu else None,
        ranks=serving.ranks,
        **asdict(serving.precision),
        **asdict(serving.limits),
        max_prompt_tokens=serving.max_prompt_tokens,
        default_max_tokens=settings.default_max_tokens,
        streaming=settings.streaming,
        reasoning=settings.reasoning or "inline",
        guided_decoding=serving.guided_decoding,
        weights_bytes_per_gpu=memory.weights,
        runtime_bytes_per_gpu=memory.activations + memory.overhead + memory.adapters,
        kv_bytes_per_token=memory.kv_bytes_per_token_all_ranks,
        checks=[check.model_dump(exclude_none=True) for check in settings.checks],
        warm_up=serving.warm_up,
        libraries=libraries_record(toolchain, platform),
        adapters=adapter_records(plan),
        adapters_host_bytes=memory.adapters_host,
        speculation=plan.accepted.speculation,
        server=toolchain.server,
    )
