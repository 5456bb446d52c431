"""Resolve an entry's model, calibration data and base images, through models.lock."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from trtbake.cache import forget_digest
from trtbake.errors import Problem, ProblemsFound, program
from trtbake.model import fetch, folder
from trtbake.model.selection import Choose
from trtbake.model.snapshot import BadModel, Snapshot
from trtbake.oci.reference import Reference
from trtbake.recipe import calibration, lock
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.inputs import ModelInput
from trtbake.recipe.lock import Pins
from trtbake.recipe.schema import Calibration


@cache
def _hub_model(source: str, revision: str | None, choose: Choose) -> Snapshot:
    """Remembered, so that entries with one source get one commit from one request."""
    from trtbake.model import hub

    return hub.resolve(source, revision, choose)


@cache
def _registry_digest(image: str) -> str:
    """Likewise, so that a large catalogue asks once for the base that its entries share."""
    from trtbake.oci.location import resolve_digest

    return resolve_digest(image)


@cache
def _forget_digests(path: Path) -> None:
    """Reading files again, once a command, is the way out on a file system that keeps no ctime."""
    for file in filter(Path.is_file, (path, *path.rglob("*"))):
        forget_digest(file)


def _with_every_hash(snapshot: Snapshot, kind: str) -> Snapshot:
    """A mirror that publishes no hashes leaves no choice but to download the files and hash them."""
    unknown = [name for name, file in snapshot.files.items() if not file.digest]
    hashed = folder.pin(fetch.hub_files(snapshot, unknown, kind), hash_everything=True) if unknown else {}
    return snapshot.model_copy(update={"files": {**snapshot.files, **hashed}})


def still_pins(snapshot: Snapshot | None, source: str, revision: str | None) -> bool:
    return bool(snapshot and snapshot.commit and (snapshot.source, snapshot.revision) == (source, revision))


@dataclass
class PinResolver:
    """Gives what the lock holds while that is current, and otherwise resolves it anew."""

    recipe: Recipe
    pins: Pins = field(default_factory=Pins)
    # Refuse to resolve anything anew.
    locked: bool = False
    # Pin all that an image's name depends on, even if weights must be read for their hashes. A plan does without.
    thorough: bool = False
    # Where new pins are stored. Without it nothing is written.
    writer: lock.Writer | None = None
    # Resolve anew what is already pinned.
    update: bool = False

    def peek(self) -> "PinResolver":
        return PinResolver(self.recipe, self.pins, self.locked)

    def model(self, named: ModelInput) -> Snapshot:
        old = self.pins.models.get(named.key)
        if named.folder:
            if self.update:
                _forget_digests(named.folder)
            found = named.scan(hash_everything=self.thorough)
        elif old and not self.update and still_pins(old, named.source, named.revision):
            return old
        else:
            self._allow_change(named.key, named.source, old)
            found = _hub_model(named.source, named.revision, named.choose_files)
        if self.thorough:
            found = self._completed(named.key, found, old)
            self.keep(**lock.model_parts({**self.pins.models, named.key: found}))
        return found

    def keep_only_models(self, keys: Collection[str]) -> None:
        self.keep(**lock.model_parts({key: pin for key, pin in self.pins.models.items() if key in keys}))

    def calibration(self, asked: Calibration) -> Snapshot:
        old, path = self.pins.calibration, self.recipe.local_path(asked.source)
        if not path:
            if old and not self.update and self.has_calibration(asked):
                return old
            self._allow_change("calibration", asked.source, old)
        elif self.update:
            _forget_digests(path)
        found = calibration.resolve(asked, path, hash_everything=self.thorough)
        if self.thorough:
            self.keep(calibration=(found := self._completed("calibration", found, old)))
        return found

    def has_calibration(self, asked: Calibration) -> bool:
        """Whether `calibration` can answer without the Hub."""
        old = self.pins.calibration
        if self.recipe.local_path(asked.source):
            return True
        return bool(old and still_pins(old, asked.source, asked.revision) and old.subset == asked.subset)

    def image_digest(self, image: str) -> str:
        if (digest := self.known_digest(image)) and (not self.update or "@" in image):
            return digest
        self._allow_change("base_image", image, None)
        digest = _registry_digest(image)
        self.keep(images={**self.pins.images, image: digest})
        return digest

    def known_digest(self, image: str) -> str | None:
        return Reference.parse(image).digest or self.pins.images.get(image)

    def keep(self, **parts: object) -> None:
        changed = {part: value for part, value in parts.items() if value != getattr(self.pins, part)}
        self.pins = self.pins.model_copy(update=changed)
        if changed and self.writer:
            self.writer.store(self.recipe.name, **changed)

    def _completed(self, key: str, found: Snapshot, old: Snapshot | None) -> Snapshot:
        found = _with_every_hash(found, "dataset" if key == "calibration" else "model")
        if found != old:
            self._allow_change(key, found.source, old)
        return found

    def _allow_change(self, key: str, what: str, old: Snapshot | None) -> None:
        if self.locked:
            reason = f"the lock's pin of {what} is stale" if old else f"{what} is not locked"
            fix = f"Run `{program()} lock {self.recipe.name}`, or build without --locked."
            raise ProblemsFound([self.recipe.own(Problem(key, reason, fix))])


def blame(recipe: Recipe, key: str, error: BadModel) -> ProblemsFound:
    """A fault of the files, as a problem of the entry that names them."""
    return ProblemsFound([recipe.own(Problem(key, error.reason, error.fix))])
