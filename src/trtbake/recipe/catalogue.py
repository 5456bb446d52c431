"""Load models.yaml into one recipe per model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trtbake.errors import Change, Problem, ProblemsFound, Refused, nearest_or_all, program
from trtbake.model.snapshot import HUB_ID
from trtbake.recipe import gpus, spellings
from trtbake.recipe.cross_checks import mapping, problems_across_keys, template_text
from trtbake.recipe.document import ParsedYaml, parse, read_text
from trtbake.recipe.explain import explain
from trtbake.recipe.gpus import Gpu
from trtbake.recipe.inputs import BASE_MODEL, SOURCE, SPECULATION, ModelInput, adapter_key, public_source
from trtbake.recipe.merging import Layer, difference, merged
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
    # The entry as it is for each GPU that has overrides.
    overrides: Mapping[str, "Recipe"] = field(default_factory=dict)
    # The GPUs of the list that these settings are for, and that share their limits. Empty for all of them.
    sized_for: tuple[str, ...] = ()

    @property
    def source(self) -> str:
        return self.settings.source or ""

    @property
    def folder(self) -> Path | None:
        """Where the model is, unless it is on the Hub."""
        return self.local_path(self.source)

    @property
    def public_source(self) -> str:
        return public_source(self.source, self.folder)

    @property
    def inputs(self) -> dict[str, ModelInput]:
        """By their keys. A base that only its adapter names is not among them."""
        settings = self.settings
        adapters = {adapter_key(name): named for name, named in settings.adapters.items()}
        sections = {SOURCE: settings, BASE_MODEL: settings.base_model, **adapters, SPECULATION: settings.speculation}
        return {
            key: ModelInput(key, named.source, named.revision, self.local_path(named.source))
            for key, named in sections.items()
            if named and named.source
        }

    @property
    def repository(self) -> str:
        return f"{self.registry}/{self.name}" if self.registry else self.name

    def require_registry(self) -> None:
        if not self.registry:
            raise Refused("the catalogue names no registry", "Add a line such as `registry: ghcr.io/org` at its top.")

    def local_path(self, source: str) -> Path | None:
        path = self.directory / Path(source).expanduser()
        return path if path.exists() or not re.fullmatch(HUB_ID, source) else None

    def for_gpu(self, gpu: str) -> "Recipe":
        """With that GPU's overrides in force. The list stays whole, as its first GPU has the tag `latest`."""
        if gpu in self.overrides:
            return replace(self.overrides[gpu], overrides=self.overrides, sized_for=(gpu,))
        others = tuple(name for name in self.settings.gpu if name not in self.overrides)
        return replace(self, sized_for=others) if self.overrides else self

    def stated_overrides(self) -> dict[str, dict[str, Any]]:
        """The value of `overrides` that gives this recipe again."""
        return {gpu: difference(self.settings, recipe.settings) for gpu, recipe in self.overrides.items()}

    def changed(self, change: Change) -> "Recipe":
        """For every GPU, whatever its overrides say."""
        values = {key: Settings.model_fields[key].default if value is None else value for key, value in change.items()}
        if isinstance(values.get("gpu"), str):
            values["gpu"] = (values["gpu"],)
        settings = self.settings.model_copy(update=values)
        settings.model_fields_set.difference_update(key for key, value in change.items() if value is None)
        overrides = {gpu: recipe.changed(change) for gpu, recipe in self.overrides.items() if gpu in settings.gpu}
        return replace(
            self, settings=settings, overrides=overrides, sized_for=() if "gpu" in change else self.sized_for
        )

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
    problems = [*document.problems, *problems_across_keys(document)]
    try:
        content = CatalogueFile.model_validate(document.data)
    except ValidationError as error:
        problems += explain(error, document)
    problems.sort(key=lambda problem: int(problem.location.rpartition(":")[2]))
    if problems and (not past_faults or document.problems or not all(problem.model for problem in problems)):
        raise ProblemsFound(problems)
    faulty = {name: Faulty(name, tuple(p for p in problems if p.model == name)) for name in {p.model for p in problems}}
    written = mapping(mapping(document.data).get("models"))
    if faulty:
        sound = {name: entry for name, entry in written.items() if name not in faulty}
        content = CatalogueFile.model_validate(document.data | {"models": sound})
    described = {
        name: Gpu(name, gpus.parse_capability(gpu.capability), gpu.sm_count, gpu.memory_mib)
        for name, gpu in content.gpus.items()
    }
    entries = [faulty.get(name) or _recipe(name, content, described, document) for name in written]
    return Catalogue(path, {entry.name: entry for entry in entries})


def _recipe(name: str, content: CatalogueFile, described: Mapping[str, Gpu], document: ParsedYaml) -> Recipe:
    directory = document.path.resolve().parent
    defaults = Layer(("defaults",), mapping(document.data.get("defaults")), content.defaults)
    entry = Layer(("models", name), mapping(document.data["models"][name]), content.models[name.strip()])

    def laid(*layers: Layer | None) -> Recipe:
        settings, locations = merged(filter(None, layers), document)
        exact_names = dict.fromkeys(gpus.exact_name(gpu, described) for gpu in settings.gpu)
        template = settings.chat_template and template_text(settings.chat_template, directory)
        settings = settings.model_copy(update={"gpu": tuple(exact_names), "chat_template": template})
        locations[""] = document.location(entry.keys)
        return Recipe(name.strip(), settings, directory, content.registry, described, locations)

    def overrides_in(layer: Layer) -> dict[str, Layer]:
        return {
            gpus.exact_name(spellings.gpu_name(gpu), described): Layer(
                (*layer.keys, "overrides", gpu), mapping(layer.written["overrides"][gpu]), stated or Settings()
            )
            for gpu, stated in layer.stated.overrides.items()
        }

    recipe, own = laid(defaults, entry), overrides_in(entry)
    inherited = {} if entry.written.get("overrides", {}) is None else overrides_in(defaults)
    overridden = [gpu for gpu in recipe.settings.gpu if gpu in inherited or gpu in own]
    return replace(
        recipe, overrides={gpu: laid(defaults, inherited.get(gpu), entry, own.get(gpu)) for gpu in overridden}
    )
