"""The user's files that a compilation reads. They are not copied, so they can change under it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from trtbake.cache import file_digests
from trtbake.errors import TrtbakeError
from trtbake.model import fetch
from trtbake.plan.plan import Plan
from trtbake.recipe import calibration
from trtbake.toolchains.design import FileSet


def calibration_file(plan: Plan) -> Path | None:
    """The sample text that the plan needs, if any. It is fetched here, as the compiler has no network."""
    if not (asked := plan.accepted.calibration) or not plan.calibration_data:
        return None
    return calibration.data_file(asked, plan.target.recipe.local_path(asked.source), plan.calibration_data)


def pinned_files(plan: Plan, *, only_local: bool = False) -> dict[Path, str]:
    """Each file with the digest that the engine key has for it. Those of the Hub are downloaded."""
    data, pinned = plan.calibration_data, pinned_in(plan.target.compiled_files.values(), only_local=only_local)
    if data and not (data.commit and only_local) and (file := calibration_file(plan)):
        (pin,) = data.files.values()
        pinned |= {file: pin.digest} if pin.digest else {}
    return pinned


def pinned_in(sets: Iterable[FileSet], *, only_local: bool = False) -> dict[Path, str]:
    return {
        path: digest
        for files in sets
        if files.folder or not only_local
        for name, path in fetch.files(*files).items()
        if (digest := files.snapshot.files[name].digest)
    }


def require_pinned_content(pinned: Mapping[Path, str]) -> None:
    algorithms = {path: digest.partition(":")[0] for path, digest in pinned.items() if path.is_file()}
    found = file_digests(algorithms, "Checking hashes")
    for path in pinned:
        if found.get(path) != pinned[path]:
            raise _changed(path)


def _changed(path: Path) -> TrtbakeError:
    return TrtbakeError(
        f"{path} changed during the build, so nothing that was made from it is kept",
        "Wait until nothing writes to it, or name a copy that stays as it is. Then build again.",
    )


class Watch:
    """Begins with files that have their pinned content, and tells if anything has happened to them since."""

    def __init__(self, pinned: Mapping[Path, str]) -> None:
        self._stamps = {path: _stamp(path) for path in pinned}
        require_pinned_content(pinned)

    def touched(self) -> Path | None:
        """A second hash would miss a file that was swapped and put back."""
        return next((path for path, stamp in self._stamps.items() if _stamp(path) != stamp), None)

    def require_untouched(self) -> None:
        if path := self.touched():
            raise _changed(path)


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
