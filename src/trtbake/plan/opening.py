"""Pin and open all that an entry names: its model or adapter, a base, served adapters and a draft."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from trtbake.errors import TrtbakeError
from trtbake.model.adapter import Adapter, is_adapter, open_adapter
from trtbake.model.draft import open_draft
from trtbake.model.model import Model, open_model
from trtbake.model.snapshot import BadModel
from trtbake.recipe.inputs import BASE_MODEL, SOURCE, SPECULATION, ModelInput, adapter_key
from trtbake.recipe.pinning import PinResolver, blame
from trtbake.toolchains.choice import automatic_backend


def model_of(resolver: PinResolver) -> Model:
    """A fault of `source` is raised as BadModel, and any other as a problem of its key."""
    recipe, inputs, adapters = resolver.recipe, resolver.recipe.inputs, {}
    model = _source(resolver, inputs[SOURCE])
    for name in recipe.settings.adapters:
        with _blaming(resolver, named := inputs[adapter_key(name)]):
            adapters[name] = open_adapter(resolver.model(named), named.folder)
    model = replace(model, adapters=adapters)
    if draft := inputs.get(SPECULATION):
        with _blaming(resolver, draft):
            pinned, snapshot = resolver.pins.models.get(SPECULATION), resolver.model(draft)
            model = replace(model, draft=open_draft(snapshot, draft.folder, locked=snapshot == pinned))
    if resolver.thorough and not resolver.locked:
        resolver.keep_only_models({*inputs, BASE_MODEL} if model.merged else inputs.keys() - {BASE_MODEL})
        resolver.keep(backend=automatic_backend(recipe, model))
    return model


def _source(resolver: PinResolver, named: ModelInput) -> Model:
    pinned, snapshot = resolver.pins.models.get(named.key), resolver.model(named)
    if not is_adapter(snapshot):
        return open_model(snapshot, named.folder, locked=snapshot == pinned)
    if named.key == BASE_MODEL:
        raise BadModel(f"{named.source} is itself an adapter", "Name a whole model as `base_model`.")
    adapter = open_adapter(snapshot, named.folder)
    return _base_of(resolver, adapter).with_merged(adapter)


def _base_of(resolver: PinResolver, adapter: Adapter) -> Model:
    stated = resolver.recipe.inputs.get(BASE_MODEL)
    base = stated or ModelInput(BASE_MODEL, *adapter.named_base(), None)
    with _blaming(resolver, base):
        try:
            return _source(resolver, base)
        except TrtbakeError as error:
            if not stated:
                error.fix += f" The adapter names {base.source} as its base: set `base_model` to use another."
            raise


@contextmanager
def _blaming(resolver: PinResolver, named: ModelInput) -> Iterator[None]:
    try:
        yield
    except BadModel as error:
        raise blame(resolver.recipe, named.key, error) from None
