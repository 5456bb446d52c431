"""Find a snapshot's files on this machine, downloading those that are missing and checking them all."""

import shutil
from collections.abc import Collection
from pathlib import Path

from trtbake import progress
from trtbake.cache import file_digests
from trtbake.errors import TrtbakeError, disk_full, program
from trtbake.files import size_text
from trtbake.model.folder import QUICK_HASH_BYTES
from trtbake.model.snapshot import Snapshot

# `hub` is imported where it is needed: that takes 0.4 s, and a warm cache never asks the Hub.


def _hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def cached_path(snapshot: Snapshot, name: str, kind: str = "model") -> Path:
    """The file's place in the documented layout of the Hub's cache."""
    repository = "--".join([f"{kind}s", *snapshot.source.split("/")])
    return _hub_cache() / repository / "snapshots" / str(snapshot.commit) / name


def files(snapshot: Snapshot, folder: Path | None, names: Collection[str]) -> dict[str, Path]:
    """Where the files are on this machine, once those that were missing are downloaded."""
    return {name: folder / name for name in names} if folder else hub_files(snapshot, names)


def hub_files(snapshot: Snapshot, names: Collection[str], kind: str = "model") -> dict[str, Path]:
    paths = {name: cached_path(snapshot, name, kind) for name in names}
    if missing := [name for name, path in paths.items() if not path.is_file()]:
        _download(snapshot, missing, kind)
    if wrong := _mismatches(snapshot, paths):
        from trtbake.model import hub

        for name in wrong:
            progress.warn(f"{name} does not have the pinned content; downloading it again")
            hub.download(snapshot.source, str(snapshot.commit), name, kind, again=True)
    if wrong and (wrong := _mismatches(snapshot, paths)):
        raise TrtbakeError(
            f"{', '.join(wrong)} of {snapshot.source} does not match its pinned hash",
            f"Check your mirror or proxy. If the change is expected, run `{program()} lock --update`.",
        )
    return paths


def _download(snapshot: Snapshot, names: Collection[str], kind: str) -> None:
    from trtbake.model import hub

    total = sum(snapshot.files[name].size or 0 for name in names)
    _hub_cache().mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(_hub_cache()).free) < total:
        raise disk_full(f"{_hub_cache()} has {size_text(free)} free, and the download is {size_text(total)}")
    with progress.transfer(f"Downloading {snapshot.source}", total, quiet=total < QUICK_HASH_BYTES) as advance:
        hub.download_all(snapshot.source, str(snapshot.commit), names, kind, advance)


def _mismatches(snapshot: Snapshot, paths: dict[str, Path]) -> list[str]:
    pinned = {name: digest for name in paths if (digest := snapshot.files[name].digest)}
    found = file_digests({paths[name]: digest.partition(":")[0] for name, digest in pinned.items()}, "Checking hashes")
    return [name for name in pinned if found[paths[name]] != pinned[name]]
