"""Where the backend would drop a served adapter, misread it or fail on it."""

from collections.abc import Iterator

from trtbake.errors import Change, Problem
from trtbake.files import size_text
from trtbake.model.adapter_fit import is_in_decoder_layer
from trtbake.recipe.inputs import adapter_key
from trtbake.toolchains.design import Memory, Target
from trtbake.toolchains.nvidia.rules import either, nearest
from trtbake.toolchains.pytorch import adapters, formats
from trtbake.toolchains.pytorch.families import SUPPORT

MERGE = "Name the adapter as `source` of an entry of its own, which merges it."
AS_AN_ENGINE: Change = {"backend": "tensorrt"}


def _why_not(target: Target, module: str) -> str:
    groups = SUPPORT[target.shape.architecture].adapter_groups
    if module == "o_proj" and (obstacle := adapters.output_obstacle(target)):
        return f"the PyTorch backend can't adapt o_proj: {obstacle}"
    offered = either(name for group in groups for name in group)
    return f"the PyTorch backend adapts {offered} in {target.shape.architecture}, not {module}"


def modules_get_the_adapter(target: Target) -> Iterator[Problem]:
    possible = [name for group in adapters.possible_groups(target) for name in group]
    candidates = [{"kv_cache_dtype": None}, {"quantization": None}, AS_AN_ENGINE]
    for name, adapter in target.adapters.items():
        kinds = {update.kind for update in adapter.updates if is_in_decoder_layer(update)}
        # Rules of every toolchain refuse one of another base, and a name that no layer has.
        if not target.model.misfits[name] and (others := sorted(kinds - {*possible})):
            fix = f"{MERGE} Or train it without {', '.join(others)}."
            yield Problem(adapter_key(name), _why_not(target, others[0]), fix, candidates=candidates)
    if others := sorted({*(target.settings.adapter_modules or ())} & (adapters.NAMES.keys() - possible)):
        reason = _why_not(target, others[0])
        yield Problem("adapter_modules", reason, "Leave that out.", candidates=[{"adapter_modules": None}])


def format_keeps_the_inputs(target: Target) -> Iterator[Problem]:
    """An adapter needs each matrix's input as it is, and in 16 bits."""
    weights = formats.format_of(target)
    if weights in (formats.NVFP4, formats.AWQ) or (weights is formats.FP8 and target.settings.tensor_parallel > 1):
        where = " over several GPUs" if weights is formats.FP8 else ""
        yield Problem(
            "source" if target.model.prequantized else "quantization",
            f"{weights.description}{where} changes the input of a matrix before an adapter gets it",
            f"Serve the adapters on a model in 16 bits. {MERGE}",
            candidates=[{"quantization": "fp8"}, {"quantization": None}, {"tensor_parallel": None}],
        )


def loaded_copies_fit(target: Target, use: Memory) -> Iterator[Problem]:
    """The loader keeps each adapter that was ever asked for on the first GPU, whole, outside what the cache leaves."""
    spare = use.capacity - use.weights - use.activations - use.overhead - use.adapters - use.kv_cache
    needed = sum(adapters.written_bytes(target, adapter) for adapter in target.adapters.values())
    if use.kv_cache and needed > spare:
        reason = f"once all are used they take {size_text(needed)} of the first GPU, where {size_text(spare)} is spare"
        yield Problem("adapters", reason, "Lower `kv_cache_fraction`, or serve fewer.", severity="warning")


def adapters_divide_over_ranks(target: Target) -> Iterator[Problem]:
    shape, settings = target.shape, target.settings
    for key, count, what in (
        ("tensor_parallel", shape.kv_heads, "KV heads"),
        ("tensor_parallel", shape.hidden, "hidden units"),
        ("pipeline_parallel", shape.layers, "layers"),
    ):
        if count % (size := getattr(settings, key)):
            reason = f"the backend splits an adapter evenly, and {count} {what} don't divide by {size}"
            sizes = [other for other in range(1, size + 1) if count % other == 0]
            yield Problem(key, reason, "Choose another size.", candidates=nearest(key, size, sizes))


def problems(target: Target) -> Iterator[Problem]:
    if not target.settings.adapters:
        return
    if not SUPPORT[architecture := target.shape.architecture].adapter_groups:
        reason = f"the PyTorch backend of TensorRT-LLM 1.2 can't apply adapters to {architecture}"
        yield Problem("adapters", reason, MERGE, candidates=[AS_AN_ENGINE])
        return
    for rule in (modules_get_the_adapter, format_keeps_the_inputs, adapters_divide_over_ranks):
        yield from rule(target)
