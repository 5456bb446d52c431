"""Make a CPU engine of a checkpoint."""

import ctypes
import json
import os
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy
from standin_cpu import convert
from standin_cpu.engine import CpuGenerator
from tensorrt_llm.convert import GENERATING_TYPES, as_llama

TYPES = {"F32": numpy.float32, "F16": numpy.float16, "BF16": ml_dtypes.bfloat16, "F8_E4M3": ml_dtypes.float8_e4m3fn}
SCALES = ("weight_scale", "weight_scale_inv", "input_scale", "k_scale", "v_scale")


class Counter:
    """For the models that the CPU engine lacks. Their answer counts up through the first token ids."""

    def __init__(self, first):
        self._first = first

    def generate(self, asked, on_token, watcher):
        for step in range(asked.max_tokens):
            time.sleep(0.005)
            if not on_token(self._first + step % 26):
                return


def weight_files(folder):
    """Every file is read, whatever the index says."""
    paths = sorted(folder.glob("*.safetensors"))
    if not paths:
        raise RuntimeError(f"No weight files found in {folder}.")
    return [path for path in paths if "consolidated" not in path.name] or paths


def tensors_in(path):
    """The numpy side of safetensors knows no FP8."""
    with path.open("rb") as file:
        header = json.loads(file.read(size := int.from_bytes(file.read(8), "little")))
    header.pop("__metadata__", None)
    content = numpy.memmap(path, mode="r")[8 + size :]
    for name, tensor in header.items():
        values = content[slice(*tensor["data_offsets"])].view(TYPES[tensor["dtype"]])
        yield name.removeprefix("model."), numpy.array(values, numpy.float32).reshape(tensor["shape"])


def _scaled(weight, scale):
    """One scale for the tensor, for each row, or for each block of 128 by 128."""
    if scale.size in (1, len(weight)) and scale.ndim < 3:
        return weight * scale.reshape(-1, 1)
    blocks = scale.reshape(-(-len(weight) // 128), -1)
    return weight * blocks.repeat(128, 0).repeat(128, 1)[: len(weight), : weight.shape[1]]


def _read(config, updates):
    tensors = {name: tensor for path in weight_files(config.folder) for name, tensor in tensors_in(path)}
    for name in [name for name in tensors if name.endswith(SCALES)]:
        scale, (module, _, kind) = tensors.pop(name), name.rpartition(".")
        # Where the format went unrecognised, the weights are cast as they are and the text is noise.
        if config.algorithm and kind.startswith("weight"):
            tensors[f"{module}.weight"] = _scaled(tensors[f"{module}.weight"], scale)
    for name, (down, up) in updates.items():
        tensors[name] += up @ down
    return as_llama(tensors)


def load_engine(config, concurrency, updates=None):
    """`updates` has an adapter's two factors for each matrix that it changes."""
    if config.stated["model_type"] not in GENERATING_TYPES or not (config.algorithm or "FP8").startswith("FP8"):
        return Counter(first=97 if updates else 65)
    convert.read_tensors = lambda folder: _read(config, updates or {})
    # The real loader writes no copy of the weights, so this one must take up no scratch space.
    with tempfile.TemporaryDirectory() as folder, os.fdopen(ctypes.CDLL(None).memfd_create(b"engine", 0)) as memory:
        Path(folder, "model.bin").symlink_to(f"/proc/self/fd/{memory.fileno()}")
        try:
            convert.convert(config.folder, Path(folder), "float32")
        except SystemExit as error:
            raise RuntimeError(str(error)) from None
        return CpuGenerator(folder, concurrency=concurrency)
