"""A safetensors file is an 8-byte length, a JSON header of that length, and the data that the header lists.

huggingface_hub's readers don't do here: they check nothing, and take in all that a server sends.
"""

import json
import math
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, NonNegativeInt, TypeAdapter

from trtbake.model import selection
from trtbake.model.snapshot import BadModel

LENGTH_BYTES = 8
# The limit of the safetensors library.
LONGEST_HEADER = 100_000_000
METADATA = "__metadata__"


class Tensor(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]

    @property
    def element_bits(self) -> int:
        """Every type but BOOL has its width in its name."""
        return int(width[0]) if (width := re.search(r"\d+", self.dtype)) else 8

    @property
    def bits(self) -> int:
        return math.prod(self.shape) * self.element_bits


class Header(NamedTuple):
    tensors: dict[str, Tensor]
    file_size: int


_TENSORS = TypeAdapter(dict[str, Tensor])


def parse_header(first_bytes: Callable[[int], bytes]) -> Header | None:
    """None for a file that does not start as the format demands."""
    if (length := int.from_bytes(first_bytes(LENGTH_BYTES), "little")) > LONGEST_HEADER:
        return None
    try:
        listed = dict(json.loads(first_bytes(LENGTH_BYTES + length)[LENGTH_BYTES:]))
        listed.pop(METADATA, None)
        tensors = _TENSORS.validate_python(listed)
    except (ValueError, TypeError, RecursionError):
        return None
    reached = 0
    for tensor in sorted(tensors.values(), key=lambda tensor: tensor.data_offsets):
        start, end = tensor.data_offsets
        if start != reached or 8 * (end - start) != tensor.bits:
            return None
        reached = end
    return Header(tensors, LENGTH_BYTES + length + reached)


def damaged(name: str) -> BadModel:
    return BadModel(f"{name} is truncated, or is not a safetensors file", "Download or copy it again.")


def read_tensors(name: str, path: Path) -> dict[str, Tensor]:
    def first_bytes(count: int) -> bytes:
        with path.open("rb") as file:
            return file.read(count)

    if (header := parse_header(first_bytes)) and header.file_size == path.stat().st_size:
        return header.tensors
    raise selection.lfs_pointers([name]) if selection.is_lfs_pointer(first_bytes(100)) else damaged(name)


def encoded(listed: Mapping[str, object]) -> bytes:
    """All of a file that comes before its data."""
    header = json.dumps(listed).encode()
    header += b" " * (-len(header) % 8)  # Loaders map the data into memory, and need it aligned.
    return len(header).to_bytes(LENGTH_BYTES, "little") + header


def copy_renamed(source: Path, target: Path, new_names: Mapping[str, str]) -> None:
    with source.open("rb") as old, target.open("wb") as new:
        listed = json.loads(old.read(int.from_bytes(old.read(LENGTH_BYTES), "little")))
        new.write(encoded({new_names.get(name, name): entry for name, entry in listed.items()}))
        shutil.copyfileobj(old, new)
