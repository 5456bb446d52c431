"""Layers, their digests, and where files are cut."""

import io
import json
import os
import shutil
import tarfile

import pytest
from hypothesis import given, strategies

from trtbake.errors import Refused
from trtbake.image.pack import layer, layout
from trtbake.oci import formats
from trtbake.oci.limits import layer_limit
from trtbake.oci.options import Compression
from unit.shipping.samples import MB, files_in, packed, sample_bundle, unpack


@pytest.mark.parametrize("compression", Compression)
def test_the_same_files_give_the_same_digest_anywhere(bundle, base, tmp_path, monkeypatch, compression):
    first = packed(bundle, base, compression=compression).manifest
    other = shutil.copytree(bundle, tmp_path / "elsewhere")
    for path in other.rglob("*"):
        os.utime(path, (5, 5))
        path.chmod(path.stat().st_mode & 0o700)
    monkeypatch.setenv("TRTBAKE_CACHE", str(tmp_path / "another cache"))
    assert packed(other, base, compression=compression, parallel=1).manifest == first


@pytest.mark.parametrize("compression", Compression)
def test_the_layers_hold_the_bundle(bundle, base, tmp_path, compression):
    root = unpack(packed(bundle, base, limit=10 * MB, compression=compression), tmp_path / "image")
    assert files_in(root) == files_in(bundle)
    modes = {name: (root / name).stat().st_mode & 0o777 for name in ("lib/tool", "manifest.json", "entrypoint", "..")}
    assert modes == {"lib/tool": 0o755, "manifest.json": 0o644, "entrypoint": 0o755, "..": 0o755}


def test_the_base_is_kept_and_stable_parts_come_first(bundle, base):
    packer = packed(bundle, base)
    first, config = packer.manifest.layers[0], json.loads(packer.config)
    assert (first.digest, first.media_type) == (base.layers[0].digest, f"{formats.LAYER}+gzip")
    parts = list(dict.fromkeys(added.contents.part for added in packer.layers))
    assert parts[:3] + parts[-3:] == ["lib", "parts", "engine", "entrypoint", "repository", "manifest.json"]
    assert len(config["history"]) == len(config["rootfs"]["diff_ids"]) == len(packer.manifest.layers)
    assert (config["config"]["WorkingDir"], config["config"]["Env"][1]) == ("/srv", "A=b=c")
    assert "Cmd" not in config["config"]


@given(size=strategies.integers(1, 10**12), limit=strategies.integers(10**8, 10**11))
def test_pieces_add_up_and_fit(size, limit):
    sizes, room = layout.piece_sizes(size, limit), layout.room_in(limit)
    assert sum(sizes) == size
    assert 0 < min(sizes) <= max(sizes) <= room
    assert len(sizes) <= 32 or len(sizes) == -(-size // room)
    assert max(sizes) <= 2 * 2**30 or max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize(
    ("gb", "limit_gb", "count", "first_mb", "last_mb"),
    [(4, 3.9, 8, 111, 889), (16, 10, 30, 34, 1032), (48, 10, 32, 853, 2147), (80, 10, 32, 2500, 2500)],
)
def test_each_piece_is_larger_than_the_one_before_up_to_2_gib(gb, limit_gb, count, first_mb, last_mb):
    sizes = layout.piece_sizes(gb * 10**9, int(limit_gb * 10**9))
    assert (len(sizes), round(sizes[0] / MB), round(sizes[-1] / MB)) == (count, first_mb, last_mb)
    assert sizes == sorted(sizes)


def test_the_pieces_of_all_ranks_are_in_one_rising_row(tmp_path):
    (tmp_path / "engine").mkdir()
    for rank in range(2):
        with (tmp_path / f"engine/rank{rank}.engine").open("wb") as file:
            file.truncate(12 * 10**9)
    *engine, _ = layout.lay_out(tmp_path, "engine", 10**10, 75)
    assert [contents.piece_of for contents in engine] == ["rank0.engine", "rank1.engine"] * 16
    assert engine[0].size == engine[1].size < engine[2].size < engine[-1].size


@pytest.mark.parametrize(("base_layers", "pieces"), [(1, 32), (75, 32), (97, 20), (101, 16)])
def test_pieces_grow_so_that_the_image_fits_on_its_base(tmp_path, base_layers, pieces):
    (tmp_path / "engine").mkdir()
    for rank in range(4):
        with (tmp_path / f"engine/rank{rank}.engine").open("wb") as file:
            file.truncate(36 * 10**9)
    *engine, rest = layout.lay_out(tmp_path, "engine", 10**10, base_layers)
    assert (len(engine), rest.piece_of) == (pieces, None)
    assert max(contents.size for contents in engine) <= 10**10


@pytest.mark.parametrize("compression", Compression)
@pytest.mark.parametrize("engine_bytes", [layout.room_in(MB), MB - 1, MB, 3 * layout.room_in(MB)])
def test_no_layer_is_over_the_limit(tmp_path, cache, base, compression, engine_bytes):
    bundle = sample_bundle(tmp_path / "bundle", engine_bytes=engine_bytes)
    for number in range(30):
        (bundle / f"lib/{number}").write_bytes(os.urandom(99_000))
    assert max(blob.size for blob in packed(bundle, base, limit=MB, compression=compression).manifest.layers) <= MB


def test_a_file_over_eight_gigabytes_keeps_its_size_in_the_header(bundle, base):

    os.truncate(bundle / "engine/rank0.engine", 9 * 10**9)
    (whole,) = (added for added in packed(bundle, base, limit=10**10).independent if added.contents.size > 10**9)
    with tarfile.open(fileobj=io.BytesIO(whole.contents.members[-1].header), mode="r|") as archive:
        assert archive.next().size == 9 * 10**9


def test_digests_are_remembered_until_the_file_changes(bundle, base, monkeypatch):
    first, read, reader = packed(bundle, base).manifest, [], layer._read
    monkeypatch.setattr(layer, "_read", lambda member: read.append(member.source) or reader(member))
    engine = bundle / "engine/rank0.engine"
    assert packed(bundle, base).manifest == first
    assert engine not in read
    engine.write_bytes(engine.read_bytes()[::-1])
    assert packed(bundle, base).manifest != first


def test_too_many_layers_are_refused(bundle, base):
    os.truncate(bundle / "engine/rank0.engine", 130 * MB)
    with pytest.raises(Refused, match=r"would have 14\d layers, 1 of them the base's"):
        packed(bundle, base, limit=MB)


@pytest.mark.parametrize(
    ("host", "size"),
    [("ghcr.io", 10**10), ("1.dkr.ecr.eu-west-1.amazonaws.com", 52_000 << 20), ("example.com", 10**10), (None, 10**10)],
)
def test_limits_come_from_the_table_unless_chosen(host, size):
    assert (layer_limit(host).size, layer_limit(host, 5).size) == (size, 5)
