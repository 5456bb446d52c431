"""What a method of speculation can't be combined with."""

from collections.abc import Iterator, Sequence

from trtbake.errors import Change, Problem
from trtbake.toolchains.design import NO_SPECULATION, Limits, Target
from trtbake.toolchains.nvidia.rules import HEAD_SIZES_WITHOUT_PAGED_CONTEXT, either
from trtbake.toolchains.pytorch import memory, speculation
from trtbake.toolchains.pytorch.families import SUPPORT
from trtbake.toolchains.pytorch.rules import draft
from trtbake.toolchains.pytorch.rules.adapters import AS_AN_ENGINE
from trtbake.toolchains.pytorch.speculation import METHODS, MOST_TOKENS

# Of the attention kernels that check several tokens at once.
HEAD_SIZE_STEP, MOST_HEADS_PER_KV_HEAD = 16, 32


def _refused(reason: str, fix: str, candidates: Sequence[Change] = (), key: str = "") -> Problem:
    return Problem(
        f"speculation.{key}" if key else "speculation", reason, fix, candidates=[*candidates, NO_SPECULATION]
    )


def _fault_of_method(target: Target, method: str) -> Problem | None:
    architecture = target.shape.architecture
    if method not in METHODS:
        fix = f"Set `backend: tensorrt`, or choose {either(METHODS)}."
        return _refused(f"`{method}` is for engines, and this entry is for the PyTorch backend", fix, [AS_AN_ENGINE])
    if method not in (offered := SUPPORT[architecture].speculations):
        fix = f"Choose {either(offered)}." if offered else "Remove `speculation`."
        return _refused(f"`{method}` is not offered for {architecture}", fix)
    if METHODS[method].needs_source and not target.draft:
        what = "an EAGLE3 head that was trained for this model" if method == "eagle3" else "a smaller model of its kind"
        return _refused(f"`{method}` needs a model that guesses", f"Name {what} as `source`.", key="source")
    if target.draft and not METHODS[method].needs_source:
        return _refused(f"`{method}` takes no second model", "Remove it, or choose draft or eagle3.", key="source")
    return None


def one_stage(target: Target) -> Iterator[Problem]:
    if target.settings.pipeline_parallel > 1:
        candidates: list[Change] = [{"pipeline_parallel": None, "tensor_parallel": target.ranks}]
        yield _refused("it can't be combined with `pipeline_parallel`", "Use `tensor_parallel` instead.", candidates)


def few_tokens(target: Target) -> Iterator[Problem]:
    if (tokens := speculation.tokens(target)) > MOST_TOKENS:
        yield _refused(f"{tokens} is more than the {MOST_TOKENS} that are offered", "Lower it.", key="tokens")


def attention_checks_several_tokens(target: Target) -> Iterator[Problem]:
    shape = target.shape
    has_size = shape.head_size % HEAD_SIZE_STEP == 0 and shape.head_size not in HEAD_SIZES_WITHOUT_PAGED_CONTEXT
    if not shape.latent_attention and not (has_size and shape.heads <= MOST_HEADS_PER_KV_HEAD * shape.kv_heads):
        heads = f"{shape.heads} heads of size {shape.head_size} on {shape.kv_heads} KV heads"
        yield _refused(f"no attention kernel checks guesses for {heads}", "Remove `speculation`.")


def model_predicts_further_tokens(target: Target) -> Iterator[Problem]:
    if speculation.method_of(target) != "mtp":
        return
    if not speculation.predicting_layers(target):
        reason = "`mtp` needs layers that predict further tokens, and config.json has no `num_nextn_predict_layers`"
    elif (stored := target.model.stored_bytes) and stored.total == stored.served:
        reason = "`mtp` needs layers that predict further tokens, and these weights were saved without them"
    else:
        return
    yield _refused(reason, "Name a checkpoint that has them as `source`, or remove `speculation`.")


def within_the_window(target: Target, limits: Limits) -> Iterator[Problem]:
    """A draft's cache would get the model's windows, and only the built-in methods are listed as working with any."""
    method = speculation.method_of(target)
    if method and not METHODS[method].is_built_in and (windows := memory.attention_windows(target, limits)):
        reason = f"`{method}` is not known to work past the model's sliding window of {min(windows):,} tokens"
        yield _refused(reason, "Keep `max_seq_len` inside it.", [{"max_seq_len": min(windows)}])


def problems(target: Target) -> Iterator[Problem]:
    if not (method := speculation.method_of(target)):
        return
    if fault := _fault_of_method(target, method):
        yield fault
        return
    for rule in (one_stage, few_tokens, attention_checks_several_tokens, model_predicts_further_tokens, draft.problems):
        yield from rule(target)
