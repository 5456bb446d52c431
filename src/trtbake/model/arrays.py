"""The values in a safetensors file, a few rows at a time.

The safetensors library maps a whole file, so all that was ever read would count as the process's memory.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy
from numpy.typing import NDArray

from trtbake.model.headers import LENGTH_BYTES, Tensor
from trtbake.model.quoting import some_of
from trtbake.model.snapshot import BadModel

Array = NDArray[Any]
TYPES: dict[str, Any] = {"F16": numpy.float16, "BF16": ml_dtypes.bfloat16, "F32": numpy.float32, "F64": numpy.float64}


@dataclass(frozen=True)
class TensorFile:
    path: Path
    tensors: Mapping[str, Tensor]

    @cached_property
    def _data_start(self) -> int:
        with self.path.open("rb") as file:
            return LENGTH_BYTES + int.from_bytes(file.read(LENGTH_BYTES), "little")

    def start_of(self, name: str) -> int:
        return self._data_start + self.tensors[name].data_offsets[0]

    def rows(self, name: str, wanted: slice = slice(None)) -> Array:
        """In float32."""
        tensor = self.tensors[name]
        count, *row = tensor.shape or (1,)
        kind, width = numpy.dtype(TYPES[tensor.dtype]), math.prod(row)
        first, last, _ = wanted.indices(count)
        offset = self.start_of(name) + first * width * kind.itemsize
        values = numpy.fromfile(self.path, kind, (last - first) * width, offset=offset)
        return values.astype(numpy.float32, copy=False).reshape(-1, *row)


def finite(values: Array, name: str) -> Array:
    if not numpy.isfinite(values).all():
        raise BadModel(
            f"the adapter gives {some_of([name])} values that are infinite or not numbers",
            "Its training has probably diverged. Name an earlier checkpoint.",
        )
    return values
