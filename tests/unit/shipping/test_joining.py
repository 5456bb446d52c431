"""The entrypoint's half of splitting."""

import json
import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from trtbake_server import parts
from unit.shipping.samples import files_in, packed, unpack


@pytest.fixture
def root(bundle, base, tmp_path):
    return unpack(packed(bundle, base), tmp_path / "image")


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def full_disks(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1_500_000))


def test_an_engine_that_is_whole_is_served_where_it_is(bundle, scratch):
    joined = parts.join(bundle, scratch)
    joined.release()
    assert joined.folder == bundle / "engine"
    assert (joined.folder / "rank0.engine").exists()


def test_another_process_reads_the_original_engine(root, bundle, scratch):
    assert not (root / "engine/rank0.engine").exists()
    joined = parts.join(root, scratch)
    assert subprocess.call(["diff", "--recursive", joined.folder, bundle / "engine"]) == 0


def test_release_frees_the_copy_even_if_it_is_open_elsewhere(root, scratch):
    joined = parts.join(root, scratch)
    with (joined.folder / "rank0.engine").open("rb") as held:
        joined.release()
        assert os.fstat(held.fileno()).st_blocks == 0
    joined.release()


def test_a_staged_bundle_joins_without_a_copy_of_its_engine(bundle, base, scratch, tmp_path):
    staged = packed(bundle, base).stage(tmp_path / "staged")
    assert not (staged / "engine/rank0.engine").exists()
    assert all(piece.samefile(bundle / "engine/rank0.engine") for piece in (staged / "parts").iterdir())
    joined = parts.join(staged, scratch)
    assert files_in(joined.folder) == files_in(bundle / "engine")


def test_memory_is_used_when_the_disk_has_no_room(root, bundle, scratch, full_disks):
    joined = parts.join(root, scratch)
    assert "memfd:" in str((joined.folder / "rank0.engine").readlink().readlink())
    assert files_in(joined.folder) == files_in(bundle / "engine")


def test_the_variable_chooses_the_place(root, scratch, tmp_path, monkeypatch):
    monkeypatch.setenv("TRTBAKE_JOIN_DIR", str(tmp_path / "volume"))
    with pytest.raises(parts.JoinError, match="is no folder"):
        parts.join(root, scratch)
    (tmp_path / "volume").mkdir()
    joined = parts.join(root, scratch)
    assert (joined.folder / "rank0.engine").readlink().readlink().parent == tmp_path / "volume"
    assert not list((tmp_path / "volume").iterdir())


def test_too_little_room_names_the_size_and_counts_the_containers_limit(root, scratch, full_disks, monkeypatch):
    (scratch / "memory.max").write_text("4000000\n")
    (scratch / "memory.stat").write_text("anon 1000000\nfile 3000000\nshmem 0\n")
    monkeypatch.setattr(parts, "CGROUP", scratch)
    with pytest.raises(parts.JoinError, match=r"needs 5\.0 MB.* 1\.5 MB free and memory has 3\.0 MB.*TRTBAKE_JOIN_DIR"):
        parts.join(root, scratch)


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(path.read_bytes()[::-1]), lambda path: os.truncate(path, 9), os.unlink]
)
def test_a_damaged_part_is_refused_by_name(root, scratch, damage):
    damage(root / "parts/rank0.engine.001")
    with pytest.raises(parts.JoinError, match=r"parts/rank0\.engine\.001.*pull it again"):
        parts.join(root, scratch)


def test_a_newer_index_is_refused(root, scratch):
    (root / "parts.json").write_text(json.dumps({"format": parts.FORMAT_VERSION + 1}))
    with pytest.raises(parts.JoinError, match="too new"):
        parts.join(root, scratch)


def test_an_index_of_format_1_still_opens():
    piece = {"path": "parts/a.000", "size": 5, "digest": "sha256:d", "header": "AAAA", "padding": 1531, "offset": 0}
    files = parts.read_index(json.dumps({"format": 1, "files": {"a": [piece]}}))
    assert [(part.path, part.size, part.digest) for part in files["a"]] == [("parts/a.000", 5, "sha256:d")]
