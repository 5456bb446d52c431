"""Give each tensor of an adapter's file its part, by the names that PEFT saves them under."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from trtbake.model.adapter_settings import MERGE_BY_HAND, SAVE_AGAIN, AdapterSettings
from trtbake.model.headers import Tensor
from trtbake.model.quoting import shape_text, some_of
from trtbake.model.selection import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from trtbake.model.snapshot import BadModel
from trtbake.model.tensors import HEAD
from trtbake.model.weights import UNQUANTIZED_TYPES, WRAPPERS

PREFIX = "base_model.model."
FACTOR = re.compile(r"(?P<module>.+)\.lora_(?P<part>(?:A|B)(?=\.)|embedding_[AB]$|magnitude_vector)(?:\.weight)?")
WHOLE = re.compile(r"(?P<module>.+?)(?:\.(?P<copy>original_module|modules_to_save))?\.(?P<parameter>\w+)")
LAYER = re.compile(r"\.(\d{1,9})\.")
# NemotronH and GPT-2 have their own names.
EMBEDDINGS = ("embed_tokens", "embeddings", "wte")
GATHER = f"A trainer that shards the model saves that unless it gathers the weights first. {SAVE_AGAIN}"


class Update(NamedTuple):
    """What is added to one matrix of the base: `scale` times the product of `up` and `down`."""

    module: str
    # The names of A and B in the adapter's file.
    down: str
    up: str
    rank: int
    scale: float
    # The name of DoRA's vector, which gives the length of each output's weights in the sum.
    magnitude: str | None = None

    @property
    def layer(self) -> int | None:
        return int(found[1]) if (found := LAYER.search(self.module)) else None

    @property
    def kind(self) -> str:
        return self.module.rpartition(".")[2]

    @property
    def of_embedding(self) -> bool:
        return self.down.endswith("embedding_A")


class Replacement(NamedTuple):
    """A tensor that takes the place of one of the base."""

    # In the base, and in the adapter's file.
    name: str
    saved_as: str
    # Of `modules_to_save`: the module is a copy, which shares its tensors with no other.
    is_copy: bool


class Parts(NamedTuple):
    updates: list[Update]
    replacements: list[Replacement]


def read_parts(tensors: Mapping[str, Tensor], settings: AdapterSettings) -> Parts:
    _refuse_unreadable(tensors)
    bare = {name: WRAPPERS.sub("", name).removeprefix(PREFIX) for name in sorted(tensors)}
    factors: dict[str, dict[str, str]] = defaultdict(dict)
    for name in bare:
        if found := FACTOR.fullmatch(bare[name]):
            factors[found["module"]][found["part"]] = name
    updates = [_update(module, names, tensors, settings) for module, names in factors.items()]
    replacements = [
        Replacement(f"{module}.{found['parameter']}", name, is_copy and found["copy"] != "original_module")
        for name in bare
        if not FACTOR.fullmatch(bare[name]) and (found := WHOLE.fullmatch(bare[name]))
        if (is_copy := settings.saves_whole(module := found["module"])) or module in factors or _has_vocabulary(module)
    ]
    placed = {name for update in updates for name in (update.down, update.up, update.magnitude)}
    placed |= {replacement.saved_as for replacement in replacements}
    if strays := [name for name in bare if name not in placed]:
        reason = f"the adapter holds tensors that {ADAPTER_CONFIG} has no place for: {some_of(strays)}"
        raise BadModel(reason, f"Check that both files come from one `save_pretrained`. If they do: {MERGE_BY_HAND}")
    return Parts(updates, replacements)


def _has_vocabulary(module: str) -> bool:
    """PEFT saves the embedding and the head unasked, where they were resized or one of them has LoRA."""
    return module.rpartition(".")[2] in (*EMBEDDINGS, HEAD)


def _refuse_unreadable(tensors: Mapping[str, Tensor]) -> None:
    if not tensors:
        raise BadModel(f"{ADAPTER_WEIGHTS} holds no tensor", GATHER)
    if empty := [name for name, tensor in tensors.items() if not tensor.bits]:
        raise BadModel(f"{ADAPTER_WEIGHTS} holds empty tensors: {some_of(empty)}", GATHER)
    if packed := [name for name, tensor in tensors.items() if tensor.dtype not in UNQUANTIZED_TYPES]:
        raise BadModel(f"the adapter holds quantized tensors: {some_of(packed)}", "Save it in 16 or 32 bits.")


def _update(module: str, names: Mapping[str, str], tensors: Mapping[str, Tensor], settings: AdapterSettings) -> Update:
    pair = ["embedding_A", "embedding_B"] if names.keys() & {"embedding_A", "embedding_B"} else ["A", "B"]
    of = some_of([module])
    if missing := [part for part in pair + ["magnitude_vector"] * settings.use_dora if part not in names]:
        raise BadModel(f"the adapter lacks `lora_{missing[0]}` of {of}", SAVE_AGAIN)
    down, up = (tensors[names[part]].shape for part in pair)
    magnitude = names["magnitude_vector"] if settings.use_dora else None
    if not (len(down) == len(up) == 2 and down[0] == up[1]) or (magnitude and tensors[magnitude].shape != up[:1]):
        shapes = ", ".join(shape_text(tensors[name].shape) for name in names.values())
        fix = f"Only matrices are followed, not convolutions. If it is a matrix: {GATHER}"
        raise BadModel(f"the adapter's tensors for {of} are no factors of a matrix: their shapes are {shapes}", fix)
    same_save = f"Use the {ADAPTER_CONFIG} that was saved with these weights."
    if (rank := down[0]) != (stated := settings.rank_of(module)):
        raise BadModel(f"{of} has the rank {rank}, where {ADAPTER_CONFIG} gives it {stated}", same_save)
    # Tying takes the head out of the list, and adapts it all the same.
    if settings.leaves_out(module) and not (settings.ensure_weight_tying and _has_vocabulary(module)):
        raise BadModel(f"the adapter has tensors for {of}, which is not among its `target_modules`", same_save)
    return Update(module, names[pair[0]], names[pair[1]], rank, settings.scale_of(module, rank), magnitude)
