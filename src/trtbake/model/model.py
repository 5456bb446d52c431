"""A model as the planner sees it: its pinned files, and what is known of their contents."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from trtbake.model import fetch, selection
from trtbake.model.adapter import Adapter
from trtbake.model.config import Config
from trtbake.model.contents import Source
from trtbake.model.draft import Draft
from trtbake.model.formats import Prequantized as Prequantized
from trtbake.model.formats import read_format
from trtbake.model.shape import Shape, read_shape
from trtbake.model.snapshot import Snapshot
from trtbake.model.tensors import has_known_tensors
from trtbake.model.tokens import StrayTokens
from trtbake.model.weights import Comparison, StoredBytes, Weights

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
    # The adapter that is merged into these files before anything converts them.
    merged: Adapter | None = None
    # What is served beside it.
    adapters: Mapping[str, Adapter] = field(default_factory=dict)
    draft: Draft | None = None

    def with_merged(self, adapter: Adapter, *, own_tokenizer: bool = True) -> "Model":
        """Without `own_tokenizer` the base's stays, whatever the adapter brings."""
        return replace(self, merged=adapter)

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
        source = Source(self.snapshot, self.folder, may_ask_hub)
        return replace(self, weights=source.weights(), stray_tokens=source.stray_tokens(self.shape.vocabulary))

    @property
    def has_remote_code(self) -> bool:
        return "auto_map" in self.config or "auto_map" in self.tokenizer_config

    @property
    def weight_files(self) -> list[str]:
        return [name for name in self.snapshot.files if selection.matches(name, selection.WEIGHT_FILES)]

    def file_names(self, *, with_code: bool) -> list[str]:
        return [name for name in self.snapshot.files if with_code or not name.endswith(".py")]

    def paths(self, names: Collection[str]) -> dict[str, Path]:
        return fetch.files(self.snapshot, self.folder, names)


def open_model(snapshot: Snapshot, folder: Path | None, *, locked: bool) -> Model:
    """A locked model keeps the Hub out of it, unless its config.json has to come from there anyway."""
    may_ask_hub = not folder and not (locked and fetch.cached_path(snapshot, "config.json").is_file())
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
