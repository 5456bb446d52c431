"""Adapters of random numbers for the warm-up, so that an engine never depends on those that it will serve."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trtbake_server.pytorch.adapters import tensor_name

RANK = 8
# The id of one that changes nothing, and yet takes the kernels that the others do.
EMPTY = 1


def write(folder: Path, layers: int, matrices: Mapping[str, Sequence[int]]) -> dict[int, str]:
    """Besides the empty one, one changes only the attention and one only the MLP. Gives their matrices, by id."""
    if not matrices:
        return {}
    import numpy
    from safetensors.numpy import save_file

    random, trials = numpy.random.default_rng(0), {}
    for number, part in enumerate([None, *sorted({name.partition(".")[0] for name in matrices})], EMPTY):
        changed = [name for name in matrices if name.partition(".")[0] == part]
        tensors: dict[str, Any] = {}
        for name, (rows, columns) in matrices.items():
            down = random.normal(0, columns**-0.5, (RANK, columns)).astype(numpy.float16)
            up = random.normal(0, 0.05 * (name in changed), (rows, RANK)).astype(numpy.float16)
            for layer in range(layers):
                tensors |= {tensor_name(layer, name, "A"): down, tensor_name(layer, name, "B"): up}
        (own := folder / str(number)).mkdir()
        save_file(tensors, own / "adapter_model.safetensors")
        (own / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": RANK, "lora_alpha": RANK}))
        if changed:
            trials[number] = ", ".join(name.partition(".")[2] for name in changed)
    return trials
