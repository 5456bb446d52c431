"""Look into a model's weights and tokenizer, without downloading the weights."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from trtbake.cache import read_note, write_note
from trtbake.model import fetch, headers, selection, tokens
from trtbake.model.config import Config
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


@dataclass(frozen=True, eq=False)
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


def plan_may_ask_hub(snapshot: Snapshot, folder: Path | None, *, locked: bool) -> bool:
    """A locked model keeps the Hub out of it, unless its config.json has to come from there anyway."""
    return not folder and not (locked and fetch.cached_path(snapshot, "config.json").is_file())


@contextmanager
def in_one_folder(paths: Mapping[str, Path], tokenizer_config: Config) -> Iterator[dict[str, Path]]:
    """The files of a base and of an adapter side by side, with the settings that the two come to."""
    with TemporaryDirectory() as folder:
        links = {name: Path(folder, name) for name in paths}
        for name, link in links.items():
            link.parent.mkdir(exist_ok=True)
            if name == selection.TOKENIZER_CONFIG:
                link.write_text(json.dumps(tokenizer_config))
            else:
                link.symlink_to(paths[name].absolute())
        yield links


def stray_tokens(sources: Mapping[str, Source], tokenizer_config: Config, rows: int) -> StrayTokens | None:
    """Given the source of each file. Remembered, since parsing a tokenizer takes longer than all the rest of a plan."""
    snapshots = {name: source.snapshot for name, source in sources.items() if selection.matches(name, tokens.FILES)}
    versions = {name: snapshot.commit or snapshot.files[name].digest for name, snapshot in snapshots.items()}
    origins = [snapshot.source for snapshot in snapshots.values()]
    subject = ["tokens", NOTE_FORMAT, origins, versions, rows, tokenizer_config.get("chat_template")]
    if all(versions.values()) and (noted := read_note(subject)):
        return StrayTokens.model_validate(noted)
    paths: dict[str, Path] = {}
    for source in dict.fromkeys(sources[name] for name in snapshots):
        paths |= source.paths([name for name in snapshots if sources[name] is source]) or {}
    if not paths or len(paths) < len(snapshots):
        return None
    with in_one_folder(paths, tokenizer_config) as links:
        write_note(subject, (stray := tokens.stray_tokens(links, rows)).model_dump())
    return stray
