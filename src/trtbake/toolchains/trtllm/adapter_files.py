"""Write an adapter as the two .npy files that the backend reads at its start."""

from pathlib import Path

from trtbake.model.adapter import Adapter
from trtbake.toolchains.nvidia.adapters import factors_for, padded
from trtbake.toolchains.trtllm.lora import DTYPE

# The numbers of LoraModule::ModuleType, by PEFT's names.
MODULE_IDS = {"q_proj": 1, "k_proj": 2, "v_proj": 3, "o_proj": 4, "gate_proj": 5, "down_proj": 6, "up_proj": 7}


def write(adapter: Adapter, folder: Path) -> None:
    """Each matrix is a row in both: its module, layer, rank and 0 for no DoRA; and A, then B, then zeros."""
    import numpy

    updates = sorted(adapter.updates, key=lambda update: (update.layer, MODULE_IDS[update.kind]))
    config = [(MODULE_IDS[update.kind], update.layer, padded(update.rank), 0) for update in updates]
    numpy.save(folder / "model.lora_config.npy", numpy.array([config], "<i4"))
    tensors = adapter.tensors
    width = max(padded(one.rank) * (tensors[one.down].shape[1] + tensors[one.up].shape[0]) for one in updates)
    with (folder / "model.lora_weights.npy").open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": (1, len(updates), width)}
        numpy.lib.format.write_array_header_1_0(file, header)
        for update in updates:
            (down, up), more = factors_for(DTYPE, adapter, update), (0, padded(update.rank) - update.rank)
            row = numpy.concatenate([numpy.pad(down, (more, (0, 0))), numpy.pad(up, ((0, 0), more))], axis=None)
            file.write(numpy.pad(row, (0, width - row.size)).astype("<f2").tobytes())
