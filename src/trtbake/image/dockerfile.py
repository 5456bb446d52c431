"""Fill the Dockerfile template. Names and references have a checked form; all other text is escaped here."""

import json
from collections.abc import Iterable, Mapping
from functools import cache

from jinja2 import Environment, StrictUndefined

from trtbake import assets
from trtbake.image import description
from trtbake.plan.parts import adapter_part, parts_with
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.gpus import AUTO
from trtbake.toolchains.interface import Toolchain
from trtbake_server.manifest import ROOT, adapter_id


def _assignments(values: Mapping[str, str]) -> list[str]:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "$": "\\$", "\n": " ", "\r": " "})
    return [f'{name}="{value.translate(escapes)}"' for name, value in values.items()]


def _render(variables: Mapping[str, str], adapters: Iterable[str], **values: object) -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    return environment.from_string(assets.dockerfile_template().read_text()).render(
        root=ROOT,
        parts=parts_with(adapter_part(adapter_id(name)) for name in adapters),
        environment=_assignments(variables),
        user=description.USER,
        volume=description.VOLUME,
        ports=" ".join(map(str, description.PORTS.values())),
        port_names="Triton's HTTP, gRPC and metrics, and the OpenAI API.",
        entrypoint=json.dumps(description.ENTRYPOINT),
        health=description.HEALTH,
        health_command=json.dumps(description.HEALTH.command),
        **values,
    )


def runtime_only(base: str, labels: Mapping[str, str], adapters: Iterable[str] = ()) -> str:
    """The last stage by itself, for a context that is a finished bundle. Any builder can run it."""
    variables = description.environment(labels)
    return _render(variables, adapters, runtime_only=True, runtime_base=base, labels=_assignments(labels))


@cache
def runtime_instructions() -> list[str]:
    """What the last stage does to any base, without its comments."""
    return [line for line in runtime_only("base", {}).splitlines() if line.strip() and not line.startswith("#")]


def whole(
    recipe: Recipe,
    toolchain: Toolchain,
    labels: Mapping[str, str],
    bases: list[str],
    *,
    local_files: bool,
    with_device: bool = False,
) -> str:
    gpus = recipe.settings.gpu
    each = {gpu: recipe.for_gpu(gpu) for gpu in gpus}
    needs_gpu = any(toolchain.build_gpus(own.settings) for own in each.values())
    added = {gpu: description.added_labels(own) for gpu, own in each.items()}
    # Where `env` or `labels` differ by GPU, each GPU gets a stage of its own for them.
    differs = any(own != added[gpus[0]] for own in added.values())
    labels = labels if differs else {**added[gpus[0]], **labels}
    gpu_stages = {
        gpu: (_assignments(own), _assignments(description.added_variables(own))) for gpu, own in added.items()
    }
    choices = f"One of: {', '.join(gpus)}." if len(gpus) > 1 else ""
    return _render(
        description.environment(labels),
        recipe.settings.adapters,
        runtime_only=False,
        gpu_stages=gpu_stages if differs else {},
        name=recipe.name,
        folder=f"images/{recipe.name}",
        base=bases[0],
        runtime_base=bases[-1],
        needs_gpu=needs_gpu,
        device="--device=nvidia.com/gpu=all,required " if with_device and needs_gpu else "",
        local_files=local_files,
        gpu=gpus[0],
        gpu_choices="`auto` is the GPU that the build sees." if gpus == (AUTO,) else choices,
        labels=[*_assignments(labels), f'{description.LABEL}.gpu="${{GPU}}"'],
    )
