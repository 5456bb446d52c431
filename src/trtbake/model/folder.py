"""Models in a folder on this machine."""

from collections.abc import Mapping
from pathlib import Path

from trtbake.cache import SHA256, file_digests, remembered_digest
from trtbake.model import headers, selection
from trtbake.model.snapshot import BadModel, PinnedFile, Snapshot

# Planning hashes files up to this size; weights wait for a build or a lock.
QUICK_HASH_BYTES = 50_000_000


def scan(
    folder: Path, source: str, *, hash_everything: bool, choose: selection.Choose = selection.needed_files
) -> Snapshot:
    if not folder.is_dir():
        raise BadModel(
            f"{folder} is not a folder",
            "Name the folder of a model or an adapter, relative to models.yaml, or a Hub id like org/model.",
        )
    names = [str(path.relative_to(folder)) for path in (*folder.glob("*"), *folder.glob("*/*")) if path.is_file()]
    needed = choose(names, lambda name: (folder / name).read_bytes())
    paths = {name: folder / name for name in needed}
    if hash_everything:
        check_contents(paths)
    return Snapshot(source=source, files=pin(paths, hash_everything=hash_everything))


def pin(paths: Mapping[str, Path], *, hash_everything: bool) -> dict[str, PinnedFile]:
    sizes = {name: path.stat().st_size for name, path in paths.items()}
    wanted = [
        path
        for name, path in paths.items()
        if hash_everything or sizes[name] <= QUICK_HASH_BYTES or remembered_digest(path)
    ]
    title = "Hashing the weights" if hash_everything else None
    digests = file_digests(dict.fromkeys(wanted, SHA256), title)
    return {name: PinnedFile(size=sizes[name], digest=digests.get(path)) for name, path in paths.items()}


def check_contents(paths: Mapping[str, Path]) -> None:
    """Catch what an interrupted copy or a clone without LFS leaves, before a tool trips over it."""
    if pointers := [name for name, path in paths.items() if selection.is_lfs_pointer(_start_of(path, 100))]:
        raise selection.lfs_pointers(pointers)
    for name, path in paths.items():
        if name.endswith(".safetensors"):
            headers.read_tensors(name, path)


def _start_of(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
