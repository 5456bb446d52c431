"""Cut a checkpoint's files into smaller safetensors files, so that each fits a layer and nothing is joined at start."""

import json
import os
import shutil
from pathlib import Path

from trtbake.errors import disk_full
from trtbake.files import size_text
from trtbake.model import headers, selection
from trtbake.model.headers import LENGTH_BYTES, Tensor
from trtbake.plan.parts import runs
from trtbake.progress import step

# More than a tensor's line in a header takes, besides its name.
HEADER_BYTES_PER_TENSOR = 200


def reshard(folder: Path, room: int) -> None:
    """Files of at most `room` bytes stay as they are. So does one with a single larger tensor, which must be split."""
    paths = sorted(folder.glob("*.safetensors"))
    if not (large := [path for path in paths if path.stat().st_size > room]):
        return
    if (free := shutil.disk_usage(folder).free) < (needed := sum(path.stat().st_size for path in large)):
        raise disk_full(f"{folder} has {size_text(free)} free, and smaller shards need {size_text(needed)}")
    for path in large:
        with step(f"Cutting {path.name} into shards of at most {size_text(room)}"):
            _cut(path, room)
    files = {path.name: headers.read_tensors(path.name, path) for path in sorted(folder.glob("*.safetensors"))}
    size = sum(tensor.bits for tensors in files.values() for tensor in tensors.values()) // 8
    index = {name: file for file, tensors in files.items() for name in tensors}
    # It is a link to the cache entry's own.
    (folder / selection.INDEX).unlink(missing_ok=True)
    (folder / selection.INDEX).write_text(json.dumps({"metadata": {"total_size": size}, "weight_map": index}))


def _cut(path: Path, room: int) -> None:
    listed = sorted(headers.read_tensors(path.name, path).items(), key=lambda item: item[1].data_offsets)
    sizes = [tensor.bits // 8 + len(json.dumps(name)) + HEADER_BYTES_PER_TENSOR for name, tensor in listed]
    if len(shards := runs(sizes, room)) == 1:
        return
    with path.open("rb") as source:
        data_start = LENGTH_BYTES + int.from_bytes(source.read(LENGTH_BYTES), "little")
        for number, shard in enumerate(shards, 1):
            target = path.with_name(f"{path.stem}-{number:05}-of-{len(shards):05}.safetensors")
            _write(target, [listed[place] for place in shard], source.fileno(), data_start)
    path.unlink()


def _write(target: Path, tensors: list[tuple[str, Tensor]], source: int, data_start: int) -> None:
    """The tensors lie one after another, so their data is one range of the source."""
    first, last = tensors[0][1].data_offsets[0], tensors[-1][1].data_offsets[1]
    moved = {
        name: {**tensor.model_dump(), "data_offsets": [offset - first for offset in tensor.data_offsets]}
        for name, tensor in tensors
    }
    with target.open("wb", buffering=0) as file:
        file.write(headers.encoded({headers.METADATA: {"format": "pt"}, **moved}))
        while first < last:
            first += os.sendfile(file.fileno(), source, data_start + first, last - first)
