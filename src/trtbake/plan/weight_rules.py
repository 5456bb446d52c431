"""The weights against config.json and the index. No setting changes the verdict."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from trtbake.errors import Problem
from trtbake.files import size_text
from trtbake.model.model import Model
from trtbake.model.quoting import shape_text, some_of
from trtbake.model.selection import INDEX
from trtbake.model.shape import Shape
from trtbake.model.tensors import HEAD
from trtbake.model.weights import Comparison, Mismatch, Weights

RIGHT_CONFIG = "Use the config.json that was saved with these weights"
SAVE_AGAIN = "Save the whole model again with `save_pretrained`, into an empty folder."
UNWRAP = f"{RIGHT_CONFIG}. If a trainer saved them, take the model out of its wrapper first. {SAVE_AGAIN}"


def _error(reason: str, fix: str) -> Problem:
    return Problem("source", reason, fix)


def _warning(reason: str, fix: str) -> Problem:
    return Problem("source", reason, fix, severity="warning")


def weight_problems(model: Model, *, runs_remote_code: bool) -> Iterator[Problem]:
    if (written := model.config["architectures"][0]) != model.shape.architecture:
        reason = f"config.json names the architecture {written}; the build reads it as {model.shape.architecture}"
        yield _warning(reason, "Correct `architectures` there to silence this.")
    if model.weights and not model.shape.layout.laid_out:
        # TensorRT-LLM loads these with its own code, whatever code comes with the model.
        yield from _outline(model.weights, model.shape)
    if not (found := model.comparison):
        return
    yield from _index_problems(found)
    # Each of the first would also show as a long list of the others.
    unusable = list(_unusable(found))
    faults = unusable or [*_layer_count(found), *_missing(found), *_misshapen(found)]
    # The model's own code may lay out its tensors in any way.
    yield from (replace(fault, severity="warning") if runs_remote_code else fault for fault in faults)
    if found.new_names and not unusable:
        yield _renaming(found)
    if found.packing and not found.quantized:
        reason = f"the configuration says that the weights are quantized ({found.packing}), but none of them is"
        yield _warning(reason, "If they were merged or dequantized, remove `quantization_config` from config.json.")
    if found.unused and not faults:
        reason = f"the weights hold tensors that config.json has no place for: {some_of(found.unused)}"
        yield _warning(reason, "If the model needs them, its answers will be wrong. Check `architectures` and biases.")


def _index_problems(found: Comparison) -> Iterator[Problem]:
    if (index := found.weights.index) is None:
        return
    files = found.weights.files
    misplaced = [name for name, file in index.items() if name not in files.get(file, ())]
    if wrong := misplaced + [name for name in found.weights.true_index if name not in index]:
        yield _warning(
            f"{INDEX} disagrees with the shards about {some_of(wrong)}; the build goes by the shards",
            f"Check that the index and all shards come from one save. {SAVE_AGAIN}",
        )


def _unmerged(adapters: Collection[str]) -> Problem:
    return _error(
        f"the weights hold an adapter that is not merged: {some_of(adapters)}",
        "Merge it with peft's `merge_and_unload()`, and save the result with `save_pretrained`.",
    )


def _outline(weights: Weights, shape: Shape) -> Iterator[Problem]:
    """What can be told without knowing an architecture's tensors."""
    if adapters := weights.adapters:
        yield _unmerged(adapters)
    elif not (layers := weights.decoder_layers):
        held = some_of(weights.true_index) or "no tensor"
        yield _error(f"the weights have no layer of a {shape.architecture}; they hold {held}", UNWRAP)
    elif (absent := _first_absent(layers)) < shape.layers:
        reason = f"`num_hidden_layers` in config.json is {shape.layers}, but the weights lack layer {absent}"
        yield _error(reason, f"Check that no shard is missing. {RIGHT_CONFIG}.")


def _first_absent(layers: set[int]) -> int:
    return min(set(range(len(layers) + 1)) - layers)


def _unusable(found: Comparison) -> Iterator[Problem]:
    if adapters := found.adapters:
        yield _unmerged(adapters)
    elif duplicates := found.duplicates:
        yield _error(f"the weights hold more than one copy of {some_of(duplicates)}", SAVE_AGAIN)
    elif found.quantized and not found.packing:
        yield _error(
            f"{some_of(found.quantized)} are quantized, but config.json has no `quantization_config`",
            f"{RIGHT_CONFIG}, or name the unquantized model as `source`.",
        )
    elif not found.layers:
        names = found.shape.layout.names
        yield _error(
            f"the weights have no `{names.body}.{names.layers}.0`, as {found.shape.architecture} needs; "
            f"they hold {some_of(found.stored) or 'no tensor'}",
            UNWRAP,
        )


def _layer_count(found: Comparison) -> Iterator[Problem]:
    wanted, key = found.shape.layers, "n_layer" if "n_layer" in found.config else "num_hidden_layers"
    if (absent := _first_absent(found.layers)) < wanted:
        names = found.shape.layout.names
        yield _error(
            f"`{key}` in config.json is {wanted}, but the weights have {len(found.layers)} layers, "
            f"and lack `{names.body}.{names.layers}.{absent}`",
            f"Check that no shard is missing. {RIGHT_CONFIG}.",
        )
    elif (last := max(found.layers)) >= wanted:
        reason = f"`{key}` in config.json is {wanted}, but the weights have {last + 1} layers"
        yield _error(reason, f"{RIGHT_CONFIG}, or set `{key}` to {last + 1}.")


def _missing(found: Comparison) -> Iterator[Problem]:
    if not (missing := found.missing):
        return
    reason = f"the weights lack {some_of(missing)}, which config.json calls for"
    if found.unused:
        reason += f"; they have {some_of(found.unused)} instead"
    if missing == [f"{HEAD}.weight"]:
        yield _error(reason, f"If the head is the embedding, set `tie_word_embeddings` to true. If not: {SAVE_AGAIN}")
    else:
        yield _error(reason, f"Check that no shard is missing. {RIGHT_CONFIG}. {SAVE_AGAIN}")


def _misshapen(found: Comparison) -> Iterator[Problem]:
    """One problem for each setting that is contradicted."""
    by_keys: dict[tuple[str, ...], list[Mismatch]] = defaultdict(list)
    for mismatch in found.mismatches:
        pairs = zip(mismatch.found, mismatch.wanted, strict=False)
        differing = [size.keys for value, size in pairs if value != size.value]
        by_keys[min(differing, key=len) if len(mismatch.found) == len(mismatch.wanted) else ()].append(mismatch)
    for keys, (first, *others) in by_keys.items():
        wanted = [size.value for size in first.wanted]
        reason = f"`{first.name}` has the shape {shape_text(first.found)}, where config.json calls for "
        reason += shape_text(wanted) + (f" by {some_of(keys)}" if keys else "")
        reason += f"; {len(others):,} more of the tensors differ so" if others else ""
        if not keys:
            yield _error(reason, f"A trainer that shards the model saves such tensors unless it gathers. {SAVE_AGAIN}")
        elif len(keys) == 1 and (stated := found.config.get(keys[0])) in wanted:
            value = next(have for have, want in zip(first.found, wanted, strict=True) if have != want == stated)
            yield _error(reason, f"{RIGHT_CONFIG}, or set `{keys[0]}` to {value}.")
        else:
            yield _error(reason, f"{RIGHT_CONFIG}.")


def _renaming(found: Comparison) -> Problem:
    old, new = next(iter(found.new_names.items()))
    copied = [tensors for tensors in found.weights.files.values() if tensors.keys() & found.new_names.keys()]
    size = sum(tensor.bits for tensors in copied for tensor in tensors.values()) / 8
    return _warning(
        f"the converter would not find {len(found.new_names):,} of the tensors by their names, such as "
        f"{some_of([old])} for {some_of([new])}; the build renames them in a copy, which takes {size_text(size)}",
        "To spare that, take the model out of the trainer's wrapper before `save_pretrained`.",
    )
