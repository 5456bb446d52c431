"""Check the plan against the base image's own PyTorch backend, before any weights are downloaded."""

from collections.abc import Iterator, Mapping
from typing import Any

from trtbake.compiler.workspace import Workspace
from trtbake.errors import Refused
from trtbake.toolchains.design import EngineDesign, Target
from trtbake.toolchains.nvidia import base
from trtbake.toolchains.pytorch import commands, formats
from trtbake_server.pytorch import sampling
from trtbake_server.pytorch.arguments import CLASS, llm_arguments

ANOTHER_RELEASE = "Choose another `triton` release, and please report this."
# Model types whose config.json it reads without transformers.
READ_BY_THE_BACKEND = ("deepseek_v32",)
# The arguments that only some plans have, with their classes. That of speculation is named in the plan.
CONFIGS = {
    "lora_config": "tensorrt_llm.lora_helper.LoraConfig",
    "peft_cache_config": "tensorrt_llm.llmapi.llm_args.PeftCacheConfig",
    "speculative_config": "tensorrt_llm.llmapi.{}",
}


def argument_names(target: Target, design: EngineDesign) -> Iterator[str]:
    """All that `LLM` gets on any GPU that may serve. A section's are named `section.name`."""
    planned = commands.planned_arguments(target, design.limits)
    for sm in design.runs_on:
        complete = llm_arguments(planned, model="", tokenizer="", cache_fraction=0, capability=divmod(sm, 10))
        for name, value in {**complete, **commands.ADJUSTABLE}.items():
            yield name
            if isinstance(value, Mapping) and name not in CONFIGS:
                yield from (f"{name}.{inner}" for inner in value)


def config_fields(target: Target, design: EngineDesign) -> dict[str, list[str]]:
    """What the classes for adapters and speculation are given, by their full names."""
    planned = commands.planned_arguments(target, design.limits)
    return {
        path.format(config.get(CLASS)): [field for field in config if field != CLASS]
        for name, path in CONFIGS.items()
        if (config := planned.get(name))
    }


def probe(target: Target, design: EngineDesign, workspace: Workspace, libraries: str) -> None:
    """`libraries` stands for those that the import is tried with."""
    configs = config_fields(target, design)
    request = {"libraries": libraries, "configs": list(configs)}
    offered: dict[str, Any] = workspace.ask_once("llm-api", request, title="Importing the PyTorch backend")
    if absent := [path for path in configs if offered["configs"][path] is None]:
        raise Refused(f"the base image has no {absent[0]}", ANOTHER_RELEASE)
    for what, ours, theirs in (
        ("`LLM`", argument_names(target, design), offered["arguments"]),
        ("`SamplingParams`", sampling.ARGUMENTS, offered["sampling"]),
        *((f"`{path.rpartition('.')[2]}`", fields, offered["configs"][path]) for path, fields in configs.items()),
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
