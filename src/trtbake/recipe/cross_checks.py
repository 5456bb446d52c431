"""What one value of models.yaml can't tell. This reads the raw data, so that it is reported beside schema errors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtbake.errors import Problem, Refused
from trtbake.recipe import baked, gpus, spellings
from trtbake.recipe.document import KeyPath, ParsedYaml, problem_at, read_text
from trtbake.recipe.schema import SAME_ON_EVERY_GPU
from trtbake.recipe.variables import holds_secret

# The keys below the section, the reason and the fix.
Fault = tuple[KeyPath, str, str]


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def template_text(value: str, directory: Path) -> str:
    if "{{" in value or "{%" in value:
        return value
    return read_text(directory / Path(value).expanduser())


def problems_across_keys(document: ParsedYaml) -> Iterator[Problem]:
    top = mapping(document.data)
    defaults, described = mapping(top.get("defaults")), _gpu_names(list(mapping(top.get("gpus"))))

    def located(keys: KeyPath, faults: Iterator[Fault]) -> Iterator[Problem]:
        return (problem_at((*keys, *below), document.location((*keys, *below)), *texts) for below, *texts in faults)

    sections: dict[KeyPath, dict[str, Any]] = {("defaults",): defaults}
    for name, entry in mapping(top.get("models")).items():
        keys = ("models", name)
        sections[keys] = mapping(entry)
        if isinstance(entry, dict | None) and (defaults | sections[keys]).get("source") is None:
            fix = "Add `source`: a Hub id such as org/model, or a folder."
            yield problem_at((*keys, "source"), document.location(keys), "is missing", fix)
    for section_keys, section in sections.items():
        # Those of `defaults` are for whichever entries list the GPU.
        listed = None if section is defaults else _gpu_names((defaults | section).get("gpu") or gpus.AUTO)
        yield from located(section_keys, _gpu_faults(section, described))
        yield from located(section_keys, _override_faults(section, described, listed))
        yield from _text_problems(section_keys, section, document)
        for gpu, override in mapping(section.get("overrides")).items():
            yield from _text_problems((*section_keys, "overrides", gpu), mapping(override), document)


def _gpu_names(value: Any) -> list[str]:
    try:
        return list(spellings.listed(spellings.gpu_name)(value))
    except spellings.BadValue:
        return []  # Left out, or the schema reports it.


def _gpu_faults(section: dict[str, Any], described: list[str]) -> Iterator[Fault]:
    names, known = _gpu_names(section.get("gpu")), [*described, *gpus.known_names()]
    for name in names:
        if name not in known:
            yield ("gpu",), *gpus.unknown(name, known)
        elif name in (gpus.AUTO, gpus.CPU.name) and len(names) > 1:
            yield ("gpu",), f"`{name}` can't be part of a list", "Give it an entry of its own."


def _override_faults(section: dict[str, Any], described: list[str], listed: list[str] | None) -> Iterator[Fault]:
    def exact(name: str) -> str:
        return name if name in described else gpus.exact_name(name, {})

    known, seen = [*described, *gpus.known_names()], set()
    for written, override in mapping(section.get("overrides")).items():
        keys, name = ("overrides", written), "".join(_gpu_names(written))
        if name == gpus.AUTO:
            yield keys, "`auto` is no one GPU", "Name a GPU of the list."
        elif name not in known:
            yield keys, *gpus.unknown(name, known)
        elif exact(name) in seen:
            yield keys, f"{exact(name)} has overrides already, under another name", "Join the two."
        elif listed and {*listed} <= {*known} and exact(name) not in map(exact, listed):
            reason = f"this entry is for {', '.join(map(exact, listed))}, and not for {exact(name)}"
            yield keys, reason, "Add it to `gpu`, or remove its overrides."
        else:
            seen.add(exact(name))
        for key in filter(mapping(override).__contains__, SAME_ON_EVERY_GPU):
            reason = "can't differ by GPU: the images of an entry share their pins and their Dockerfile"
            yield (*keys, key), reason, "Set it for the whole entry, or give this GPU an entry of its own."


def _text_problems(keys: KeyPath, section: dict[str, Any], document: ParsedYaml) -> Iterator[Problem]:
    if isinstance(template := section.get("chat_template"), str):
        try:
            template_text(template, document.path.parent)
        except Refused as error:
            reason, place = f"{template}: {error.reason}", (*keys, "chat_template")
            yield problem_at(place, document.location(place), reason, "Name a Jinja file, relative to this one.")
    for key, check in (("env", baked.check_env), ("labels", baked.check_label)):
        for name, value in mapping(section.get(key)).items():
            try:
                check(name, baked.text_of(value) if isinstance(value, str) else "")
            except Refused as error:
                # A whole NAME=VALUE may stand where the name should.
                shown = (name,) if baked.LABEL_NAME.fullmatch(name) and not holds_secret(name) else ()
                yield problem_at((*keys, key, *shown), document.location((*keys, key, name)), error.reason, error.fix)
