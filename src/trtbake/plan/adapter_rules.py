"""Whether the served adapters fit their base, and what is built for. `Model.with_merged` judges one that is merged."""

import re
from collections.abc import Iterator

from trtbake.errors import Problem, nearest_or_all
from trtbake.model.adapter import QUANTIZED_COPY, Adapter
from trtbake.model.adapter_fit import is_in_decoder_layer
from trtbake.model.architectures import TensorNames
from trtbake.model.quoting import some_of
from trtbake.model.snapshot import HUB_ID
from trtbake.recipe.inputs import adapter_key
from trtbake.toolchains.design import Target
from trtbake_server.manifest import adapter_id


def _beyond_plain_lora(adapter: Adapter) -> Iterator[str]:
    if adapter.settings.use_dora:
        yield "DoRA"
    if outside := [update.module for update in adapter.updates if not is_in_decoder_layer(update)]:
        yield f"LoRA outside the decoder's layers ({some_of(outside)})"
    if copies := {one.name: None for one in adapter.replacements if one.is_copy}:
        yield f"`modules_to_save` ({some_of(copies)})"
    elif saved := {one.name: None for one in adapter.replacements}:
        yield f"whole tensors, as for resized embeddings ({some_of(saved)})"


def each_fits_the_base(target: Target) -> Iterator[Problem]:
    for name, adapter in target.adapters.items():
        if reason := target.model.misfits[name]:
            named = adapter.settings.base_model_name_or_path
            fix = "Serve it from an entry whose `source` is the model that it was trained on."
            fix += f" It names {some_of([named])}." if named else ""
            yield Problem(adapter_key(name), f"the adapter is of another base: {reason}", fix)
        elif features := list(_beyond_plain_lora(adapter)):
            reason = f"a served adapter is plain LoRA, and this one has {' and '.join(features)}"
            yield Problem(adapter_key(name), reason, "Give it an entry of its own, and merge it as `source`.")


def _matrices(names: TensorNames) -> list[str]:
    return [*names.qkv, names.output, *names.mlp]


def within_what_is_built_for(target: Target) -> Iterator[Problem]:
    limit, listed = target.settings.max_adapter_rank, target.settings.adapter_modules or ()
    own = dict.fromkeys(_matrices(target.shape.layout.names))
    kinds = {
        name: dict.fromkeys(update.kind for update in adapter.updates if listed and is_in_decoder_layer(update))
        for name, adapter in target.adapters.items()
    }
    used = [kind for of_one in kinds.values() for kind in of_one]
    if unknown := [kind for kind in listed if kind not in (*own, *used, *_matrices(TensorNames()))]:
        yield Problem("adapter_modules", f"a layer has no matrix `{unknown[0]}`", nearest_or_all(unknown[0], own))
    for name, adapter in target.adapters.items():
        if adapter.rank > limit:
            yield Problem(
                adapter_key(name),
                f"its rank is {adapter.rank}, and the image is built for up to {limit}",
                "Raise `max_adapter_rank`, which compiles again.",
                candidates=[{"max_adapter_rank": max(other.rank for other in target.adapters.values())}],
            )
        if not unknown and (others := [kind for kind in kinds[name] if kind not in listed]):
            yield Problem(
                adapter_key(name),
                f"it changes {some_of(others, shown=7)}, which the image is not built for",
                "Extend `adapter_modules`, which compiles again.",
                candidates=[{"adapter_modules": list(dict.fromkeys([*listed, *used]))}],
            )


def names_are_free(target: Target) -> Iterator[Problem]:
    served, by_id = target.settings.served_names, dict[int, str]()
    for name in target.settings.adapters:
        if name in (served or [target.recipe.name]):
            reason = f"the model itself is served as `{name}`, " + (
                "by `served_names`" if served else "the entry's name"
            )
            yield Problem(adapter_key(name), reason, "Rename the adapter, or give the model other `served_names`.")
        elif (other := by_id.setdefault(adapter_id(name), name)) != name:
            reason = f"the backend knows an adapter by a hash of its name, and `{other}` has the same"
            yield Problem(adapter_key(name), reason, "Rename one of the two.")


def checks_name_served_adapters(target: Target) -> Iterator[Problem]:
    served = target.settings.adapters
    for name in dict.fromkeys(check.adapter for check in target.settings.checks):
        if name and name not in served:
            fix = (
                nearest_or_all(name, served) if served else "Add it to `adapters`, or remove `adapter` from the check."
            )
            yield Problem("checks", f"a check asks the adapter `{name}`, which is not among `adapters`", fix)


def _model_name(hub_id: str) -> str:
    """The same for a model, its mirrors and its quantized copies."""
    return QUANTIZED_COPY.sub("", hub_id).rpartition("/")[2].lower().removeprefix("meta-")


def each_was_trained_for_this_model(target: Target) -> Iterator[Problem]:
    """Shapes can't tell a model from its instruction-tuned sibling."""
    model, stray = target.model, target.model.stray_tokens
    template = target.settings.chat_template or (stray.template if stray else None)
    bases = {_model_name(model.snapshot.source), _model_name(target.recipe.source)}
    for name, adapter in target.adapters.items():
        if model.misfits[name]:
            continue
        named = adapter.settings.base_model_name_or_path or ""
        if not model.folder and re.fullmatch(HUB_ID, named) and _model_name(named) not in bases:
            reason = f"it names {some_of([named])} as its base, and is served on {model.snapshot.source}"
            fix = "If those are different weights, its answers will be worse. Serve it from an entry for its own base."
            yield Problem(adapter_key(name), reason, fix, severity="warning")
        if adapter.chat_template and template is not None and adapter.chat_template.strip() != template.strip():
            reason = "it has a chat template of its own, but its chats are written with the model's"
            fix = "If it was trained with its own, set that as `chat_template`, or merge it as `source`."
            yield Problem(adapter_key(name), reason, fix, severity="warning")


def problems(target: Target) -> Iterator[Problem]:
    """They run for every candidate change, before any toolchain sizes the target."""
    yield from checks_name_served_adapters(target)
    if target.settings.adapters:
        yield from names_are_free(target)
        yield from each_fits_the_base(target)
        yield from within_what_is_built_for(target)
        yield from each_was_trained_for_this_model(target)
