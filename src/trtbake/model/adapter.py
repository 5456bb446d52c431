"""A LoRA adapter as PEFT saves it: which matrices of its base it changes, and by how much."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from trtbake.model import fetch, headers, selection
from trtbake.model.config import Config
from trtbake.model.contents import Source
from trtbake.model.headers import Tensor
from trtbake.model.selection import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from trtbake.model.snapshot import BadModel, Snapshot

DOWN = re.compile(r"base_model\.model\.(?P<module>.+)\.lora_A\.weight")
LAYER = re.compile(r"\.(\d{1,9})\.")


class Update(NamedTuple):
    """What is added to one matrix of the base: `scale` times the product of `up` and `down`."""

    module: str
    # The names of A and B in the adapter's file.
    down: str
    up: str
    rank: int
    scale: float

    @property
    def layer(self) -> int | None:
        return int(found[1]) if (found := LAYER.search(self.module)) else None

    @property
    def kind(self) -> str:
        return self.module.rpartition(".")[2]


@dataclass(frozen=True)
class Adapter:
    snapshot: Snapshot
    # None for one on the Hub.
    folder: Path | None
    config: Config
    tensors: Mapping[str, Tensor]

    def paths(self, names: Collection[str]) -> dict[str, Path]:
        return fetch.files(self.snapshot, self.folder, names)

    def named_base(self) -> tuple[str, str | None]:
        """Its Hub id and revision."""
        name = self.config.get("base_model_name_or_path")
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
            raise BadModel(f"the adapter names no model of the Hub as its base, but `{name}`", "Set `base_model`.")
        return name, self.config.get("revision")

    @cached_property
    def updates(self) -> list[Update]:
        found = (DOWN.fullmatch(name) for name in sorted(self.tensors))
        return [self._update(down["module"], down[0]) for down in found if down]

    def _update(self, module: str, down: str) -> Update:
        rank, patterns = self.tensors[down].shape[0], self.config.get("alpha_pattern") or {}
        own = (alpha for pattern, alpha in patterns.items() if re.match(rf"(.*\.)?({pattern})$", module))
        alpha = next(own, self.config.get("lora_alpha", 8))
        scale = alpha / (math.sqrt(rank) if self.config.get("use_rslora") else rank)
        return Update(module, down, down.replace(".lora_A.", ".lora_B."), rank, scale)

    @property
    def rank(self) -> int:
        return max((update.rank for update in self.updates), default=0)

    def factors(self, update: Update) -> tuple[Any, Any]:
        """A and B in float32, with the scale folded into B."""
        return self._values(update.down), self._values(update.up) * update.scale

    @cached_property
    def _weights_file(self) -> Path:
        return self.paths([ADAPTER_WEIGHTS])[ADAPTER_WEIGHTS]

    def _values(self, name: str) -> Any:
        import ml_dtypes
        import numpy

        tensor, kinds = self.tensors[name], {"F32": numpy.float32, "F16": numpy.float16, "BF16": ml_dtypes.bfloat16}
        with self._weights_file.open("rb") as file:
            file.seek(int.from_bytes(file.read(headers.LENGTH_BYTES), "little") + tensor.data_offsets[0], 1)
            values = numpy.fromfile(file, kinds[tensor.dtype], math.prod(tensor.shape))
        return values.astype(numpy.float32).reshape(tensor.shape)


def is_adapter(snapshot: Snapshot) -> bool:
    return ADAPTER_CONFIG in snapshot.files


def open_adapter(snapshot: Snapshot, folder: Path | None) -> Adapter:
    """Its header decides what is built, so a mirror that serves no ranges is asked for the whole file."""
    path = fetch.files(snapshot, folder, [ADAPTER_CONFIG])[ADAPTER_CONFIG]
    config = selection.parse_json(ADAPTER_CONFIG, path.read_bytes())
    if weights := Source(snapshot, folder, may_ask_hub=True).weights():
        return Adapter(snapshot, folder, config, weights.files[ADAPTER_WEIGHTS])
    path = fetch.files(snapshot, folder, [ADAPTER_WEIGHTS])[ADAPTER_WEIGHTS]
    return Adapter(snapshot, folder, config, headers.read_tensors(ADAPTER_WEIGHTS, path))
