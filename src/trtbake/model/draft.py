"""The model that guesses tokens for another. It may be only a head, with no tokenizer."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from trtbake.files import json_text
from trtbake.model import fetch, selection
from trtbake.model.config import Config, Section
from trtbake.model.contents import Source, plan_may_ask_hub, stray_tokens
from trtbake.model.folder import check_contents
from trtbake.model.restating import restated_config
from trtbake.model.shape import Shape, read_shape
from trtbake.model.snapshot import BadModel, Snapshot
from trtbake.model.weights import Weights

# Its folder, inside the main model's.
DRAFT_FOLDER = "draft"
TOKENIZER = "tokenizer.json"
# The key by which TensorRT-LLM knows an EAGLE3 head, whatever its architecture is called.
OWN_VOCABULARY = "draft_vocab_size"


@dataclass(frozen=True)
class Draft:
    snapshot: Snapshot
    # None for one on the Hub.
    folder: Path | None
    config: Config
    # None for pickled files, and until the headers are read.
    weights: Weights | None = None

    @property
    def is_head(self) -> bool:
        return OWN_VOCABULARY in self.config

    @cached_property
    def shape(self) -> Shape:
        """A head's layers are Llama's."""
        as_llama = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"} if self.is_head else {}
        return read_shape({**self.config, **as_llama})

    @property
    def read_width(self) -> int:
        """The hidden size of the model that a head was trained on."""
        return Section(self.config).number("target_hidden_size", default=self.shape.hidden)

    @property
    def head_parameters(self) -> int:
        """It reads three layers of that model, and attends to an embedding beside each state."""
        shape = self.shape
        guessed = Section(self.config).number(OWN_VOCABULARY, default=shape.vocabulary)
        widths = 3 * self.read_width + (shape.heads + 2 * shape.kv_heads) * shape.head_size + guessed
        own_embedding = shape.embedding_weights if self.read_width != shape.hidden else 0
        return sum(layer.parameters for layer in shape.stack) + widths * shape.hidden + own_embedding

    @property
    def file_names(self) -> list[str]:
        return [name for name in self.snapshot.files if not selection.matches(name, selection.CODE_FILES)]

    def paths(self, names: Collection[str]) -> dict[str, Path]:
        return fetch.files(self.snapshot, self.folder, names)

    def first_other_token(self, theirs: Path) -> tuple[int, str, str] | None:
        """An id that this tokenizer and that one have different texts for, with both. Added tokens may differ."""
        ours, other = _ordinary_tokens(self.paths([TOKENIZER])[TOKENIZER]), _ordinary_tokens(theirs)
        return min(((n, text, other[n]) for n, text in ours.items() if other.get(n, text) != text), default=None)

    def staged(self, folder: Path) -> dict[str, Path]:
        """Its files as the compiler sees them. Those that have to change are written into `folder`."""
        check_contents(paths := self.paths(self.file_names))
        config = restated_config({"architectures": [self.shape.architecture], **self.config}, self.shape)
        # TensorRT-LLM turns trust_remote_code on for a head, and would follow an auto_map.
        config.pop("auto_map", None)
        (folder / "config.json").write_text(json_text(config), "utf-8")
        return paths | {"config.json": folder / "config.json"}


def _ordinary_tokens(path: Path) -> dict[int, str]:
    return _parsed_tokens(path, (status := path.stat()).st_size, status.st_mtime_ns)


@cache
def _parsed_tokens(path: Path, *version: int) -> dict[int, str]:
    """Remembered, since the rules run for every candidate change."""
    tokenizer = selection.parse_json(TOKENIZER, path.read_bytes())
    added, listed = {token["id"] for token in tokenizer.get("added_tokens", ())}, tokenizer["model"]["vocab"]
    numbered = listed.items() if isinstance(listed, dict) else ((text, n) for n, (text, _) in enumerate(listed))
    return {number: text for text, number in numbered if number not in added}


def open_draft(snapshot: Snapshot, folder: Path | None, *, locked: bool = False) -> Draft:
    if "config.json" not in snapshot.files:
        raise BadModel("this is an adapter, not a whole model", "Name a whole model, or an EAGLE3 head.")
    may_ask_hub = plan_may_ask_hub(snapshot, folder, locked=locked)
    path = fetch.files(snapshot, folder, ["config.json"])["config.json"]
    if "speculators_config" in (config := selection.parse_json(path.name, path.read_bytes())):
        reason = "this head is in the format of vLLM's speculators, which TensorRT-LLM does not read"
        raise BadModel(reason, "Name one in EAGLE3's own format.")
    source = Source(snapshot, folder, may_ask_hub)
    draft = Draft(snapshot, folder, config, source.weights())
    # These refuse what is damaged, while it can still be blamed on the draft.
    stray_tokens(dict.fromkeys(snapshot.files, source), {}, draft.shape.vocabulary)
    for key in ("target_hidden_size", OWN_VOCABULARY):
        Section(config).number(key, default=1)
    return draft
