"""Look into a model's weights and tokenizer, without downloading the weights."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trtbake.cache import read_note, write_note
from trtbake.model import fetch, headers, selection, tokens
from trtbake.model.snapshot import BadModel, Snapshot
from trtbake.model.tokens import StrayTokens
from trtbake.model.weights import Weights

# Raised when Weights or StrayTokens gets another field or meaning.
NOTE_FORMAT = 1


def _weights_in(paths: Mapping[str, Path]) -> Weights | None:
    """None without safetensors. Pickles can't be read without running them."""
    files = {name: headers.read_tensors(name, path) for name, path in paths.items() if name.endswith(".safetensors")}
    return Weights(files=files, index=_index_in(paths)) if files else None


def _index_in(paths: Mapping[str, Path]) -> dict[str, str] | None:
    path = paths.get(selection.INDEX)
    return selection.weight_map(selection.INDEX, path.read_bytes()) if path else None


@dataclass(frozen=True)
class Source:
    """Each answer is None where it would take a request that is not allowed or not served."""

    snapshot: Snapshot
    folder: Path | None
    may_ask_hub: bool

    def paths(self, names: Collection[str]) -> dict[str, Path] | None:
        if self.folder:
            return {name: self.folder / name for name in names}
        if self.may_ask_hub or all(fetch.cached_path(self.snapshot, name).is_file() for name in names):
            return fetch.hub_files(self.snapshot, names)
        return None

    def stray_tokens(self, rows: int) -> StrayTokens | None:
        """Remembered, since parsing a tokenizer takes longer than all the rest of a plan."""
        pinned = {name: file for name, file in self.snapshot.files.items() if selection.matches(name, tokens.FILES)}
        versions = {name: self.snapshot.commit or file.digest for name, file in pinned.items()}
        subject = ["tokens", NOTE_FORMAT, self.snapshot.source, versions, rows]
        if all(versions.values()) and (noted := read_note(subject)):
            return StrayTokens.model_validate(noted)
        if not (paths := self.paths(pinned)):
            return None
        write_note(subject, (stray := tokens.stray_tokens(paths, rows)).model_dump())
        return stray

    def weights(self) -> Weights | None:
        snapshot = self.snapshot
        if self.folder:
            return _weights_in({name: self.folder / name for name in snapshot.files})
        shards = [name for name in snapshot.files if name.endswith(".safetensors")]
        subject = ["weights", NOTE_FORMAT, snapshot.source, snapshot.commit, shards]
        if noted := read_note(subject):
            return Weights.model_validate_json(noted)
        if not shards or (index := self.paths(snapshot.files.keys() & {selection.INDEX})) is None:
            return None
        # A download that is incomplete or damaged says nothing about the model; a build makes it again.
        with suppress(FileNotFoundError, BadModel):
            return _weights_in(index | {name: fetch.cached_path(snapshot, name) for name in shards})
        if not self.may_ask_hub:
            return None
        from trtbake.model import hub_headers

        if not (files := hub_headers.tensors_of(snapshot, shards)):
            return None
        write_note(subject, (weights := Weights(files=files, index=_index_in(index))).model_dump_json())
        return weights
