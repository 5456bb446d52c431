"""The served adapters of a bundle. None is part of the engine, so they come and go without a compile."""

import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from trtbake.bake.engine import engine_for
from trtbake.bake.inputs import Watch, pinned_in
from trtbake.cache import link_tree
from trtbake.compiler.executor import Executor
from trtbake.files import fingerprint, fresh_folder
from trtbake.image.description import IMAGE_FORMAT
from trtbake.model.adapter import Adapter
from trtbake.plan.parts import ENGINE, adapter_part
from trtbake.plan.plan import Plan
from trtbake.progress import step
from trtbake.recipe.inputs import adapter_key
from trtbake_server.manifest import AdapterRecord, adapter_id


def adapter_records(plan: Plan) -> list[AdapterRecord]:
    target = plan.target
    inputs, files = target.recipe.inputs, target.adapter_files
    return [
        AdapterRecord(
            name=name,
            id=adapter_id(name),
            source=inputs[adapter_key(name)].public_source,
            commit=adapter.snapshot.commit,
            license=adapter.snapshot.license,
            rank=adapter.rank,
            key=fingerprint([plan.engine_key, IMAGE_FORMAT, files[adapter_key(name)].contents]),
        )
        for name, adapter in target.adapters.items()
    ]


def add_adapters(bundle: Path, plan: Plan, executor: Executor, kept_parts: Collection[str] = ()) -> None:
    target, files = plan.target, plan.target.adapter_files
    for name, adapter in target.adapters.items():
        if (part := adapter_part(adapter_id(name))) in kept_parts:
            continue
        watch = Watch(pinned_in([files[adapter_key(name)]]))
        if not target.toolchain.merges_adapters:
            with step(f"Writing the adapter {name}"):
                target.toolchain.write_adapter(target, adapter, fresh_folder(bundle / part))
        else:
            link_tree(engine_for(_merged_copy(plan, adapter), executor) / ENGINE, bundle / part)
        for file, path in adapter.licence_files().items():
            shutil.copyfile(path, bundle / part / file)
        watch.require_untouched()


def _merged_copy(plan: Plan, adapter: Adapter) -> Plan:
    target = plan.target
    model = target.model.with_merged(adapter, own_tokenizer=False)
    return replace(plan, target=replace(target, recipe=target.recipe.changed({"adapters": None}), model=model))
