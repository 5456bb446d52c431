"""Load models.yaml into one recipe per model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trtbake.errors import Change, Problem, ProblemsFound, Refused, nearest_or_all, program
from trtbake.recipe import gpus, spellings
from trtbake.recipe.document import KeyPath, ParsedYaml, parse, problem_at, read_text
from trtbake.recipe.explain import explain
from trtbake.recipe.gpus import Gpu
from trtbake.recipe.schema import CatalogueFile, Settings


@dataclass(frozen=True)
class Recipe:
    """One entry with the defaults filled in, its GPU names exact and its chat template read."""

    name: str
    settings: Settings
    directory: Path
    registry: str | None = None
    described_gpus: Mapping[str, Gpu] = field(default_factory=dict)
    locations: Mapping[str, str] = field(default_factory=dict)

    @property
    def source(self) -> str:
        return self.settings.source or ""

    @property
    def folder(self) -> Path | None:
        """Where the model is, unless it is on the Hub."""
        return self.local_path(self.source)

    @property
    def public_source(self) -> str:
        """The source as an image records it. A folder's path is the builder's own business."""
        return self.source if self.folder is None else f"folder:{Path(self.source).name}"

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.name}" if self.registry else self.name

    def local_path(self, source: str) -> Path | None:
        path = self.directory / Path(source).expanduser()
        return path if path.exists() or not re.fullmatch(spellings.HUB_ID, source) else None

    def changed(self, change: Change) -> "Recipe":
        values = {key: Settings.model_fields[key].default if value is None else value for key, value in change.items()}
        if isinstance(values.get("gpu"), str):
            values["gpu"] = (values["gpu"],)
        settings = self.settings.model_copy(update=values)
        settings.model_fields_set.difference_update(key for key, value in change.items() if value is None)
        return replace(self, settings=settings)

    def own(self, problem: Problem) -> Problem:
        """The problem with this entry's name and the line that it is about."""
        location = self.locations.get(problem.field.partition(".")[0]) or self.locations.get("", "")
        return replace(problem, model=self.name, location=location)


@dataclass(frozen=True)
class Faulty:
    """An entry whose own keys are wrong."""

    name: str
    problems: tuple[Problem, ...]


@dataclass(frozen=True)
class Catalogue:
    path: Path
    # In the file's order. Only a catalogue that was loaded past its faults has a faulty one.
    entries: Mapping[str, Recipe | Faulty]

    @property
    def recipes(self) -> dict[str, Recipe]:
        return {name: entry for name, entry in self.entries.items() if isinstance(entry, Recipe)}

    @property
    def lock_path(self) -> Path:
        return self.path.with_suffix(".lock")

    def named(self, names: Sequence[str]) -> list[Recipe | Faulty]:
        """The named entries, or all of them."""
        for name in names:
            if name not in self.entries:
                fix = nearest_or_all(name, self.entries) if self.entries else f"Add one with `{program()} add`."
                raise Refused(f"{self.path} has no model named `{name}`", fix)
        return [self.entries[name] for name in dict.fromkeys(names or self.entries)]

    def select(self, names: Sequence[str]) -> list[Recipe]:
        return [entry for entry in self.named(names) if isinstance(entry, Recipe)]


def load(path: Path, *, past_faults: bool = False) -> Catalogue:
    return from_text(path, read_text(path), past_faults=past_faults)


def from_text(path: Path, text: str, *, past_faults: bool = False) -> Catalogue:
    """`past_faults` keeps an entry's own problems with that entry. Any other problem is still raised, with them all."""
    document = parse(path, text)
    problems = [*document.problems, *_problems_across_keys(document)]
    try:
        content = CatalogueFile.model_validate(document.data)
    except ValidationError as error:
        problems += explain(error, document)
    problems.sort(key=lambda problem: int(problem.location.rpartition(":")[2]))
    if problems and (not past_faults or document.problems or not all(problem.model for problem in problems)):
        raise ProblemsFound(problems)
    faulty = {name: Faulty(name, tuple(p for p in problems if p.model == name)) for name in {p.model for p in problems}}
    written = _mapping(_mapping(document.data).get("models"))
    if faulty:
        sound = {name: entry for name, entry in written.items() if name not in faulty}
        content = CatalogueFile.model_validate(document.data | {"models": sound})
    described = {
        name: Gpu(name, gpus.parse_capability(gpu.capability), gpu.sm_count, gpu.memory_mib)
        for name, gpu in content.gpus.items()
    }
    entries = [faulty.get(name) or _recipe(name.strip(), content, described, document) for name in written]
    return Catalogue(path, {entry.name: entry for entry in entries})


def _recipe(name: str, content: CatalogueFile, described: Mapping[str, Gpu], document: ParsedYaml) -> Recipe:
    entry = content.models[name]
    # A key that is written but empty cancels the default.
    written = entry.model_fields_set | set(_mapping(document.data["models"].get(name)))
    settings = content.defaults.model_copy(update={key: getattr(entry, key) for key in written})
    settings.model_fields_set.difference_update(written - entry.model_fields_set)
    directory = document.path.resolve().parent
    exact_names = dict.fromkeys(gpus.exact_name(gpu, described) for gpu in settings.gpu)
    template = settings.chat_template and _template_text(settings.chat_template, directory)
    settings = settings.model_copy(update={"gpu": tuple(exact_names), "chat_template": template})
    locations = {key: document.location(("defaults", key)) for key in content.defaults.model_fields_set}
    locations |= {key: document.location(("models", name, key)) for key in ("", *written)}
    return Recipe(name, settings, directory, content.registry, described, locations)


def _template_text(value: str, directory: Path) -> str:
    if "{{" in value or "{%" in value:
        return value
    return read_text(directory / Path(value).expanduser())


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _problems_across_keys(document: ParsedYaml) -> Iterator[Problem]:
    """What one value can't tell. This reads the raw data, so that it is reported beside schema errors."""
    top = _mapping(document.data)
    defaults = _mapping(top.get("defaults"))
    sections: dict[KeyPath, dict[str, Any]] = {("defaults",): defaults}
    for name, entry in _mapping(top.get("models")).items():
        keys = ("models", name)
        sections[keys] = _mapping(entry)
        if isinstance(entry, dict | None) and (defaults | sections[keys]).get("source") is None:
            fix = "Add `source`: a Hub id such as org/model, or a folder."
            yield problem_at((*keys, "source"), document.location(keys), "is missing", fix)
    for section_keys, section in sections.items():
        for key, reason, fix in _section_faults(section, list(_mapping(top.get("gpus"))), document.path.parent):
            yield problem_at((*section_keys, key), document.location((*section_keys, key)), reason, fix)


def _section_faults(section: dict[str, Any], described: list[str], directory: Path) -> Iterator[tuple[str, str, str]]:
    if isinstance(template := section.get("chat_template"), str):
        try:
            _template_text(template, directory)
        except Refused as error:
            yield "chat_template", f"{template}: {error.reason}", "Name a Jinja file, relative to this one."
    try:
        names = spellings.listed(spellings.gpu_name)(section.get("gpu"))
        known = [*map(spellings.gpu_name, described), *gpus.known_names()]
    except spellings.BadValue:
        return  # Left out, or the schema reports it.
    for name in names:
        if name not in known:
            yield "gpu", *gpus.unknown(name, known)
        elif name in (gpus.AUTO, gpus.CPU.name) and len(names) > 1:
            yield "gpu", f"`{name}` can't be part of a list", "Give it an entry of its own."
