"""Turn the schema's complaints into problems with a line, a key and a fix."""

from collections.abc import Iterator

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from trtbake.errors import Problem, nearest_or_all
from trtbake.recipe import schema
from trtbake.recipe.document import KeyPath, ParsedYaml, problem_at
from trtbake.recipe.spellings import BadValue

WHOLE_REQUEST = "Use `max_seq_len`: it limits the prompt and the answer together."
# Keys that people bring from TensorRT-LLM's tools and from other servers.
FOREIGN_KEYS = {
    "max_input_len": WHOLE_REQUEST,
    "max_output_len": WHOLE_REQUEST,
    "max_model_len": WHOLE_REQUEST,
    "tp": "Use `tensor_parallel`.",
    "tp_size": "Use `tensor_parallel`.",
    "pp": "Use `pipeline_parallel`.",
    "pp_size": "Use `pipeline_parallel`.",
    "model": "Use `source` for the model's Hub id, in an entry under `models`.",
    "token": "Keep tokens out of this file: set HF_TOKEN, or run `hf auth login`.",
    "hf_token": "Keep tokens out of this file: set HF_TOKEN, or run `hf auth login`.",
}
NESTED: dict[str | int, type[schema.Section]] = {
    "calibration": schema.Calibration,
    "extra_args": schema.ExtraArguments,
    "checks": schema.Check,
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
    key = str(keys[-1])
    section = _section_holding(keys)
    if section is schema.CatalogueFile and key in schema.Settings.model_fields:
        return "Indent it under `defaults` or under a model."
    if section is schema.Settings and key in schema.CatalogueFile.model_fields:
        return "Move it to the top level, with no indent."
    return FOREIGN_KEYS.get(key) or nearest_or_all(key, section.model_fields)


def _section_holding(keys: KeyPath) -> type[schema.Section]:
    if len(keys) == 1:
        return schema.CatalogueFile
    if keys[0] == "gpus":
        return schema.DescribedGpu
    within_settings = keys[2:-1] if keys[0] == "models" else keys[1:-1]
    return NESTED[within_settings[0]] if within_settings else schema.Settings
