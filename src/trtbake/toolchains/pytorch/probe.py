"""Check the plan against the base image's own PyTorch backend, before any weights are downloaded."""

from collections.abc import Iterator, Mapping
from typing import Any

from trtbake.compiler.workspace import Workspace
from trtbake.errors import Refused
from trtbake.toolchains.design import EngineDesign, Target
from trtbake.toolchains.nvidia import base
from trtbake.toolchains.pytorch import commands, formats
from trtbake_server.pytorch import sampling
from trtbake_server.pytorch.arguments import llm_arguments

ANOTHER_RELEASE = "Choose another `triton` release, and please report this."
# Model types whose config.json it reads without transformers.
READ_BY_THE_BACKEND = ("deepseek_v32",)


def argument_names(target: Target, design: EngineDesign) -> Iterator[str]:
    """All that `LLM` gets on any GPU that may serve. A section's are named `section.name`."""
    planned = commands.planned_arguments(target, design.limits)
    for sm in design.runs_on:
        complete = llm_arguments(planned, model="", tokenizer="", cache_fraction=0, capability=divmod(sm, 10))
        for name, value in {**complete, **commands.ADJUSTABLE}.items():
            yield name
            yield from (f"{name}.{inner}" for inner in (value if isinstance(value, Mapping) else ()))


def probe(target: Target, design: EngineDesign, workspace: Workspace, libraries: str) -> None:
    """`libraries` stands for those that the import is tried with."""
    offered: dict[str, Any] = workspace.ask_once("llm-api", libraries, title="Importing the PyTorch backend")
    for what, ours, theirs in (
        ("`LLM`", argument_names(target, design), offered["arguments"]),
        ("`SamplingParams`", sampling.ARGUMENTS, offered["sampling"]),
    ):
        if unknown := sorted({*ours} - {*theirs}):
            raise Refused(f"{what} in the base image has no argument {', '.join(unknown)}", ANOTHER_RELEASE)
    if (architecture := target.shape.architecture) not in offered["architectures"]:
        raise Refused(f"the base image's PyTorch backend has no model for {architecture}", ANOTHER_RELEASE)
    if base.lacks_own_code(target):
        base.require_model_type(target, [*offered["model_types"], *READ_BY_THE_BACKEND])
    if (made := formats.made_format(target)) and made.modelopt_config not in _modelopt_configs(workspace):
        raise Refused(f"the base image's ModelOpt has no {made.modelopt_config}", ANOTHER_RELEASE)


def _modelopt_configs(workspace: Workspace) -> Any:
    return workspace.ask_once("modelopt-configs", None, title="Importing ModelOpt")
