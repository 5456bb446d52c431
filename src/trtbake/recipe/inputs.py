"""The models and adapters that an entry names, each by its key in models.yaml."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtbake.model import folder, selection
from trtbake.model.snapshot import Snapshot

SOURCE, BASE_MODEL, ADAPTERS, SPECULATION = "source", "base_model", "adapters", "speculation"


def adapter_key(name: str) -> str:
    return f"{ADAPTERS}.{name}"


def public_source(source: str, folder: Path | None) -> str:
    """The source as an image records it. A folder's path is the builder's own business."""
    return source if folder is None else f"folder:{Path(source).name}"


@dataclass(frozen=True)
class ModelInput:
    key: str
    source: str
    revision: str | None
    # None for one on the Hub.
    folder: Path | None

    @property
    def choose_files(self) -> selection.Choose:
        return selection.adapter_files if self.key.startswith(ADAPTERS) else selection.needed_files

    @property
    def public_source(self) -> str:
        return public_source(self.source, self.folder)

    def scan(self, *, hash_everything: bool = False) -> Snapshot:
        assert self.folder
        return folder.scan(self.folder, self.source, hash_everything=hash_everything, choose=self.choose_files)

    def local_files(self) -> dict[str, Path]:
        return {name: self.folder / name for name in self.scan().files} if self.folder else {}

    def restate(self, settings: dict[str, Any], source: str) -> None:
        """Give it another source, in an entry's settings as they are dumped."""
        for part in () if self.key == SOURCE else self.key.split(".", 1):
            settings = settings[part]
        settings[SOURCE] = source
