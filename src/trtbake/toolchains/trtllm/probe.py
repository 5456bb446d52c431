"""Check the plan against the base image itself, before any weights are downloaded."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtbake.compiler.executor import Step
from trtbake.compiler.platform import Platform
from trtbake.compiler.workspace import Workspace
from trtbake.errors import Problem, ProblemsFound, Refused, nearest_or_all
from trtbake.progress import warn
from trtbake.recipe.schema import Settings
from trtbake.toolchains import templates
from trtbake.toolchains.design import EngineDesign, Target
from trtbake.toolchains.nvidia import base
from trtbake.toolchains.nvidia.base import USE_NVIDIAS
from trtbake.toolchains.nvidia.releases import RELEASES
from trtbake.toolchains.trtllm.parameters import planned_for_features

TEMPLATES_DIR = "/app/all_models/inflight_batcher_llm"
MODELS = ("ensemble", "postprocessing", "preprocessing", "tensorrt_llm", "tensorrt_llm_bls")
CONVERTER_DIRS = ("/app/examples", "/app/examples/models/core")


def check_versions(settings: Settings, platform: Platform) -> None:
    if base.installed_version(RELEASES[settings.triton], platform) >= (1, 3):
        installed = platform.versions["tensorrt_llm"]
        raise Refused(f"{platform.name} has TensorRT-LLM {installed}, which has no engine builder", USE_NVIDIAS)


def probe(target: Target, design: EngineDesign, workspace: Workspace) -> list[Step]:
    steps = [_located(step, workspace) for step in design.steps]
    problems = [problem for step in steps for problem in _check_flags(step, workspace)]
    if problems:
        raise ProblemsFound(map(target.recipe.own, problems))
    _check_templates(target, design, workspace)
    if base.lacks_own_code(target):
        base.require_model_type(target, workspace.ask_once("model-types", None))
    return steps


def _tool(step: Step) -> list[str]:
    return list(step.command[: 2 if step.command[0] == "python3" else 1])


def _located(step: Step, workspace: Workspace) -> Step:
    """The step with its tool where this image has it. The converters moved once, at an uncertain release."""
    *interpreter, program = _tool(step)
    places = [program]
    if program.endswith("/convert_checkpoint.py"):
        places += [f"{folder}/{'/'.join(program.split('/')[-2:])}" for folder in CONVERTER_DIRS]
    if not (found := workspace.ask_once("locate", places)):
        raise Refused(f"the base image has no {program}, so it can't build this engine", USE_NVIDIAS)
    return replace(step, command=(*interpreter, found, *step.command[len(interpreter) + 1 :]))


def _check_flags(step: Step, workspace: Workspace) -> Iterator[Problem]:
    tool = _tool(step)
    answer = workspace.ask_once("help", tool, title=f"Reading the help of {tool[-1]}")
    if answer["status"] != 0 or "usage:" not in answer["text"]:
        last_line = answer["text"].strip().rpartition("\n")[2]
        warn(f"the help of {tool[-1]} can't be read, so its flags are not checked: {last_line}")
        return
    fix = "Correct `extra_args` if it is from there. Otherwise choose another `triton` release, and report this."
    for reason, hint in unknown_arguments(step.command[len(tool) :], answer["text"]):
        yield Problem("extra_args", f"{tool[-1]} in the base image {reason}", f"{hint} {fix}".strip())


def unknown_arguments(arguments: Sequence[str], help_text: str) -> Iterator[tuple[str, str]]:
    """A reason and a hint for each flag or choice that argparse's help shows to be absent."""
    flags = dict.fromkeys(re.findall(r"(?<![\w-])--[A-Za-z][\w-]*", help_text))
    listed = re.findall(r"(--[\w-]+)\s+\[?\{([^{}\s]+)\}", help_text)
    # Where the choices are an Enum, as in Gemma's converter, the help says `CheckpointType.hf` and the tool takes `hf`.
    choices = {
        flag: [re.sub(r"^[A-Za-z_]\w*\.(?=[A-Za-z_])", "", one) for one in text.split(",")] for flag, text in listed
    }
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        flag, _, attached = word.partition("=")
        if not flag.startswith("--"):
            continue
        value = attached or ("" if following.startswith("--") else following)
        if flag not in flags:
            hint = nearest_or_all(flag, flags)
            yield f"has no flag {flag}", hint if hint.endswith("?") else ""
        elif value and flag in choices and value not in choices[flag]:
            yield f"does not take `{value}` for {flag}", f"It takes {','.join(choices[flag])}."


def _check_templates(target: Target, design: EngineDesign, workspace: Workspace) -> None:
    """Fill the templates now, so that a placeholder without a value costs no GPU time."""
    texts = workspace.ask_once("read", [f"{TEMPLATES_DIR}/{model}/config.pbtxt" for model in MODELS])
    if missing := [model for model, text in zip(MODELS, texts, strict=True) if text is None]:
        raise Refused(f"the base image has no template for {', '.join(missing)} in {TEMPLATES_DIR}", USE_NVIDIAS)
    known = templates.placeholders(texts[MODELS.index("tensorrt_llm")])
    for name, key in planned_for_features(target).items():
        if name not in known:
            reason = f"the base image's backend has no parameter {name}, and `{key}` needs it"
            raise Refused(reason, "Choose a newer `triton` release.")
    templates.fill_all(
        dict(zip(MODELS, texts, strict=True)),
        design.triton_parameters,
        asked_for=target.settings.triton_parameters,
    )
