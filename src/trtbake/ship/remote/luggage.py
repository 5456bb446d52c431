"""What of a project travels: the catalogue as it is written, and the chosen entries' pins and local files."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.tokens import AnchorToken, KeyToken, ScalarToken

from trtbake.errors import TrtbakeError
from trtbake.model.selection import ADAPTER_CONFIG
from trtbake.model.snapshot import BadModel, Snapshot
from trtbake.plan.resolve import base_images, presumed_recipe
from trtbake.progress import warn
from trtbake.recipe import calibration, document, lock
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.cross_checks import mapping
from trtbake.recipe.inputs import SOURCE, ModelInput
from trtbake.recipe.lock import Pins
from trtbake.recipe.pinning import PinResolver, blame

PATH_KEYS = ("source", "base_model", "calibration", "chat_template")


@dataclass
class Luggage:
    file: Path
    chosen: Sequence[PinResolver]
    # By their paths from the catalogue's folder on the far side.
    files: dict[str, Path] = field(default_factory=dict)
    # What an absolute path of the catalogue is called there. A relative one stays as it is.
    renamed: dict[str, str] = field(default_factory=dict)
    # The base images, for their logins.
    bases: list[str] = field(default_factory=list)
    needs_hub: bool = False

    @classmethod
    def pack(cls, file: Path, chosen: Sequence[PinResolver], *, past_refusals: bool) -> "Luggage":
        luggage = cls(file, chosen)
        # Loading a catalogue reads the templates of all its entries.
        for section in _sections(mapping(document.parse(file, document.read_text(file)).data)):
            if isinstance(template := section.get("chat_template"), str):
                with suppress(OSError, RuntimeError):  # The template may be the text itself.
                    if (path := luggage._directory / Path(template).expanduser()).is_file():
                        luggage._add(template, path, [path])
        for resolver in chosen:
            for named in resolver.recipe.inputs.values():
                try:
                    luggage._add_model(named)
                except BadModel as error:
                    if not past_refusals:
                        raise blame(resolver.recipe, named.key, error) from None
                    warn(f"{resolver.recipe.name} is not copied, and will fail: {error.reason}")
            luggage._add_calibration(resolver.recipe)
            with suppress(TrtbakeError):  # The far side refuses that entry.
                luggage.bases += base_images(presumed_recipe(resolver))
        return luggage

    @property
    def _directory(self) -> Path:
        return self.file.resolve().parent

    def _add_model(self, named: ModelInput) -> None:
        if not (path := named.folder):
            self.needs_hub = True
        # An absolute path to nothing here may be a model that was trained on the far side.
        elif path.exists() or not _is_absolute(named.source):
            files = named.local_files()
            self._add(named.source, path, list(files.values()))
            # The base that it names is on the Hub.
            self.needs_hub |= named.key == SOURCE and ADAPTER_CONFIG in files

    def _add_calibration(self, recipe: Recipe) -> None:
        if (asked := recipe.settings.calibration) and (path := recipe.local_path(asked.source)):
            with suppress(BadModel):  # The far side says so, if the entry calibrates at all.
                self._add(asked.source, path, [calibration.local_file(path, asked)])
        elif asked:
            self.needs_hub = True

    def _add(self, written: str, path: Path, files: Sequence[Path]) -> None:
        if _is_absolute(written):
            # It ends in the same name, which an image records.
            written = self.renamed.setdefault(written, f"./.local-{len(self.renamed)}/{Path(written).name}")
        self.files |= {str(Path(written, file.relative_to(path))): file for file in files}

    @property
    def folder(self) -> str:
        """The end of the catalogue's own path, as far up as any file's path climbs."""
        depth = max((Path(name).parts.count(os.pardir) for name in self.files), default=0)
        names = ["root"] * depth + list(self._directory.parts[1:])
        return str(Path(*names[len(names) - depth :]))

    @property
    def lock_path(self) -> Path:
        return self.file.with_suffix(".lock")

    @property
    def texts(self) -> dict[str, str]:
        pins = {one.recipe.name: _with_sources(one.pins, self.renamed) for one in self.chosen if one.pins != Pins()}
        keys = {*PATH_KEYS, *(name for one in self.chosen for name in one.recipe.settings.adapters)}
        catalogue = _with_paths(document.read_text(self.file), self.renamed, keys)
        return {self.file.name: catalogue, self.lock_path.name: lock.text_of(pins)}

    def take_in(self, far_lock: dict[str, Pins]) -> None:
        """Store the pins that the far side changed. One that was changed here meanwhile stays."""
        originals, present = {there: here for here, there in self.renamed.items()}, lock.read(self.lock_path)
        with (writer := lock.Writer(self.lock_path)).batched():
            for name, sent in ((one.recipe.name, one.pins) for one in self.chosen):
                here, there = present.get(name, Pins()), _with_sources(far_lock.get(name, Pins()), originals)
                parts = _merged(name, _parts(sent), _parts(here), _parts(there))
                if images := _merged(name, sent.images, here.images, there.images):
                    parts["images"] = {image: digest for image, digest in (here.images | images).items() if digest}
                if parts:
                    writer.store(name, **parts)


def _parts(pins: Pins) -> dict[str, Any]:
    return {part: value for part, value in pins if part != "images"}


def _merged(name: str, sent: dict[str, Any], here: dict[str, Any], there: dict[str, Any]) -> dict[str, Any]:
    changes = {}
    for key in sent | there:
        if there.get(key) in (sent.get(key), here.get(key)):
            continue
        if here.get(key) == sent.get(key):
            changes[key] = there.get(key)
        else:
            warn(f"{name}: the lock's pin of `{key}` changed here meanwhile and is kept, but this command used another")
    return changes


def _with_sources(pins: Pins, names: dict[str, str]) -> Pins:
    def renamed(snapshot: Snapshot) -> Snapshot:
        return snapshot.model_copy(update={"source": names.get(snapshot.source, snapshot.source)})

    models = lock.model_parts({key: renamed(snapshot) for key, snapshot in pins.models.items()})
    return pins.model_copy(update={**models, "calibration": pins.calibration and renamed(pins.calibration)})


def _with_paths(text: str, names: dict[str, str], path_keys: Collection[str]) -> str:
    """Every line keeps its number, since messages cite them."""
    tokens = list(YAML().scan(text)) if names else []
    for index, token in reversed(list(enumerate(tokens))):
        if not isinstance(token, ScalarToken) or not (name := names.get(token.value) or names.get(token.value.strip())):
            continue
        is_path = isinstance(tokens[index - 3], KeyToken) and getattr(tokens[index - 2], "value", None) in path_keys
        if is_path or isinstance(tokens[index - 1], AnchorToken):
            start, end = token.start_mark.index, token.end_mark.index
            text = (
                text[:start] + json.dumps(name, ensure_ascii=False) + "\n" * text.count("\n", start, end) + text[end:]
            )
    return text


def _is_absolute(written: str) -> bool:
    return Path(written).expanduser().is_absolute()


def _sections(data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for section in map(mapping, (data.get("defaults"), *mapping(data.get("models")).values())):
        yield section
        yield from map(mapping, mapping(section.get("overrides")).values())
