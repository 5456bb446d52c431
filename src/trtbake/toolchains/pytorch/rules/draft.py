"""Whether a draft model or an EAGLE3 head suits the model that it guesses for."""

from collections.abc import Iterator, Sequence

from trtbake.errors import Change, Problem
from trtbake.model.draft import OWN_VOCABULARY, TOKENIZER, Draft
from trtbake.toolchains.design import NO_SPECULATION, Target
from trtbake.toolchains.nvidia.rules import HEAD_SIZES, HEAD_SIZES_WITHOUT_PAGED_CONTEXT, nearest
from trtbake.toolchains.pytorch import speculation
from trtbake.toolchains.pytorch.families import SUPPORT, context_of, implements_rope
from trtbake.toolchains.pytorch.rules.parallelism import tensor_sizes

# A head reads the second layer, the middle one and the fourth from the end.
FEWEST_LAYERS_FOR_A_HEAD = 6
SAME_FAMILY = "Name a smaller model of the same family."
OWN_HEAD = "Name a head that was trained for this model."


def _refused(reason: str, fix: str, candidates: Sequence[Change] = ()) -> Problem:
    return Problem("speculation.source", reason, fix, candidates=[*candidates, NO_SPECULATION])


def _fault_of_kind(target: Target, draft: Draft, own: Target) -> Problem | None:
    shape, wants_head = draft.shape, speculation.method_of(target) == "eagle3"
    if draft.is_head and not wants_head:
        return _refused("this is an EAGLE3 head, not a whole model", "Set `method: eagle3`.")
    if wants_head and not draft.is_head:
        reason = f"this is no EAGLE3 head, as its config.json has no `{OWN_VOCABULARY}`"
        return _refused(reason, "Name one, or set `method: draft` for a whole model. EAGLE 1 and 2 are not offered.")
    support = SUPPORT.get(shape.architecture)
    has_kernels = shape.head_size in HEAD_SIZES and shape.head_size not in HEAD_SIZES_WITHOUT_PAGED_CONTEXT
    if not (support and "draft" in support.speculations and implements_rope(shape) and has_kernels) or shape.experts:
        return _refused(f"this {shape.architecture} can't be a draft", f"{SAME_FAMILY} It must have no experts.")
    if own.model.prequantized or "hf_quant_config.json" in draft.snapshot.files:
        return _refused("the draft is quantized", "Name it in 16 bits.")
    if not own.model.weight_files:
        return _refused("the draft has no weights", "Name a folder or a repository that has them.")
    return None


def has_the_vocabulary(target: Target, draft: Draft) -> Iterator[Problem]:
    fix = OWN_HEAD if draft.is_head else SAME_FAMILY
    if (size := draft.shape.vocabulary) != target.shape.vocabulary:
        yield _refused(f"the draft's vocabulary has {size} tokens, and the model's {target.shape.vocabulary}", fix)
    elif not draft.is_head:
        yield from _has_the_token_ids(target, draft)


def _has_the_token_ids(target: Target, draft: Draft) -> Iterator[Problem]:
    model, ours = target.model, draft.snapshot.files.get(TOKENIZER)
    # A merged adapter may bring another tokenizer than the one that is pinned with the model.
    is_same_file = ours and ours.digest and ours == model.snapshot.files.get(TOKENIZER) and not model.merged
    if not ours or TOKENIZER not in target.file_names:
        reason = f"without a {TOKENIZER} in both, the draft's token ids can't be compared with the model's"
        yield Problem("speculation.source", reason, "If they differ, every guess is wasted.", severity="warning")
    elif not is_same_file and (other := draft.first_other_token(model.paths([TOKENIZER])[TOKENIZER])):
        reason = "the draft has another vocabulary: token {} is {!r} there, and {!r} in the model".format(*other)
        yield _refused(reason, SAME_FAMILY)


def head_fits_the_model(target: Target, draft: Draft) -> Iterator[Problem]:
    shape, head = target.shape, draft.shape
    if draft.read_width != shape.hidden:
        yield _refused(
            f"the head reads states of width {draft.read_width}, and the model's are {shape.hidden}", OWN_HEAD
        )
    elif head.kv_heads * head.head_size > shape.kv_heads * shape.head_size:
        yield _refused("the head's keys are wider than the model's, whose cache it shares", OWN_HEAD)
    elif shape.layers < FEWEST_LAYERS_FOR_A_HEAD:
        reason = f"a head reads a model of {FEWEST_LAYERS_FOR_A_HEAD} layers or more, and this has {shape.layers}"
        yield _refused(reason, "Choose another method.")


def whole_model_is_sound(target: Target, own: Target) -> Iterator[Problem]:
    if (comparison := own.model.comparison) and (
        wrong := [*comparison.new_names, *comparison.missing, *(found.name for found in comparison.mismatches)]
    ):
        fix = "Save it again with `save_pretrained`. `plan` tells more about it as the `source` of an entry."
        yield _refused(f"the draft's weights don't match its config.json, first at {wrong[0]}", fix)
    if (asked := target.settings.max_seq_len) and asked > (most := context_of(own.shape)):
        reason = f"the draft's context ends at {most} tokens, and `max_seq_len` is {asked}"
        yield _refused(reason, "Lower that, or name another draft.", [{"max_seq_len": most}])


def divides_over_ranks(target: Target, own: Target) -> Iterator[Problem]:
    if (ranks := target.settings.tensor_parallel) not in (sizes := tensor_sizes(own)):
        reason = f"the draft is split like the model, and its heads and widths don't divide by {ranks}"
        yield _refused(reason, "Choose another size or draft.", nearest("tensor_parallel", ranks, sizes))


def problems(target: Target) -> Iterator[Problem]:
    if not (draft := target.draft) or not (own := speculation.draft_target(target)):
        return
    if fault := _fault_of_kind(target, draft, own):
        yield fault
        return
    yield from has_the_vocabulary(target, draft)
    yield from head_fits_the_model(target, draft) if draft.is_head else whole_model_is_sound(target, own)
    yield from divides_over_ranks(target, own)
