"""What a base becomes with an adapter merged into it, worked out from headers alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from trtbake.model.adapter import Adapter, Update
from trtbake.model.adapter_fit import EMBEDDING_KEY, HEAD_KEY, key_of, matrix_key, vocabulary_of
from trtbake.model.config import Config
from trtbake.model.headers import Tensor
from trtbake.model.shape import Shape
from trtbake.model.weights import Weights

TIED = (EMBEDDING_KEY, HEAD_KEY)


class Change(NamedTuple):
    # The adapter's tensor that it starts from, in place of the base's.
    replacement: str | None = None
    update: Update | None = None


class Made(NamedTuple):
    """A tensor of the merged model that the base does not have as it is."""

    # The base's tensor that it comes from. It goes into the same file, and has the same type.
    source: str
    change: Change


@dataclass(frozen=True)
class Merge:
    adapter: Adapter
    # Of the base.
    shape: Shape

    @cached_property
    def changes(self) -> dict[str, Change]:
        """By `key_of`. They follow PEFT's model before it merges: its own merge would change both of a tied pair."""
        shared = {key_of(one.name): one.saved_as for one in self.adapter.replacements if not one.is_copy}
        copies = {key_of(one.name): one.saved_as for one in self.adapter.replacements if one.is_copy}
        updates = {matrix_key(update): update for update in self.adapter.updates}
        if self.shape.tied:
            shared |= _for_both(shared)
        if self.shape.tied and self.adapter.settings.ensure_weight_tying:
            copies |= _for_both(copies)
            lookup = updates.get(EMBEDDING_KEY)
            # They then share their factors, but neither DoRA's vectors nor an alpha of their own.
            if lookup and not lookup.magnitude and updates.get(HEAD_KEY, lookup).scale == lookup.scale:
                updates[HEAD_KEY] = lookup
        replacements = shared | copies
        return {key: Change(replacements.get(key), updates.get(key)) for key in {**replacements, **updates}}

    @property
    def unties(self) -> bool:
        return self.shape.tied and self.changes.get(EMBEDDING_KEY) != self.changes.get(HEAD_KEY)

    def config(self, original: Config) -> Config:
        changed: dict[str, Any] = {"tie_word_embeddings": False} if self.unties else {}
        if (rows := vocabulary_of(self.adapter, self.shape)) != self.shape.vocabulary:
            changed["vocab_size"] = rows
        if not self.shape.multimodal:
            return {**original, **changed}
        outer = {key: value for key, value in changed.items() if key in original or key != "vocab_size"}
        return {**original, **outer, "text_config": {**original["text_config"], **changed}}

    def made(self, base: Weights) -> dict[str, Made]:
        """By the names that they are saved under."""
        stored = {key_of(name): name for name in base.true_index}
        made = {stored[key]: Made(stored[key], change) for key, change in self.changes.items() if key in stored}
        if self.unties and (source := stored.get(EMBEDDING_KEY) or stored.get(HEAD_KEY)):
            for key in (key for key in TIED if key not in stored):
                made[self._name_beside(source, key)] = Made(source, self.changes.get(key, Change()))
        return made

    def _name_beside(self, other: str, key: str) -> str:
        names = self.shape.layout.names
        if key == EMBEDDING_KEY:
            return f"{other.removesuffix(HEAD_KEY)}{names.body}.{names.embedding}.weight"
        return f"language_model.{key}" if other.startswith("language_model.") else key

    def weights(self, base: Weights) -> Weights:
        files, index, added = dict(base.files), base.true_index, dict[str, str]()
        changed: dict[str, dict[str, Tensor]] = {}
        for name, (source, change) in self.made(base).items():
            tensor = base.files[file := index[source]][source]
            shape = self.adapter.tensors[change.replacement].shape if change.replacement else tensor.shape
            changed.setdefault(file, {})[name] = tensor.model_copy(update={"shape": shape})
            added |= {} if name in index else {name: file}
        files |= {file: _laid_out(files[file] | tensors) for file, tensors in changed.items()}
        return Weights(files=files, index=base.index and base.index | added)


def _for_both(saved: dict[str, str]) -> dict[str, str]:
    """Both are loaded into one tensor, and the head last."""
    last = saved.get(HEAD_KEY) or saved.get(EMBEDDING_KEY)
    return dict.fromkeys(TIED, last) if last else {}


def _laid_out(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The widest types come first, so that each tensor is aligned whatever the sizes are."""
    placed, end = {}, 0
    for name, tensor in sorted(tensors.items(), key=lambda item: (-item[1].element_bits, item[1].data_offsets)):
        placed[name] = tensor.model_copy(update={"data_offsets": (end, end := end + tensor.bits // 8)})
    return placed
