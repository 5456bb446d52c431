"""Hold the tensors that a model's files list against those that its config.json calls for."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel

from trtbake.model.architectures import TensorNames
from trtbake.model.config import Config
from trtbake.model.headers import Tensor
from trtbake.model.shape import Shape
from trtbake.model.tensors import HEAD, ExpectedTensors, Size, packed

# What torch.compile, DistributedDataParallel, FSDP, activation checkpointing and PEFT put inside a name.
WRAPPERS = re.compile(
    r"(?<![^.])(_orig_mod|module|_fsdp_wrapped_module|_fpw_module|_checkpoint_wrapped_module|base_layer)\."
)
ADAPTER = re.compile(r"(?<![^.])(lora_\w+|ia3_l|modules_to_save)(?![^.])")
# Older checkpoints store these, although they follow from the configuration.
BUFFERS = re.compile(r"rotary_emb\.\w+$|\.attn\.(masked_)?bias$|^(transformer\.)?bias$")
UNQUANTIZED_TYPES = ("F16", "BF16", "F32", "F64")
# A decoder layer's number, under the prefixes of text and multimodal models. Vision towers have layers too.
DECODER_LAYER = re.compile(r"(?:(?:model|language_model|backbone)\.)*layers\.(\d{1,9})\.")
# Layers that predict further tokens are under this name, or are numbered on from the last decoder layer.
PREDICTOR = "mtp."


def decoder_layer(name: str) -> int | None:
    return int(found[1]) if (found := DECODER_LAYER.match(name)) else None


class StoredBytes(NamedTuple):
    total: int
    # Without the layers that predict further tokens, which only speculation loads.
    served: int
    largest_tensor: int


class Weights(BaseModel):
    # The tensors of each safetensors file.
    files: dict[str, dict[str, Tensor]]
    # The file of each tensor, as the index has it.
    index: dict[str, str] | None = None

    @property
    def true_index(self) -> dict[str, str]:
        return {name: file for file, tensors in self.files.items() for name in tensors}

    @property
    def adapters(self) -> list[str]:
        return list(filter(ADAPTER.search, self.true_index))

    @property
    def decoder_layers(self) -> set[int]:
        """For an architecture whose tensors are not laid out."""
        return {layer for layer in map(decoder_layer, self.true_index) if layer is not None}

    def data_bytes(self, file: str) -> int:
        return sum(tensor.bits for tensor in self.files[file].values()) // 8

    def stored_bytes(self, layers: int) -> StoredBytes:
        sizes = [(name, tensor.bits // 8) for tensors in self.files.values() for name, tensor in tensors.items()]
        return StoredBytes(
            total=sum(size for _, size in sizes),
            served=sum(
                size for name, size in sizes if not name.startswith(PREDICTOR) and (decoder_layer(name) or 0) < layers
            ),
            largest_tensor=max((size for _, size in sizes), default=0),
        )


class Mismatch(NamedTuple):
    name: str
    found: tuple[int, ...]
    wanted: tuple[Size, ...]


def usual_names(stored: Collection[str], names: TensorNames) -> dict[str, str]:
    """Each name without what wrappers added. What comes before the layers goes too, if the files hold one model."""
    bare = {name: WRAPPERS.sub("", name) for name in stored}
    first_norm = re.compile(rf"(.*\.|){names.layers}\.\d+\.{names.norms[0]}\.weight")
    bodies = {found[1] for name in bare.values() if (found := first_norm.fullmatch(name))}
    if len(bodies) != 1:
        return bare
    (body,) = bodies

    def usual(name: str) -> str:
        if head := re.search(rf"(?<![^.]){HEAD}\.\w+$", name):
            return head[0]
        return f"{names.body}.{name.removeprefix(body)}" if name.startswith(body) else name

    return {name: usual(unwrapped) for name, unwrapped in bare.items()}


@dataclass
class Comparison:
    weights: Weights
    shape: Shape
    config: Config
    # How config.json says that the matrices are quantized.
    packing: str | None

    @cached_property
    def _usual_names(self) -> dict[str, str]:
        usual = usual_names(self.weights.true_index, self.shape.layout.names)
        if self.shape.tied and self._embedding not in usual.values():
            # Of two tensors that share their memory, some tools save only the head.
            return {old: self._embedding if new == f"{HEAD}.weight" else new for old, new in usual.items()}
        return usual

    @property
    def _embedding(self) -> str:
        names = self.shape.layout.names
        return f"{names.body}.{names.embedding}.weight"

    @cached_property
    def new_names(self) -> dict[str, str]:
        """Those that staging changes."""
        names = self.shape.layout.names
        renamed = {old: new for old, new in self._usual_names.items() if old != new}
        lack_only_body = all(new == f"{names.body}.{old}" for old, new in renamed.items())
        return {} if lack_only_body and names.body_is_optional else renamed

    @cached_property
    def _all(self) -> list[tuple[str, Tensor]]:
        listed = (item for tensors in self.weights.files.values() for item in tensors.items())
        return [(self._usual_names[name], tensor) for name, tensor in listed if not BUFFERS.search(name)]

    @cached_property
    def stored(self) -> dict[str, Tensor]:
        return dict(self._all)

    @property
    def duplicates(self) -> list[str]:
        return [name for name, count in Counter(name for name, _ in self._all).items() if count > 1]

    @property
    def adapters(self) -> list[str]:
        return list(filter(ADAPTER.search, self.stored))

    @cached_property
    def quantized(self) -> dict[str, Tensor]:
        """By the name of the module."""
        return {
            name.rpartition(".")[0]: tensor
            for name, tensor in self.stored.items()
            if name.endswith((".weight", ".qweight")) and tensor.dtype not in UNQUANTIZED_TYPES
        }

    def layer_of(self, name: str) -> int | None:
        names = self.shape.layout.names
        found = re.match(rf"{names.body}\.{names.layers}\.(\d{{1,9}})\.", name)
        return int(found[1]) if found else None

    @cached_property
    def layers(self) -> set[int]:
        return {layer for layer in map(self.layer_of, self.stored) if layer is not None}

    @cached_property
    def _expected(self) -> Mapping[str, tuple[Size, ...] | None]:
        """Without the layers that are absent as a whole."""
        layers = sorted(layer for layer in self.layers if layer < self.shape.layers)
        expected: dict[str, tuple[Size, ...] | None] = {}
        for name, sizes in ExpectedTensors(self.shape, self.config).with_layers(layers).items():
            module = name.removesuffix(".weight")
            if self.packing and module in self.quantized and len(sizes) == 2:
                expected |= {f"{module}.{part}": shape for part, shape in packed(self.packing, *sizes).items()}
            else:
                expected[name] = sizes
        return expected

    @property
    def missing(self) -> list[str]:
        optional = f"{HEAD}.weight" if self.shape.tied else None
        return [name for name in self._expected if name not in self.stored and name != optional]

    @property
    def mismatches(self) -> list[Mismatch]:
        return [
            Mismatch(name, self.stored[name].shape, sizes)
            for name, sizes in self._expected.items()
            if sizes and name in self.stored and self.stored[name].shape != tuple(size.value for size in sizes)
        ]

    @cached_property
    def unused(self) -> list[str]:
        """Without the layers beyond the last. Quantizers add tensors of their own, so none counts there."""
        extra = (name for name in self.stored if name not in self._expected and not self.packing)
        return [name for name in extra if (self.layer_of(name) or 0) < self.shape.layers]
