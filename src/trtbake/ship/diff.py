"""What differs between two images, either of which may be an entry that has not been built."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from trtbake import __version__
from trtbake.bake.adapters import adapter_records
from trtbake.bake.names import NamedImage
from trtbake.files import fingerprint
from trtbake.image.attachments import Kind, attached, newest
from trtbake.image.description import LABEL, VERSION_LABEL
from trtbake.image.record import ImageRecord
from trtbake.recipe.inputs import SOURCE
from trtbake.recipe.schema import Settings
from trtbake.ship import provenance

Facts = dict[str, Any]
LONGEST_VALUE = 100
LIMITS = ("max_batch_size", "max_seq_len", "max_num_tokens")


@dataclass(frozen=True)
class Side:
    title: str
    tag: str | None
    engine_key: str
    # What any image knows of itself.
    outcome: Facts
    # What only its provenance knows, which an image in Docker's store lacks.
    inputs: Facts | None


def side_of_image(record: ImageRecord) -> Side:
    made, labels, image = record.manifest, record.labels, record.stored
    statement = newest(attached(image.store, image.digest), Kind.PROVENANCE) if image else None
    defined = (statement or {}).get("predicate", {}).get("buildDefinition", {})
    outcome = _outcome(
        asdict(made), made.model.source, made.model.commit, labels.get(f"{LABEL}.gpu"), labels.get(f"{LABEL}.version")
    )
    inputs = _inputs(defined) if defined.get("buildType") == provenance.BUILD_TYPE else None
    return Side(record.reference, labels.get(VERSION_LABEL), made.engine_key, outcome, inputs)


def side_of_entry(image: NamedImage) -> Side:
    plan, target = image.plan, image.plan.target
    made = {"release": target.release, "toolchain": target.toolchain.name, "ranks": target.ranks}
    made |= asdict(plan.accepted.limits) | asdict(plan.accepted.precision)
    made["adapters"] = map(asdict, adapter_records(plan))
    made["speculation"] = plan.accepted.speculation and asdict(plan.accepted.speculation)
    commit = target.compiled_files[SOURCE].snapshot.commit
    outcome = _outcome(made, target.recipe.public_source, commit, target.gpu.name, __version__)
    return Side(target.recipe.name, image.tag, plan.engine_key, outcome, _inputs(provenance.definition(image)))


def _outcome(made: Mapping[str, Any], model: str, commit: str | None, gpu: str | None, version: str | None) -> Facts:
    names = ("release", "toolchain", "ranks", "dtype", "quantization", "kv_cache_dtype", *LIMITS)
    facts = {"model": model, "commit": commit, "gpu": gpu, **{name: made[name] for name in names}, "trtbake": version}
    facts |= {f"adapters.{adapter['name']}.source": adapter["source"] for adapter in made["adapters"]}
    facts["speculation.method"] = made["speculation"] and made["speculation"]["method"]
    return {f"image.{name}": value for name, value in facts.items()}


def _inputs(defined: Mapping[str, Any]) -> Facts:
    settings = Settings().model_dump(mode="json") | defined["externalParameters"]["settings"]
    facts = dict(_flattened(settings))
    for dependency in defined["resolvedDependencies"]:
        if dependency["name"] not in (provenance.ENGINE_SOURCE, "model"):
            facts[f"pin.{dependency['name']}"] = next(iter(dependency["digest"].values()))
    return facts


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value != []:
            yield prefix + name, value


@dataclass(frozen=True)
class Comparison:
    old: Side
    new: Side
    # A pushed image that has the new side's engine, where the old side has another.
    engine_in: str | None = None

    @property
    def needs_compile(self) -> bool:
        return self.old.engine_key != self.new.engine_key and not self.engine_in

    @property
    def is_complete(self) -> bool:
        return None not in (self.old.inputs, self.new.inputs)

    @property
    def changes(self) -> list[tuple[str, Any, Any]]:
        old, new = ({**((side.inputs or {}) if self.is_complete else {}), **side.outcome} for side in self._sides)
        changes = {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}
        # A limit that is stated has its row already.
        return [
            (name, *values)
            for name, values in changes.items()
            if not (name.startswith("image.") and changes.get(name.removeprefix("image.")) == values)
        ]

    @property
    def _sides(self) -> tuple[Side, Side]:
        return self.old, self.new

    def as_json(self) -> dict[str, Any]:
        old, new = ({"name": side.title, "tag": side.tag, "engine_key": side.engine_key} for side in self._sides)
        return {
            "from": old,
            "to": new,
            "compile": self.needs_compile,
            "engine_in": self.engine_in,
            "complete": self.is_complete,
            "changes": [{"name": name, "from": before, "to": after} for name, before, after in self.changes],
        }

    def as_markdown(self) -> str:
        rows = [f"| {' | '.join(map(_cell, change))} |" for change in self.changes]
        table = "\n".join(["| What | From | To |", "| --- | --- | --- |", *rows]) if rows else self._without_changes()
        partial = "An image without provenance has no settings on record, so only what it was made into is compared."
        paragraphs = [f"From {_code(self.old.title)} to {_code(self.new.title)}:", table, self._verdict()]
        return "\n\n".join(paragraphs + [partial] * (not self.is_complete))

    def _without_changes(self) -> str:
        if self.old.tag and self.old.tag == self.new.tag:
            return "Nothing differs: it is the same image."
        return "No setting differs. The rest of an image comes from trtbake's own code." if self.is_complete else "-"

    def _verdict(self) -> str:
        old, new = (_code(side.engine_key[:12]) for side in self._sides)
        if self.needs_compile:
            return f"**A compile is needed**: the engine {old} becomes {new}."
        if self.engine_in:
            return f"**No compile is needed**: the engine {old} becomes {new}, which {_code(self.engine_in)} has."
        return f"**No compile is needed**: both have the engine {old}."


def _cell(value: Any) -> str:
    if value is None:
        return "not set"
    text = (
        value if isinstance(value, str) and value.isprintable() and value.strip() == value != "" else json.dumps(value)
    )
    if len(text) > LONGEST_VALUE:
        # Two templates often begin alike.
        text = f"{text[:40]}... ({len(text):,} characters, {fingerprint(value)[:8]})"
    return _code(text).replace("|", "\\|")


def _code(text: str) -> str:
    """A span that the text can't end."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
