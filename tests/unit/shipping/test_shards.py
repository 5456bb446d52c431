"""A checkpoint's files as layers."""

import json
import os

import numpy
from safetensors.numpy import load_file, save_file

from trtbake.bake.shards import reshard
from trtbake.image.pack import layout
from trtbake.plan.parts import ENGINE, PIECES, room_in

LIMIT = 1_000_000
ROOM = room_in(LIMIT)


def tensors_of(*sizes):
    random = numpy.random.default_rng(0)
    return {f"größe.{place}": random.integers(0, 255, size, numpy.uint8) for place, size in enumerate(sizes)}


def loaded(folder):
    return {name: data.tobytes() for path in folder.glob("*.safetensors") for name, data in load_file(path).items()}


def test_a_large_file_becomes_shards_that_the_real_library_reads_and_the_cache_is_left_alone(tmp_path):
    (folder := tmp_path / ENGINE).mkdir()
    save_file(tensors_of(*[300_001] * 7, 0, 5), folder / "model.safetensors")
    (cached := tmp_path / "cached.json").write_text("{}")
    os.link(cached, index := folder / "model.safetensors.index.json")
    before = loaded(folder)
    reshard(folder, ROOM)
    files = {path.name: load_file(path) for path in folder.glob("*.safetensors")}
    assert (loaded(folder), len(files), cached.read_text()) == (before, 3, "{}")
    assert json.loads(index.read_text())["weight_map"] == {name: file for file in files for name in files[file]}
    layers = layout.lay_out(tmp_path, ENGINE, LIMIT, 75)
    assert all(layer.part == ENGINE and layer.size <= LIMIT for layer in layers)


def test_only_a_tensor_that_no_layer_holds_is_split(tmp_path):
    (folder := tmp_path / ENGINE).mkdir()
    save_file(tensors_of(1000, 2 * LIMIT, 1000), folder / "model.safetensors")
    reshard(folder, ROOM)
    pieces = {layer.piece_of for layer in layout.lay_out(tmp_path, ENGINE, LIMIT, 75) if layer.part == PIECES}
    assert [[*load_file(folder / name)] for name in pieces] == [["größe.1"]]


def test_shards_have_a_layer_each_until_there_are_too_many(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "OWN_LAYER_BYTES", 1000)
    (folder := tmp_path / ENGINE).mkdir()

    def shards_in_each_layer(count):
        for number in range(count):
            (folder / f"{number:03}.safetensors").write_bytes(bytes(2000))
        layers = layout.lay_out(tmp_path, ENGINE, LIMIT, 75)
        return [sum(member.source is not None for member in layer.members) for layer in layers]

    assert shards_in_each_layer(32) == [*[1] * 32, 0]
    assert shards_in_each_layer(100) == [*[4] * 25, 0]
