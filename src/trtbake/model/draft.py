"""The model that guesses tokens for another. It may be only a head, with no tokenizer."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from trtbake.model import fetch, selection
from trtbake.model.config import Config
from trtbake.model.snapshot import BadModel, Snapshot

# Its folder, inside the main model's.
DRAFT_FOLDER = "draft"


@dataclass(frozen=True)
class Draft:
    snapshot: Snapshot
    # None for one on the Hub.
    folder: Path | None
    config: Config

    @property
    def file_names(self) -> list[str]:
        return [name for name in self.snapshot.files if not selection.matches(name, selection.CODE_FILES)]

    def paths(self, names: Collection[str]) -> dict[str, Path]:
        return fetch.files(self.snapshot, self.folder, names)

    def staged(self, folder: Path) -> dict[str, Path]:
        """Its files as the compiler sees them. Those that have to change are written into `folder`."""
        return self.paths(self.file_names)


def open_draft(snapshot: Snapshot, folder: Path | None) -> Draft:
    if "config.json" not in snapshot.files:
        raise BadModel("this is an adapter, not a whole model", "Name a whole model, or an EAGLE3 head.")
    path = fetch.files(snapshot, folder, ["config.json"])["config.json"]
    return Draft(snapshot, folder, selection.parse_json(path.name, path.read_bytes()))
