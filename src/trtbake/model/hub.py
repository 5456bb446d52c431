"""Pin and download repositories of the Hugging Face Hub, through its usual cache."""

import io
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, RepoFile, hf_hub_download
from tqdm import tqdm

from trtbake.model.hub_errors import asking_hub, is_rate_limit
from trtbake.model.selection import Choose
from trtbake.model.snapshot import PinnedFile, Snapshot
from trtbake.model.xet import falling_back_to_http
from trtbake.progress import Advance

TIMEOUT_SECONDS = 30
PARALLEL_DOWNLOADS = 4


def resolve(source: str, revision: str | None, choose: Choose, kind: str = "model") -> Snapshot:
    """The commit that `revision` names now, with the files that `choose` picks. No weights are read."""
    api = HfApi()
    info = asking_hub(
        source,
        lambda: api.repo_info(source, revision=revision, repo_type=kind, files_metadata=True, timeout=TIMEOUT_SECONDS),
    )
    commit = info.sha or ""
    listed = {
        file.rfilename: _pinned(file.size, file.blob_id, file.lfs) for file in getattr(info, "siblings", None) or ()
    }
    names = choose(listed, lambda name: download(source, commit, name, kind).read_bytes())
    if not all(listed[name].digest for name in names):
        listed |= asking_hub(source, lambda: _tree(api, source, commit, kind))
    card = getattr(info, "card_data", None)
    licence = getattr(card, "license", None)
    return Snapshot(
        source=source,
        revision=revision,
        commit=commit,
        license=licence if isinstance(licence, str) and licence.isprintable() else None,
        files={name: listed[name] for name in names},
    )


def _pinned(size: int | None, blob_id: str | None, lfs: Any) -> PinnedFile:
    # For a large file the Git id is only its pointer's. A gated repository masks hashes with stars.
    digest = f"sha256:{lfs.sha256}" if lfs else f"git-sha1:{blob_id}"
    return PinnedFile(size=size, digest=digest if re.fullmatch(r".*:[0-9a-f]{40,64}", digest) else None)


def _tree(api: HfApi, source: str, commit: str, kind: str) -> dict[str, PinnedFile]:
    """Some mirrors give hashes only here, and some nowhere. Those files are hashed once downloaded."""
    try:
        entries = list(api.list_repo_tree(source, revision=commit, repo_type=kind, recursive=True))
    except OSError as error:
        if is_rate_limit(error):
            raise
        return {}
    return {file.path: _pinned(file.size, file.blob_id, file.lfs) for file in entries if isinstance(file, RepoFile)}


def download(
    source: str, commit: str, name: str, kind: str, advance: Advance | None = None, *, again: bool = False
) -> Path:
    counted = 0

    class Reporter(tqdm):  # type: ignore[type-arg]
        """Each attempt makes one and starts from nothing, so only bytes beyond those of earlier ones count."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(total=options.get("total"), file=io.StringIO(), mininterval=3600)

        def update(self, n: float | None = 1) -> None:
            nonlocal counted
            self.n += int(n or 0)
            if advance and self.n > counted:
                advance(int(self.n) - counted)
                counted = int(self.n)

        def update_transfer(self, *arguments: Any, **options: Any) -> None:
            """Without this, Xet makes a second bar, for the same bytes as they cross the network."""

        set_transfer_postfix_str = update_transfer

    def request() -> str:
        return hf_hub_download(source, name, revision=commit, repo_type=kind, tqdm_class=Reporter, force_download=again)

    return Path(asking_hub(source, lambda: falling_back_to_http(name, request)))


def download_all(source: str, commit: str, names: Collection[str], kind: str, advance: Advance) -> None:
    pool = ThreadPoolExecutor(PARALLEL_DOWNLOADS)
    try:
        list(pool.map(lambda name: download(source, commit, name, kind, advance), names))
    finally:
        # Waiting here would make Ctrl-C take as long as the running downloads.
        pool.shutdown(wait=False, cancel_futures=True)
