"""A model as the planner sees it: its pinned files, and what is known of their contents."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from trtbake.model import adapter_tokenizer, fetch, selection
from trtbake.model.adapter import UNQUANTIZED_BASE, Adapter
from trtbake.model.adapter_fit import misfit
from trtbake.model.config import Config
from trtbake.model.contents import Source, plan_may_ask_hub, stray_tokens
from trtbake.model.draft import Draft
from trtbake.model.formats import Prequantized as Prequantized
from trtbake.model.formats import read_format
from trtbake.model.merge import Merge
from trtbake.model.shape import Shape, read_shape
from trtbake.model.snapshot import BadModel, Snapshot
from trtbake.model.tensors import has_known_tensors
from trtbake.model.tokens import StrayTokens
from trtbake.model.weights import UNQUANTIZED_TYPES, Comparison, StoredBytes, Weights

DESCRIBING_FILES = ("config.json", "tokenizer_config.json", *selection.QUANTIZATION_FILES)


@dataclass(frozen=True)
class Model:
    snapshot: Snapshot
    # None for a model on the Hub.
    folder: Path | None
    config: Config
    tokenizer_config: Config
    shape: Shape
    prequantized: Prequantized | None
    # Each is None until its files have been read.
    weights: Weights | None = None
    stray_tokens: StrayTokens | None = None
    # The adapter that is merged into these files before anything converts them. The fields above describe the result.
    merged: Adapter | None = None
    # What it is merged into, and whether its tokenizer and chat template replace the base's.
    unmerged: "Model | None" = None
    own_tokenizer: bool = False
    # What is served beside it.
    adapters: Mapping[str, Adapter] = field(default_factory=dict)
    draft: Draft | None = None

    def with_merged(self, adapter: Adapter, *, own_tokenizer: bool = True) -> "Model":
        """Without `own_tokenizer` the base's stays, whatever the adapter brings. The base may be a merge itself."""
        self._refuse_as_base(adapter)
        merge, settings = Merge(adapter, self.shape), self.tokenizer_config
        model = replace(
            self,
            config=(config := merge.config(self.config)),
            shape=read_shape(config),
            tokenizer_config=adapter_tokenizer.tokenizer_config(settings, adapter) if own_tokenizer else settings,
            weights=self.weights and merge.weights(self.weights),
            merged=adapter,
            unmerged=self,
            own_tokenizer=own_tokenizer,
        )
        return replace(model, stray_tokens=model._stray_tokens(may_ask_hub=False))

    def _refuse_as_base(self, adapter: Adapter) -> None:
        name, tensors = self.snapshot.source, (self.weights.files.values() if self.weights else ())
        is_packed = any(
            tensor.dtype not in UNQUANTIZED_TYPES and tensor_name.endswith("weight")
            for shard in tensors
            for tensor_name, tensor in shard.items()
        )
        if self.prequantized or is_packed:
            how = f" ({self.prequantized.method})" if self.prequantized else ""
            raise BadModel(f"the base {name} is quantized{how}, so no adapter can be merged into it", UNQUANTIZED_BASE)
        if any(file.endswith(".bin") for file in self.weight_files):
            reason = f"the base {name} has only pickled weights, which can't be read without running them"
            raise BadModel(reason, "Set `base_model` to a copy of it in safetensors, as `save_pretrained` writes it.")
        if difference := self.misfit(adapter):
            raise BadModel(
                f"the adapter is not of the base {name}: {difference}",
                "Set `base_model` to the model that it was trained on. If training added tokens, save the adapter "
                "with `save_embedding_layers=True`.",
            )

    def misfit(self, adapter: Adapter) -> str | None:
        return misfit(adapter, self.shape, self.config, self.weights)

    @cached_property
    def misfits(self) -> dict[str, str | None]:
        """Of the served adapters, by name."""
        return {name: self.misfit(adapter) for name, adapter in self.adapters.items()}

    @property
    def merges(self) -> list[Adapter]:
        """All adapters that are merged into the files, in their order."""
        return [*self.unmerged.merges, self.merged] if self.unmerged and self.merged else []

    @cached_property
    def comparison(self) -> Comparison | None:
        """None also for an architecture or a kind of quantization whose tensors are not known."""
        source = self.prequantized
        if not self.weights or not self.shape.layout.laid_out or (source and not has_known_tensors(source)):
            return None
        return Comparison(self.weights, self.shape, self.config, source.method if source else None)

    @cached_property
    def stored_bytes(self) -> StoredBytes | None:
        return self.weights.stored_bytes(self.shape.layers) if self.weights else None

    def with_contents(self, *, may_ask_hub: bool) -> "Model":
        if self.unmerged and self.merged:
            base = self.unmerged.with_contents(may_ask_hub=may_ask_hub)
            model = base.with_merged(self.merged, own_tokenizer=self.own_tokenizer)
            return replace(model, adapters=self.adapters, draft=self.draft)
        weights = Source(self.snapshot, self.folder, may_ask_hub).weights()
        return replace(self, weights=weights, stray_tokens=self._stray_tokens(may_ask_hub=may_ask_hub))

    def _stray_tokens(self, *, may_ask_hub: bool) -> StrayTokens | None:
        return stray_tokens(self._sources(may_ask_hub=may_ask_hub), self.tokenizer_config, self.shape.vocabulary)

    def _sources(self, *, may_ask_hub: bool) -> dict[str, Source]:
        """Where each file comes from. An adapter's small files may always be fetched."""
        if not (self.unmerged and (adapter := self.merged)):
            return dict.fromkeys(self.snapshot.files, Source(self.snapshot, self.folder, may_ask_hub))
        sources = self.unmerged._sources(may_ask_hub=may_ask_hub)
        if not self.own_tokenizer:
            return sources
        kept = {name: sources[name] for name in adapter_tokenizer.kept_files(sources, adapter)}
        own = Source(adapter.snapshot, adapter.folder, may_ask_hub=True)
        return kept | dict.fromkeys(adapter_tokenizer.brought_files(adapter), own)

    @property
    def has_remote_code(self) -> bool:
        return "auto_map" in self.config or "auto_map" in self.tokenizer_config

    @property
    def weight_files(self) -> list[str]:
        return [name for name in self.snapshot.files if selection.matches(name, selection.WEIGHT_FILES)]

    def file_names(self, *, with_code: bool) -> list[str]:
        """With the tokenizer that a merged adapter brings, which `snapshot` lacks."""
        return [name for name in self._sources(may_ask_hub=False) if with_code or not name.endswith(".py")]

    def paths(self, names: Collection[str]) -> dict[str, Path]:
        """Where the files are on this machine, once those that were missing are downloaded. Weights are unmerged."""
        sources, paths = self._sources(may_ask_hub=True), dict[str, Path]()
        for source in dict.fromkeys(sources[name] for name in names):
            paths |= fetch.files(source.snapshot, source.folder, [name for name in names if sources[name] is source])
        return paths


def open_model(snapshot: Snapshot, folder: Path | None, *, locked: bool) -> Model:
    may_ask_hub = plan_may_ask_hub(snapshot, folder, locked=locked)
    paths = fetch.files(snapshot, folder, [name for name in DESCRIBING_FILES if name in snapshot.files])
    documents = {name: selection.parse_json(name, path.read_bytes()) for name, path in paths.items()}
    return model_from(snapshot, folder, documents).with_contents(may_ask_hub=may_ask_hub)


def described_in(folder: Path) -> Model:
    """From its JSON files alone, which is enough to tell what kind of model it is."""
    paths = [folder / name for name in DESCRIBING_FILES]
    documents = {path.name: selection.parse_json(path.name, path.read_bytes()) for path in paths if path.is_file()}
    return model_from(Snapshot(source=str(folder), files={}), folder, documents)


def model_from(snapshot: Snapshot, folder: Path | None, documents: Mapping[str, Config]) -> Model:
    config = documents.get("config.json", {})
    return Model(
        snapshot=snapshot,
        folder=folder,
        config=config,
        tokenizer_config=documents.get("tokenizer_config.json", {}),
        shape=read_shape(config),
        prequantized=read_format(documents),
    )
