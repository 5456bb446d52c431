"""Plan with adapters that are only a header, so that a large model's cost no memory."""

from dataclasses import replace

from lab.planning import model_of, recipe_of
from trtbake.model.adapter import Adapter
from trtbake.model.headers import Tensor
from trtbake.model.snapshot import PinnedFile, Snapshot
from trtbake.model.tensors import ExpectedTensors
from trtbake.plan.planner import make_plans


def header_adapter(model, rank=8, modules=None, version="0"):
    """On each matrix of the first two layers, unless `modules` names some."""
    shape, tensors = model.shape, {}
    for name, sizes in ExpectedTensors(shape, model.config).with_layers(range(min(shape.layers, 2))).items():
        kind = (module := name.removesuffix(".weight")).rpartition(".")[2]
        if len(sizes) == 2 and (kind in modules if modules else f".{shape.layout.names.layers}." in name):
            outputs, inputs = (size.value for size in (sizes[::-1] if shape.layout.transposed else sizes))
            for factor, both in (("A", (rank, inputs)), ("B", (outputs, rank))):
                tensor = Tensor(dtype="F32", shape=both, data_offsets=(0, 0))
                tensors[f"base_model.model.{module}.lora_{factor}.weight"] = tensor
    files = dict.fromkeys(
        ("adapter_config.json", "adapter_model.safetensors"), PinnedFile(digest=f"sha256:{version * 64}")
    )
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "fan_in_fan_out": shape.layout.transposed}
    return Adapter(Snapshot(source="org/adapter", commit=version * 40, files=files), None, config, tensors)


def with_adapters(model, names, **adapter):
    return replace(model, adapters=dict.fromkeys(names, header_adapter(model, **adapter))) if names else model


def plan_with(documents, adapter=None, **settings):
    """`adapter` has the arguments of `header_adapter`, for each of the entry's `adapters`."""
    model = with_adapters(model_of(documents), settings.get("adapters"), **adapter or {})
    return make_plans(recipe_of(**settings), model)[0]
