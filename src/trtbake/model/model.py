"""A model as the planner sees it: its pinned files, and what is known of their contents."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from trtbake.model import fetch, selection
from trtbake.model.contents import Source
from trtbake.model.shape import Config, Shape, read_shape
from trtbake.model.snapshot import Snapshot
from trtbake.model.tensors import PACKINGS
from trtbake.model.tokens import StrayTokens
from trtbake.model.weights import Comparison, Weights

DESCRIBING_FILES = ("config.json", "tokenizer_config.json", *selection.QUANTIZATION_FILES)


@dataclass(frozen=True)
class Prequantized:
    """How the source's weights are already quantized."""

    method: str
    details: Mapping[str, Any]

    @property
    def has_known_tensors(self) -> bool:
        usual_kernel = self.method != "awq" or str(self.details.get("version", "gemm")).lower() == "gemm"
        return self.method in PACKINGS and self.details.get("bits", 4) == 4 and usual_kernel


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

    @cached_property
    def comparison(self) -> Comparison | None:
        """None also for a kind of quantization whose tensors are not known. No toolchain takes those."""
        source = self.prequantized
        if not self.weights or (source and not source.has_known_tensors):
            return None
        return Comparison(self.weights, self.shape, self.config, source.method if source else None)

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
        """Where the files are on this machine, once those that were missing are downloaded."""
        return _paths(self.snapshot, self.folder, names)


def _paths(snapshot: Snapshot, folder: Path | None, names: Collection[str]) -> dict[str, Path]:
    return {name: folder / name for name in names} if folder else fetch.hub_files(snapshot, names)


def open_model(snapshot: Snapshot, folder: Path | None, *, locked: bool) -> Model:
    """A locked model keeps the Hub out of it, unless its config.json has to come from there anyway."""
    may_ask_hub = not folder and not (locked and fetch.cached_path(snapshot, "config.json").is_file())
    paths = _paths(snapshot, folder, [name for name in DESCRIBING_FILES if name in snapshot.files])
    documents = {name: selection.parse_json(name, path.read_bytes()) for name, path in paths.items()}
    return model_from(snapshot, folder, documents).with_contents(may_ask_hub=may_ask_hub)


def model_from(snapshot: Snapshot, folder: Path | None, documents: Mapping[str, Config]) -> Model:
    config = documents.get("config.json", {})
    return Model(
        snapshot=snapshot,
        folder=folder,
        config=config,
        tokenizer_config=documents.get("tokenizer_config.json", {}),
        shape=read_shape(config),
        prequantized=_prequantized(documents),
    )


def _prequantized(documents: Mapping[str, Config]) -> Prequantized | None:
    # ModelOpt's older exports say nothing in config.json.
    if isinstance(details := documents.get("hf_quant_config.json", {}).get("quantization"), dict):
        return Prequantized(f"modelopt {details.get('quant_algo')}".lower(), details)
    config = documents["config.json"]
    for key in ("quantization_config", "compression_config", "quantization"):
        if isinstance(details := config.get(key), dict):
            method = str(details.get("quant_method", "unnamed")).lower()
            if method == "gptq" and (layout := _other_gptq_layout(details, documents.get("quantize_config.json", {}))):
                method = f"gptq in the {layout} layout"
            return Prequantized(method, details)
    if "quantize_config.json" in documents or "quant_config.json" in documents:
        return Prequantized("one that config.json does not declare", {})
    return None


def _other_gptq_layout(*settings: Config) -> str | None:
    """Version 2 stores other zero points and Marlin packs in another order, and both call themselves gptq."""
    for details in settings:
        stated = details.get("checkpoint_format") or details.get("format") or "gptq"
        if (layout := "marlin" if details.get("is_marlin_format") else str(stated).lower()) != "gptq":
            return layout
    return None
