"""The release against the GPU and the model."""

from collections.abc import Iterator

from trtbake.errors import Problem
from trtbake.model.shape import Shape
from trtbake.recipe.schema import Settings
from trtbake.toolchains.design import Target
from trtbake.toolchains.nvidia.releases import RELEASES, Version, nearest_release
from trtbake.toolchains.nvidia.rules import gpu_is_supported, head_size_has_kernels, needs_version
from trtbake.toolchains.trtllm.families import family_of, support_for

# By converter and kind of scaling. The gemma and gpt converters drop the setting without a word, and
# builders before 1.2 are not known to implement yarn, although they accept its name.
_ORDINARY_ROPE = {"linear": (0, 17), "dynamic": (0, 17), "llama3": (0, 17), "yarn": (1, 2)}
FIRST_VERSION_FOR_ROPE: dict[str, dict[str, Version]] = {
    "llama": _ORDINARY_ROPE,
    "qwen": _ORDINARY_ROPE,
    "phi": {"longrope": (0, 17), "su": (0, 17)},
}
# With Hunyuan, `dynamic` came to mean another formula, whose `alpha` no other model states.
DYNAMIC_ROPE_ENDS = (1, 1)
# Besides the gemma family.
ALWAYS_TIED = ("GPT2LMHeadModel", "GPTBigCodeForCausalLM")


def unknown_release(settings: Settings) -> Iterator[Problem]:
    if (name := settings.triton) in RELEASES:
        return
    nearest = nearest_release(name, RELEASES)
    if name < min(RELEASES):
        reason = f"the {name} image lacks the converters and templates that build an engine"
    elif name > max(RELEASES):
        reason = f"no image after {max(RELEASES)} is known to build engines: TensorRT-LLM 1.3 removed the builder"
    else:
        reason = f"there is no release {name}"
    fix = f"Choose a release from {min(RELEASES)} to {max(RELEASES)}; the nearest is {nearest}."
    yield Problem("triton", reason, fix, candidates=[{"triton": nearest}])


def release_builds_engines(target: Target) -> Iterator[Problem]:
    yield from unknown_release(target.settings)


def architecture_is_in_release(target: Target) -> Iterator[Problem]:
    yield from needs_version(target, support_for(target.shape).since, target.shape.architecture)


def converter_implements_rope(shape: Shape) -> bool:
    return not shape.rope_type or shape.rope_type in FIRST_VERSION_FOR_ROPE.get(family_of(shape), {})


def rope_scaling_is_implemented(target: Target) -> Iterator[Problem]:
    if not (kind := target.shape.rope_type):
        return
    if version := FIRST_VERSION_FOR_ROPE.get(family_of(target.shape), {}).get(kind):
        yield from needs_version(target, version, f"`{kind}` rope scaling")
    else:
        yield Problem(
            "source",
            f"the {family_of(target.shape)} converter does not implement `{kind}` rope scaling",
            "Choose a variant of the model without it. Rewriting the setting would change the model's answers.",
            candidates=[{"backend": None}],
        )


def dynamic_rope_is_in_release(target: Target) -> Iterator[Problem]:
    release = RELEASES.get(target.settings.triton)
    if target.shape.rope_type == "dynamic" and release and release.tensorrt_llm >= DYNAMIC_ROPE_ENDS:
        last = max(name for name, other in RELEASES.items() if other.tensorrt_llm < DYNAMIC_ROPE_ENDS)
        reason = f"the builder of releases after {last} fails on `dynamic` rope scaling, for lack of an `alpha`"
        yield Problem("triton", reason, "Choose an older release.", candidates=[{"triton": last}])


def model_is_read_as_written(target: Target) -> Iterator[Problem]:
    config, architecture = target.model.config, target.shape.architecture
    if architecture == "GPTBigCodeForCausalLM" and not config.get("multi_query", True):
        yield Problem("source", "the converter forces one KV head on this model", "Choose one with `multi_query`.")
    if architecture == "Qwen3MoeForCausalLM" and config.get("norm_topk_prob"):
        yield Problem(
            "source",
            "the converter does not read `norm_topk_prob`, so answers may differ from the model's own",
            "Add `checks`, and compare the answers with those of transformers.",
            severity="warning",
        )


def merged_head_is_read(target: Target) -> Iterator[Problem]:
    always_tied = family_of(target.shape) == "gemma" or target.shape.architecture in ALWAYS_TIED
    if always_tied and target.model.merged and not target.shape.tied:
        reason = "this model's converter takes the embedding for the head, and the adapter makes them differ"
        fix = "Train it with `ensure_weight_tying=True`, or serve it through PyTorch."
        yield Problem("source", reason, fix, candidates=[{"backend": "pytorch"}])


RULES = (
    release_builds_engines,
    gpu_is_supported,
    architecture_is_in_release,
    head_size_has_kernels,
    rope_scaling_is_implemented,
    dynamic_rope_is_in_release,
    model_is_read_as_written,
    merged_head_is_read,
)
