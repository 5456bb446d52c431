"""What an engine can't speculate with."""

from collections.abc import Iterator

from trtbake.errors import Change, Problem
from trtbake.toolchains.design import NO_SPECULATION, Target
from trtbake.toolchains.nvidia.rules import either, needs_version
from trtbake.toolchains.trtllm import lookahead, precision
from trtbake.toolchains.trtllm.families import family_of

# Only the XQA kernels attend to several tokens of a request at once, and nothing falls back from them.
HEAD_SIZES = (64, 128)
FIRST_SM_WITHOUT_KERNELS = 100
FAMILIES = ("llama", "qwen")


def _lookahead_suits_model_and_gpu(target: Target) -> Iterator[Problem]:
    shape = target.shape
    if family_of(shape) not in FAMILIES:
        reason = f"lookahead is for the {either(FAMILIES)} family, not for {shape.architecture}"
    elif shape.head_size not in HEAD_SIZES:
        reason = f"lookahead has attention kernels for head size {either(HEAD_SIZES)}, not {shape.head_size}"
    elif target.gpu.sm >= FIRST_SM_WITHOUT_KERNELS:
        reason = (
            f"lookahead has no attention kernels for compute capability 10 or later, and the target is {target.gpu}"
        )
    else:
        return
    yield Problem(
        "speculation", reason, "Try `ngram` with `backend: pytorch`, or do without.", candidates=[NO_SPECULATION]
    )


def _lookahead_suits_settings(target: Target) -> Iterator[Problem]:
    settings, window = target.settings, target.shape.sliding_window
    if lookahead.tokens(target) > lookahead.MOST_TOKENS:
        reason = f"lookahead guesses {lookahead.MOST_TOKENS} tokens at most, as a step grows with their square"
        yield Problem("speculation.tokens", reason, f"Set it to {lookahead.MOST_TOKENS} or less.")
    if settings.pipeline_parallel > 1:
        candidates: list[Change] = [{"pipeline_parallel": None, "tensor_parallel": target.ranks}, NO_SPECULATION]
        reason = "NVIDIA supports lookahead only with tensor parallelism"
        yield Problem("pipeline_parallel", reason, "Use `tensor_parallel`.", candidates=candidates)
    if precision.precision(target).kv_cache_dtype == "int8":
        reason = "NVIDIA supports lookahead only with a 16-bit or FP8 cache"
        yield Problem("kv_cache_dtype", reason, "Remove it.", candidates=[{"kv_cache_dtype": None}])
    if window and (settings.max_seq_len or 0) > window:
        reason = f"lookahead's attention does not keep to the model's sliding window of {window:,} tokens"
        yield Problem("max_seq_len", reason, "Stay within the window.", candidates=[{"max_seq_len": window}])


def method_is_possible(target: Target) -> Iterator[Problem]:
    if not (asked := target.settings.speculation):
        return
    if asked.method != "lookahead":
        reason = f"`{asked.method}` runs on the PyTorch backend, and an engine has only `lookahead`"
        candidates: list[Change] = [{"backend": "pytorch"}, {"backend": "pytorch", "triton": None}, NO_SPECULATION]
        yield Problem("speculation", reason, "Set `backend: pytorch`.", candidates=candidates)
        return
    if asked.source or asked.revision:
        yield Problem("speculation", "lookahead has no second model", "Remove its `source` and `revision`.")
    yield from needs_version(target, (0, 20), "lookahead")
    yield from _lookahead_suits_model_and_gpu(target)
    yield from _lookahead_suits_settings(target)


RULES = (method_is_possible,)
