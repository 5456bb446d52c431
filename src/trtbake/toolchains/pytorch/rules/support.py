"""The release, the model, and the settings that only engines have."""

from collections.abc import Iterator

from trtbake.errors import Problem, nearest_or_all
from trtbake.toolchains.design import Target
from trtbake.toolchains.nvidia import rules
from trtbake.toolchains.pytorch import commands, releases
from trtbake.toolchains.pytorch.families import context_of, implements_rope


def release_has_the_backend(target: Target) -> Iterator[Problem]:
    yield from releases.unknown_release(target.settings)


def rope_scaling_is_implemented(target: Target) -> Iterator[Problem]:
    if not implements_rope(target.shape):
        reason = f"the PyTorch backend does not implement `{target.shape.rope_type}` rope scaling"
        yield Problem("source", reason, "Choose a variant of the model without it.", candidates=[{"backend": None}])


def context_within_positions(target: Target) -> Iterator[Problem]:
    """Beyond the model's own context, a rule of every toolchain refuses."""
    most, asked = context_of(target.shape), target.settings.max_seq_len
    if asked and most < asked <= target.shape.context:
        reason = f"the PyTorch backend stops at the {most} of `max_position_embeddings`, whatever yarn's factor"
        fix = f"Lower it, or raise that key to {target.shape.context} in a copy of the model."
        yield Problem("max_seq_len", reason, fix, candidates=[{"max_seq_len": most}])


def only_text_is_served(target: Target) -> Iterator[Problem]:
    if target.shape.multimodal:
        reason = "this model also takes images, but the server takes only text, and answers an image with 400"
        yield Problem("source", reason, "For images, use another server.", severity="warning")


def no_arguments_for_tools(target: Target) -> Iterator[Problem]:
    if target.settings.extra_args.convert or target.settings.extra_args.build:
        reason = "is for the converters and trtllm-build, which the PyTorch backend does not run"
        yield Problem("extra_args", reason, "Remove it.", candidates=[{"extra_args": None}])


def triton_parameters_are_known(target: Target) -> Iterator[Problem]:
    yield from rules.triton_parameters_only_add(target, commands.PLANNED)
    for name, value in target.settings.triton_parameters.items():
        if name in commands.PLANNED:
            continue
        if name not in commands.ADJUSTABLE:
            reason, fix = "is not a parameter of the PyTorch backend", nearest_or_all(name, commands.ADJUSTABLE)
        elif not (value.isascii() and value.isdigit() and int(value) > 0):
            reason, fix = "must be a whole number above 0", "Give the tokens that a response waits for."
        else:
            continue
        yield Problem(f"triton_parameters.{name}", reason, fix, candidates=[{"triton_parameters": None}])


RULES = (
    release_has_the_backend,
    rules.gpu_is_supported,
    rules.head_size_has_kernels,
    rope_scaling_is_implemented,
    context_within_positions,
    only_text_is_served,
    no_arguments_for_tools,
    triton_parameters_are_known,
)
