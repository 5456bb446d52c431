"""Turn the schema's complaints into problems with a line, a key and a fix."""

from collections.abc import Iterator
from difflib import get_close_matches

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from trtbake.errors import Problem, nearest_or_all
from trtbake.recipe import schema
from trtbake.recipe.document import KeyPath, ParsedYaml, problem_at
from trtbake.recipe.foreign_keys import FOREIGN_KEYS, IN_SPECULATION, RENAMED
from trtbake.recipe.spellings import BadValue

INDENT = "Indent it under `defaults` or under a model."
NESTED: dict[str | int, type[schema.Section]] = {
    "calibration": schema.Calibration,
    "extra_args": schema.ExtraArguments,
    "checks": schema.Check,
    "base_model": schema.ModelSource,
    "adapters": schema.ModelSource,
    "speculation": schema.Speculation,
}


def explain(error: ValidationError, document: ParsedYaml) -> Iterator[Problem]:
    for detail in error.errors():
        keys = tuple(key for key in detail["loc"] if key != "[key]")
        yield problem_at(keys, document.location(keys), *_reason_and_fix(detail, keys))


def _reason_and_fix(detail: ErrorDetails, keys: KeyPath) -> tuple[str, str]:
    if isinstance(cause := detail.get("ctx", {}).get("error"), BadValue):
        return cause.reason, cause.fix
    match detail["type"]:
        case "extra_forbidden":
            return "unknown key", _instead_of(keys)
        case "missing":
            return "is missing", f"Add `{keys[-1]}`."
        case "model_type" if len(keys) == 2 and keys[0] == "models":
            return "needs keys of its own", "Put `source: ORG/MODEL` on an indented line below the name."
        case "model_type" | "dict_type":
            return (
                "needs `key: value` lines",
                "Write indented `key: value` lines, with no dashes before them.",
            )
        case "tuple_type":
            return "needs a list", "Write each item on its own line, after a dash."
        case "byte_size" | "byte_size_unit":
            return f"`{detail['input']}` is not a size", "Write it like 10GB or 2GiB."
    return detail["msg"].lower(), "Correct the value."


def _instead_of(keys: KeyPath) -> str:
    # A flag, or a key of vLLM's configuration file, has dashes.
    key = str(keys[-1]).lower().lstrip("-").replace("-", "_")
    section = _section_holding(keys)
    if key in section.model_fields:
        return f"Did you mean `{key}`?"
    if section is schema.CatalogueFile and key in schema.Settings.model_fields:
        return INDENT if key == keys[-1] else f"Did you mean `{key}`? {INDENT}"
    if section is schema.Settings and key in schema.CatalogueFile.model_fields:
        return "Move it to the top level, with no indent."
    if section is schema.Speculation:
        return IN_SPECULATION.get(key) or nearest_or_all(key, section.model_fields)
    if section is schema.Settings:
        # A mistyped `max_num_seqs` is nearer to that than to the key of ours that it resembles.
        key = next(iter(get_close_matches(key, [*section.model_fields, *FOREIGN_KEYS], n=1, cutoff=0.9)), key)
    if key in FOREIGN_KEYS:
        return FOREIGN_KEYS[key] + (f" {INDENT}" if section is schema.CatalogueFile and key in RENAMED else "")
    return nearest_or_all(key, section.model_fields)


def _section_holding(keys: KeyPath) -> type[schema.Section]:
    if len(keys) == 1:
        return schema.CatalogueFile
    if keys[0] == "gpus":
        return schema.DescribedGpu
    within_settings = keys[2:-1] if keys[0] == "models" else keys[1:-1]
    if within_settings[:1] == ("overrides",):
        within_settings = within_settings[2:]
    return NESTED[within_settings[0]] if within_settings else schema.Settings
