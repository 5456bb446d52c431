"""Rules that hold for every toolchain. Each yields the problems that it finds."""

from collections.abc import Iterator

from trtbake.errors import Problem
from trtbake.plan import adapter_rules
from trtbake.plan.token_rules import token_problems
from trtbake.plan.weight_rules import weight_problems
from trtbake.recipe.inputs import BASE_MODEL, SOURCE
from trtbake.toolchains.design import NO_SPECULATION, EngineDesign, Target

TOKENIZER_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")


def context_within_positions(target: Target) -> Iterator[Problem]:
    if (asked := target.settings.max_seq_len) and asked > target.shape.context:
        yield Problem(
            "max_seq_len",
            f"{asked} is more than the model's {target.shape.context} positions; rope scaling is never rewritten",
            "Lower `max_seq_len`.",
            candidates=[{"max_seq_len": target.shape.context}],
        )
    elif asked == 1:
        reason = "one token leaves no room for an answer"
        yield Problem("max_seq_len", reason, "Raise `max_seq_len`.", candidates=[{"max_seq_len": None}])


def remote_code_needs_consent(target: Target) -> Iterator[Problem]:
    # An adapter brings no code, so after a merge it is the base's.
    base = target.model.snapshot if target.model.merged else None
    is_fixed = (base.revision or not base.commit) if base else (target.settings.revision or target.recipe.folder)
    if target.runs_remote_code and not is_fixed:
        key = f"{BASE_MODEL}.revision" if base else "revision"
        yield Problem(
            key,
            "code from the model's repository will run, and `lock --update` would take in new code unseen",
            f"Set `{key}` to the commit that you have read.",
            severity="warning",
        )
    # An auto_map in config.json alone is harmless: the build drops it and uses transformers' own classes.
    if "auto_map" in target.model.tokenizer_config and not target.settings.trust_remote_code:
        yield Problem(
            "trust_remote_code",
            "this model's tokenizer runs code from its repository",
            "Read that code, set `trust_remote_code: true`, and pin `revision`.",
            candidates=[{"trust_remote_code": True}],
        )


def files_are_complete(target: Target) -> Iterator[Problem]:
    """A warning, since config.json is enough for a plan. A build refuses."""
    for lacking in missing_parts(target):
        yield Problem("source", f"there is no {lacking}", "Add it before you build.", severity="warning")


def missing_parts(target: Target) -> Iterator[str]:
    files = target.file_names
    if not target.model.weight_files:
        yield "weight file (model.safetensors, its shards, or pytorch_model.bin)"
    if not any(name in TOKENIZER_VOCABULARIES or name.endswith(".tiktoken") for name in files):
        yield "tokenizer (tokenizer.json or tokenizer.model)"


def revision_needs_the_hub(target: Target) -> Iterator[Problem]:
    for key, named in target.recipe.inputs.items():
        if named.revision and named.folder:
            field = "revision" if key == SOURCE else f"{key}.revision"
            yield Problem(field, "has no effect on a folder", "Remove `revision`.", severity="warning")


def base_model_needs_an_adapter(target: Target) -> Iterator[Problem]:
    if target.settings.base_model and not target.model.merged:
        reason = "has no effect, as `source` is a whole model"
        yield Problem("base_model", reason, "Remove it, or name an adapter as `source`.", severity="warning")


def adapters_exclude_speculation(target: Target) -> Iterator[Problem]:
    if target.settings.adapters and target.settings.speculation:
        yield Problem(
            "speculation",
            "TensorRT-LLM is not known to combine it with served adapters",
            "Do without one of the two. An adapter that is merged as `source` can have speculation.",
            candidates=[NO_SPECULATION],
        )


def prefix_caching_is_possible(target: Target, design: EngineDesign) -> Iterator[Problem]:
    if target.settings.prefix_caching and (obstacle := design.reuse_obstacle):
        yield Problem(
            "prefix_caching",
            f"prefix caching can't be had: {obstacle.reason}",
            f"Change `{obstacle.key}`, or do without." if obstacle.candidates else "Do without it.",
            candidates=[*obstacle.candidates, {"prefix_caching": False}],
        )


def content_problems(target: Target) -> Iterator[Problem]:
    """Not among RULES, which run again for every candidate change."""
    yield from weight_problems(target.model, runs_remote_code=target.runs_remote_code)
    yield from token_problems(target.model, target.settings.chat_template)


RULES = (
    context_within_positions,
    remote_code_needs_consent,
    files_are_complete,
    revision_needs_the_hub,
    base_model_needs_an_adapter,
    adapters_exclude_speculation,
    adapter_rules.problems,
)
