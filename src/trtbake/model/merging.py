"""Write a shard with an adapter merged into it. Only a block of rows and one tensor's factors are in memory."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy

from trtbake.model import headers
from trtbake.model.adapter_fit import has_inputs_first
from trtbake.model.arrays import TYPES, Array, TensorFile, finite
from trtbake.model.headers import Tensor
from trtbake.model.merge import Made, Merge
from trtbake.progress import Advance

BLOCK_VALUES = 2**20
# A block has several copies in float32, and all of them together stay smaller than the tensor.
LEAST_BLOCKS = 16


def write_merged(
    merge: Merge, made: Mapping[str, Made], shard: TensorFile, target: TensorFile, advance: Advance
) -> None:
    """The base's type is kept: a sum is made in float32 and rounded once."""
    listed = {name: tensor.model_dump() for name, tensor in target.tensors.items()}
    with target.path.open("wb") as file, numpy.errstate(all="ignore"):
        file.write(headers.encoded({headers.METADATA: {"format": "pt"}, **listed}))
        for name, tensor in target.tensors.items():
            if name in made:
                for block in _merged_blocks(merge, made[name], shard, tensor):
                    file.write(finite(block.astype(TYPES[tensor.dtype]), name).tobytes())
            else:
                _copy(shard.path, shard.start_of(name), tensor.bits // 8, file)
            advance(tensor.bits // 8)


def _copy(source: Path, start: int, size: int, target: BinaryIO) -> None:
    with source.open("rb") as file:
        file.seek(start)
        for done in range(0, size, BLOCK_VALUES):
            target.write(file.read(min(BLOCK_VALUES, size - done)))


def _blocks(tensor: Tensor) -> list[slice]:
    count, *row = tensor.shape or (1,)
    step = max(1, min(BLOCK_VALUES // math.prod(row), count // LEAST_BLOCKS)) if row else count
    return [slice(first, first + step) for first in range(0, count, step)]


def _merged_blocks(merge: Merge, made: Made, shard: TensorFile, tensor: Tensor) -> Iterator[Array]:
    adapter, (replacement, update), blocks = merge.adapter, made.change, _blocks(tensor)
    file, name = (adapter.file, replacement) if replacement else (shard, made.source)
    if not update:
        return (file.rows(name, rows) for rows in blocks)
    down, up = adapter.factors(update)
    left, right = (down.T, up.T) if (inputs_first := has_inputs_first(update, merge.shape)) else (up, down)

    def summed(rows: slice) -> Array:
        block: Array = left[rows] @ right
        block += file.rows(name, rows)
        return block

    if not update.magnitude:
        return map(summed, blocks)
    rescaled = _with_column_lengths if inputs_first else _with_row_lengths
    return rescaled(summed, blocks, adapter.file.rows(update.magnitude))


def _with_row_lengths(summed: Callable[[slice], Array], blocks: list[slice], lengths: Array) -> Iterator[Array]:
    for rows in blocks:
        block = summed(rows)
        yield block * (lengths[rows] / numpy.linalg.norm(block, axis=1))[:, None]


def _with_column_lengths(summed: Callable[[slice], Array], blocks: list[slice], lengths: Array) -> Iterator[Array]:
    """A column crosses every block, so each is made twice."""
    squares = sum(numpy.square(summed(rows)).sum(axis=0, dtype=numpy.float64) for rows in blocks)
    factors = (lengths / numpy.sqrt(squares)).astype(numpy.float32)
    return (summed(rows) * factors for rows in blocks)
