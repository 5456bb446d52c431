"""Fill Triton's config.pbtxt templates, and prove that the result parses.

NVIDIA's own filler leaves a forgotten placeholder in place without a word, and can't take every value.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from trtbake import assets
from trtbake.errors import Problem, ProblemsFound, nearest_or_all

# The models around a `tensorrt_llm` that is not NVIDIA's.
OWN_ENSEMBLE = assets.SERVER_PACKAGE / "models" / "templates"
# A comment, a quoted string, or a placeholder outside both.
TOKEN = re.compile(r"""(?P<comment>#.*)|(?P<string>"(?:\\.|[^"\\\n])*")|\$\{(?P<bare>\w+)\}""")
PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
BARE_VALUE = re.compile(r"[A-Za-z0-9_]+")
# Quoted, so they parse when left alone, but the model then fails to load. The backend reads any other
# quoted placeholder as "use the default", and needs its parameter block to stay.
NEEDED_TO_LOAD = ("triton_backend", "engine_dir", "batching_strategy", "tokenizer_dir")


def placeholders(template: str) -> set[str]:
    tokens = (token[0] for token in TOKEN.finditer(template) if not token["comment"])
    return {name for token in tokens for name in PLACEHOLDER.findall(token)}


def parse(text: str) -> Any:
    """The ModelConfig message, as Triton itself would read it."""
    from google.protobuf import text_format
    from tritonclient.grpc import model_config_pb2

    return text_format.Parse(text, model_config_pb2.ModelConfig())


def fill_all(
    templates: Mapping[str, str], values: Mapping[str, str], asked_for: Collection[str] = ()
) -> dict[str, str]:
    """Each model's filled config.pbtxt. The names in `asked_for` are the user's, and must occur somewhere."""
    known = sorted(set().union(*map(placeholders, templates.values())))
    problems = [
        Problem(f"triton_parameters.{name}", "is in none of the base's templates", nearest_or_all(name, known))
        for name in asked_for
        if name not in known
    ]
    filled = {}
    for model, template in templates.items():
        filled[model], found = _fill(f"{model}/config.pbtxt", template, values)
        problems += found or _syntax_problems(f"{model}/config.pbtxt", filled[model])
    if problems:
        raise ProblemsFound(problems)
    return filled


def _fill(file: str, template: str, values: Mapping[str, str]) -> tuple[str, list[Problem]]:
    problems: dict[str, Problem] = {}

    def value_for(name: str, *, quoted: bool) -> str:
        if name not in values:
            if not quoted or name in NEEDED_TO_LOAD:
                fix = f"Give it one under `triton_parameters`, as `{name}: VALUE`."
                problems[name] = Problem(name, "this required placeholder has no value", fix, location=file)
            return f"${{{name}}}"
        if quoted:
            return "".join(f"\\{ord(char):03o}" if char in '"\\\n\r\0' else char for char in values[name])
        if not BARE_VALUE.fullmatch(values[name]):
            reason = f"`{values[name]}` can't stand here unquoted"
            problems[name] = Problem(name, reason, "Give one number or one name.", location=file)
        return values[name]

    def replace(token: re.Match[str]) -> str:
        if token["bare"]:
            return value_for(token["bare"], quoted=False)
        if token["string"]:
            return PLACEHOLDER.sub(lambda found: value_for(found[1], quoted=True), token[0])
        return token[0]

    return TOKEN.sub(replace, template), list(problems.values())


def _syntax_problems(file: str, text: str) -> Iterator[Problem]:
    from google.protobuf.text_format import ParseError

    try:
        parse(text)
    except ParseError as error:
        fix = "Correct the value under `triton_parameters`."
        yield Problem("", f"Triton could not read this: {error}", fix, location=file)
