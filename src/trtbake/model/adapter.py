"""A LoRA adapter as PEFT saves it: which tensors of its base it changes, and by how much."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trtbake.model import fetch, headers, selection, tokens
from trtbake.model.adapter_settings import AdapterSettings, read_settings
from trtbake.model.adapter_tensors import Parts, Replacement, read_parts
from trtbake.model.adapter_tensors import Update as Update
from trtbake.model.config import Config
from trtbake.model.contents import Source
from trtbake.model.headers import Tensor
from trtbake.model.quoting import some_of
from trtbake.model.selection import ADAPTER_CONFIG, ADAPTER_WEIGHTS, TOKENIZER_CONFIG
from trtbake.model.snapshot import HUB_ID, BadModel, Snapshot

if TYPE_CHECKING:
    from trtbake.model.arrays import Array, TensorFile

# How a quantized copy's name ends. Its config.json tells too, but the repository may be gone.
QUANTIZED_COPY = re.compile(
    r"[-_.](unsloth[-_]bnb|bnb|gptq|awq|hqq|aqlm|gguf|mlx|nf4|(nv|mx)?fp[48]|int[48]|[2-8]-?bits?|w[48]a(4|8|16))"
    r"(?![a-z0-9])[^/]*$",
    re.IGNORECASE,
)
UNQUANTIZED_BASE = "Set `base_model` to the unquantized model that it was made from, and `quantization` if you want it."


@dataclass(frozen=True)
class Adapter:
    snapshot: Snapshot
    # None for one on the Hub.
    folder: Path | None
    config: Config
    tensors: Mapping[str, Tensor]
    tokenizer_config: Config = field(default_factory=dict)
    chat_template: str | None = None

    def paths(self, names: Collection[str]) -> dict[str, Path]:
        return fetch.files(self.snapshot, self.folder, names)

    def licence_files(self) -> dict[str, Path]:
        return self.paths([name for name in self.snapshot.files if selection.matches(name, selection.LICENCE_FILES)])

    @cached_property
    def settings(self) -> AdapterSettings:
        return read_settings(self.config)

    def named_base(self) -> tuple[str, str | None]:
        """Its Hub id and revision."""
        fix = "Set `base_model` to the Hub id or the folder of the model that it was trained on."
        if not (name := self.settings.base_model_name_or_path):
            raise BadModel("the adapter does not name its base", fix)
        if not re.fullmatch(HUB_ID, name):
            raise BadModel(f"the adapter names its base by a path where it was trained, {some_of([name])}", fix)
        if QUANTIZED_COPY.search(name):
            raise BadModel(f"the adapter names a quantized copy as its base, {some_of([name])}", UNQUANTIZED_BASE)
        return name, self.settings.revision or None

    @cached_property
    def parts(self) -> Parts:
        return read_parts(self.tensors, self.settings)

    @property
    def updates(self) -> list[Update]:
        return self.parts.updates

    @property
    def replacements(self) -> list[Replacement]:
        return self.parts.replacements

    @property
    def rank(self) -> int:
        return max((update.rank for update in self.updates), default=0)

    @cached_property
    def file(self) -> "TensorFile":
        # numpy is slow to import, and a plan reads no values.
        from trtbake.model.arrays import TensorFile

        return TensorFile(self.paths([ADAPTER_WEIGHTS])[ADAPTER_WEIGHTS], self.tensors)

    def factors(self, update: Update) -> tuple["Array", "Array"]:
        """A and B in float32, with the scale folded into B."""
        from trtbake.model.arrays import finite

        down, up = self.file.rows(update.down), self.file.rows(update.up)
        return finite(down, update.down), finite(up * update.scale, update.up)


def is_adapter(snapshot: Snapshot) -> bool:
    return ADAPTER_CONFIG in snapshot.files


def open_adapter(snapshot: Snapshot, folder: Path | None) -> Adapter:
    """Whatever is wrong with it by itself is refused here."""
    small = [name for name in snapshot.files if selection.matches(name, (ADAPTER_CONFIG, *tokens.TEMPLATE_SOURCES))]
    paths = fetch.files(snapshot, folder, small)
    documents = {name: selection.parse_json(name, paths[name].read_bytes()) for name in small if name.endswith(".json")}
    settings = read_settings(config := documents[ADAPTER_CONFIG])
    template = tokens.chat_template(paths[ADAPTER_CONFIG].parent) if len(small) > 1 else None
    tensors = _tensors(snapshot, folder)
    read_parts(tensors, settings)
    return Adapter(snapshot, folder, config, tensors, documents.get(TOKENIZER_CONFIG, {}), template or None)


def _tensors(snapshot: Snapshot, folder: Path | None) -> dict[str, Tensor]:
    """The header decides what is built, so a mirror that serves no ranges is asked for the whole file."""
    if weights := Source(snapshot, folder, may_ask_hub=True).weights():
        return weights.files[ADAPTER_WEIGHTS]
    return headers.read_tensors(ADAPTER_WEIGHTS, fetch.files(snapshot, folder, [ADAPTER_WEIGHTS])[ADAPTER_WEIGHTS])
